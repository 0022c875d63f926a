package lock_test

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"
)

// faults counts those in force. Each undoes itself.
type faults struct {
	// cuts goes by two proxies, or a proxy and a node. Between two proxies, streamCuts stops
	// only a leader's stream, and raftCuts all else.
	cuts, streamCuts, raftCuts map[[2]string]int
	// down has the nodes that nobody reaches, and lossy those that lose some operations.
	// slow has the proxies and nodes that some messages take long to reach.
	down, lossy, slow map[string]int
	// lost names the node that has left the pool without its keys, or has lost its journal, if any.
	lost        string
	noElections int
	// operating says that a move or a failover is under way.
	operating bool
	// unhealed counts all the faults, and astray the operations that are yet to land late.
	unhealed, astray int
}

func between(a, b string) [2]string { return [2]string{min(a, b), max(a, b)} }

func (w *world) streamCut(p, q *process) bool {
	return w.cuts[between(p.id, q.id)]+w.streamCuts[between(p.id, q.id)] > 0
}

func (w *world) reaches(p *process, node string) bool {
	return w.down[node]+w.cuts[between(p.id, node)] == 0
}

// carries decides on one operation.
func (w *world) carries(p *process, node string) bool {
	return w.reaches(p, node) && (w.lossy[node] == 0 || w.die(p.id, node).IntN(5) > 0)
}

// blow is the particulars of one fault. Each fault uses those that it needs.
type blow struct {
	victim *host
	peer   *host
	node   string
	length time.Duration
	die    *rand.Rand
}

// fault begins at once, under mu. It returns the rest of itself, which may wait.
type fault struct {
	name  string
	begin func(w *world, b blow) (rest func())
}

// counted is the fault that raises some counts for a while.
func counted[K comparable](w *world, b blow, counts map[K]int, keys ...K) func() {
	add := func(n int) {
		for _, key := range keys {
			counts[key] += n
		}
	}
	add(1)
	return func() {
		w.sleep(b.length)
		add(-1)
	}
}

func (w *world) linksOf(h *host) (links [][2]string) {
	for _, other := range w.hosts {
		links = append(links, between(h.id, other.id))
	}
	return links
}

var (
	kill   = fault{"kill", (*world).crash}
	freeze = fault{"freeze", func(w *world, b blow) func() {
		p := b.victim.process
		p.frozen++
		return func() {
			w.sleep(b.length)
			p.frozen--
			p.wake()
		}
	}}
)

var allFaults = []fault{
	kill,
	freeze,
	{"cut from its peers", func(w *world, b blow) func() { return counted(w, b, w.cuts, w.linksOf(b.victim)...) }},
	{"cut from one peer", func(w *world, b blow) func() { return counted(w, b, w.cuts, between(b.victim.id, b.peer.id)) }},
	{"cut its streams", func(w *world, b blow) func() { return counted(w, b, w.streamCuts, w.linksOf(b.victim)...) }},
	{"cut from Raft", func(w *world, b blow) func() { return counted(w, b, w.raftCuts, w.linksOf(b.victim)...) }},
	{"cut from a node", func(w *world, b blow) func() { return counted(w, b, w.cuts, between(b.victim.id, b.node)) }},
	{"node down", func(w *world, b blow) func() { return counted(w, b, w.down, b.node) }},
	{"lossy nodes", func(w *world, b blow) func() { return counted(w, b, w.lossy, nodeNames...) }},
	{"slow node", func(w *world, b blow) func() { return counted(w, b, w.slow, b.node) }},
	{"slow proxy", func(w *world, b blow) func() { return counted(w, b, w.slow, b.victim.id) }},
	{"stop", (*world).stop},
	{"hand over", func(w *world, _ blow) func() { return w.handOver }},
	{"no leader", (*world).interregnum},
	{"move", func(w *world, b blow) func() { return w.operate(b, w.move) }},
	{"failover", func(w *world, b blow) func() { return w.operate(b, w.failover) }},
}

// inflict needs mu.
func (w *world) inflict(f fault, b blow) {
	w.tell("FAULT: %s; proxy %s, peer %s, node %s, for %v", f.name, b.victim.id, b.peer.id, b.node, b.length)
	rest := f.begin(w, b)
	w.unhealed++
	w.after(0, func() {
		rest()
		w.unhealed--
		w.tell("HEALED: %s", f.name)
	})
}

func (w *world) crash(b blow) func() {
	if b.victim.process.dead {
		return func() {}
	}
	b.victim.process.kill()
	return func() {
		if w.sleep(beat + b.length) {
			w.start(b.victim)
		}
	}
}

// stop ends a process as SIGTERM does.
func (w *world) stop(b blow) func() {
	p := b.victim.process
	p.stopping = true
	return func() {
		if p.chair != nil {
			w.handOver()
		}
		w.poll(time.Minute, func() bool { return p.dead || p.awake() && len(p.visits) == 0 })
		if w.unlocked(p.service.Close); !p.dead {
			w.crash(b)()
		}
	}
}

// handOver is a planned change of leader.
func (w *world) handOver() {
	c := w.leader()
	if c == nil {
		return
	}
	ctx, cancel := context.WithTimeout(c.ctx, time.Second)
	defer cancel()
	var resume func()
	w.unlocked(func() { resume = c.process.service.Yield(ctx) })
	if w.leader() == c {
		c.resign()
		w.elect(c.process)
	}
	w.unlocked(resume)
}

func (w *world) interregnum(b blow) func() {
	if w.alone {
		return func() {}
	}
	if w.noElections++; w.chair != nil {
		w.chair.resign()
	}
	return func() {
		w.sleep(2 * b.length)
		w.noElections--
	}
}

// operate has the leader change the layout. Afterwards some leader ends whatever hold remains.
func (w *world) operate(b blow, procedure func(context.Context, *chair, blow)) func() {
	return func() {
		c := w.leader()
		if c == nil || w.operating {
			return
		}
		w.operating = true
		ctx, cancel := context.WithTimeout(c.ctx, 5*time.Second)
		defer cancel()
		procedure(ctx, c, b)
		if w.poll(time.Minute, func() bool { return w.leader() != nil }) {
			w.relay(layout{owners: w.committed.owners})
		}
		w.operating = false
	}
}

// relay commits a layout, unless it is the present one. It needs mu.
func (w *world) relay(l layout) {
	if pool := w.committed.pool(); l != w.committed.layout {
		w.publish(l, pool.Epoch+1, pool.LockRound)
	}
}

func (w *world) quiet(ctx context.Context, c *chair) (err error) {
	w.unlocked(func() { err = c.process.service.Quiet(ctx, poolName) })
	return err
}

// move gives one key, or all of a node's, to another node.
func (w *world) move(ctx context.Context, c *chair, b blow) {
	owners, chosen, whole := w.committed.owners, b.die.IntN(keyCount), b.die.IntN(2) == 0
	w.moveKeys(ctx, c, b.node, func(key int) bool { return key == chosen || whole && owners[key] == owners[chosen] })
}

// moveKeys takes the steps of ha/move, and goes on without a proxy that has been waited out.
func (w *world) moveKeys(ctx context.Context, c *chair, to string, chosen func(key int) bool) {
	held, next := w.committed.layout, w.committed.layout
	for key := range keyCount {
		if chosen(key) {
			held.moving[key], next.owners[key] = true, to
		}
	}
	if len(next.serving()) < 2 || w.quiet(ctx, c) != nil || c.confirm(ctx) != nil {
		return
	}
	w.relay(held)
	if c.settle(ctx) != nil || w.quiet(ctx, c) != nil {
		return
	}
	for key, moving := range held.moving {
		if moving {
			w.nodes[to].values[key] = w.nodes[held.owners[key]].values[key]
		}
	}
	if c.confirm(ctx) == nil {
		w.relay(next)
		w.seen["moves"]++
	}
}

// failover holds a node while nobody reaches it.
func (w *world) failover(ctx context.Context, c *chair, b blow) {
	back := counted(w, b, w.down, b.node)
	if held := w.committed.layout; slices.Contains(held.owners[:], b.node) && c.confirm(ctx) == nil {
		held.heldNode = b.node
		w.relay(held)
		w.seen["failovers"]++
	}
	back()
}

// losses are the faults that give a node's keys to others without their values.
var losses = []fault{
	{"cold removal", func(w *world, b blow) func() { return w.eject(b, false) }},
	{"ejection", func(w *world, b blow) func() { return w.eject(b, true) }},
}

func (w *world) eject(b blow, returns bool) func() {
	w.lost = b.node
	w.down[b.node]++
	return func() {
		w.sleep(upTo(b.die, 2*time.Second))
		before := w.committed.layout
		without := before
		for key, owner := range before.owners {
			if owner == b.node {
				without.owners[key] = before.owners[(key+1)%keyCount]
			}
		}
		w.relay(without)
		if !w.poll(recoveryLimit, w.allLifted) {
			w.violate("a lock was never lifted without the node")
		}
		if returns {
			w.sleep(b.length)
			w.down[b.node]--
			w.relay(before)
		}
	}
}

// evictions are other faults, during which one node's journal is evicted.
var evictions = []fault{withEviction(kill), withEviction(freeze), withEviction(fault{"all nodes down", func(w *world, b blow) func() {
	return counted(w, b, w.down, nodeNames...)
}})}

func withEviction(f fault) fault {
	return fault{f.name + ", and an eviction", func(w *world, b blow) func() {
		rest := f.begin(w, b)
		return func() {
			w.sleep(upTo(b.die, []time.Duration{1, beat, 2 * time.Second}[b.die.IntN(3)]))
			w.evict(b.node)
			rest()
		}
	}}
}

// evict takes a node's journal, and leaves its keys.
func (w *world) evict(node string) {
	w.tell("FAULT: the journal of %s is evicted", node)
	w.lost = node
	clear(w.nodes[node].journal)
}
