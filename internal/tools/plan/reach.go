package plan

import (
	"fmt"
	"reflect"
	"slices"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/shell"
	"ringproxy/router"
)

// reach fills in the work that takes live to want. What the cluster keeps for
// itself, such as epochs and ejections, always comes from live.
func (p *Plan) reach(live, want router.Topology, c api.Goal) error {
	edit, edited := live.Clone(), false
	edit.VIP, edit.Limits, edit.Pools = want.VIP, want.Limits, nil
	for _, d := range differences(topologySettings, &live, &want) {
		p.Summary, edited = append(p.Summary, d), true
	}
	p.Risks = Risks(&live, &want)
	p.Destructive, p.TouchesAccess = len(p.Risks) > 0, touchesAccess(&live, &want, p.Risks)

	for _, pool := range live.Pools {
		if want.Pool(pool.Name) != nil {
			continue
		}
		if pool.LastMove.Running() {
			return busy(pool.Name)
		}
		p.say(pool.Name, "remove the pool and disconnect its clients; its servers keep their keys")
		edited = true
	}
	for _, wanted := range want.Pools {
		old := live.Pool(wanted.Name)
		if old == nil {
			p.say(wanted.Name, "add the pool, %s on %s, with nodes %s", wanted.Protocol, wanted.Listen, nodeNames(&wanted.Placement))
			edit.Pools, edited = append(edit.Pools, wanted), true
			p.findNewcomers(nil, &wanted)
			continue
		}
		pool, changed, err := p.editPool(*old, &wanted)
		if err == nil && (c.Op == api.Apply || c.Pool == "" || c.Pool == pool.Name) {
			err = p.movePool(&pool, wanted.Placement, changed)
		}
		if err != nil {
			return err
		}
		edit.Pools, edited = append(edit.Pools, pool), edited || changed
		p.findNewcomers(old, &wanted)
	}
	if !edited {
		return nil
	}
	p.Edit = &edit
	return forgetLeavers(live, p.Edit)
}

func busy(pool string) error {
	return fmt.Errorf("pool %q: %w; wait for it, or stop it with: proxyctl abort --pool %s", pool, ErrBusy, shell.Word(pool))
}

// fresh returns a pool without any state of a cluster.
func fresh(pool router.Pool) router.Pool {
	pool.Epoch, pool.LockRound, pool.Move, pool.LastMove = 0, 0, nil, nil
	for i, n := range pool.Nodes {
		pool.Nodes[i] = router.Node{Name: n.Name, Addr: n.Addr, Weight: n.Weight, Drained: n.Drained, Replicas: n.Replicas}
	}
	return pool
}

// editPool returns old with the changes that move no key. It corrects want
// for the failovers that have happened.
func (p *Plan) editPool(old router.Pool, want *router.Pool) (pool router.Pool, changed bool, err error) {
	if old.Protocol != want.Protocol {
		return old, false, fmt.Errorf("pool %q speaks %s and cannot change to %s; give the new pool another name", old.Name, old.Protocol, want.Protocol)
	}
	before := len(p.Summary)
	pool = old.Clone()
	pool.Listen, pool.ListenMode, pool.Settings, pool.Rules = want.Listen, want.ListenMode, want.Settings, want.Rules
	for _, d := range append(differences(poolSettings, &old, want), userDifferences(old.Users, want.Users)...) {
		p.say(pool.Name, "%s", d)
	}
	if pool.AtomicCrossNode && !old.AtomicCrossNode && !old.RefuseCrossNodeMulti && len(old.Nodes) > 1 {
		p.note(pool.Name, "warning: any keys that scripts have left on the wrong node will read as missing; "+
			"list them, to rehome or delete them, with: proxyctl strays --pool %s", shell.Word(pool.Name))
	}
	if lost := databasesGivenUp(&old.Settings, &pool.Settings); lost != "" {
		p.say(pool.Name, "keys in %s stay on the servers, out of the pool's reach", lost)
	}
	if pool.Protocol == router.RedisCluster && !reflect.DeepEqual(pool.Nodes, want.Nodes) {
		p.say(pool.Name, "seeds %s -> %s", seeds(&pool), seeds(want))
		pool.Nodes = want.Nodes
	}
	for i := range pool.Nodes {
		if wanted := want.Node(pool.Nodes[i].Name); wanted != nil {
			p.editReplicas(pool.Name, &pool.Nodes[i], wanted)
		}
	}
	changes := len(p.Summary) - before
	if old.LastMove.Running() && changes > countDifferences(loginKeys, &old, want) {
		return old, false, busy(old.Name)
	}
	return pool, changes > 0, nil
}

func seeds(pool *router.Pool) string {
	var addrs []string
	for _, n := range pool.Nodes {
		addrs = append(addrs, n.Addr)
	}
	return show(addrs)
}

// editReplicas gives a node the wanted replicas, if its primary stays. Which
// of a node's servers is the primary is for failovers to decide.
func (p *Plan) editReplicas(pool string, node, want *router.Node) {
	if !slices.Contains(servers(*want), node.Addr) {
		return
	}
	if want.Addr != node.Addr {
		p.note(pool, "node %s keeps %s as its primary; to change that, run: proxyctl failover %s --pool %s", node.Name, node.Addr, shell.Word(node.Name), shell.Word(pool))
		want.Replicas = slices.DeleteFunc(servers(*want), func(addr string) bool { return addr == node.Addr })
		want.Addr = node.Addr
	}
	if !sameSet(node.Replicas, want.Replicas) {
		p.say(pool, "node %s: replicas %s -> %s", node.Name, show(node.Replicas), show(want.Replicas))
		// Writes may wait for a new replica, and an old one is no longer there to promote.
		p.Destructive = true
		node.Replicas = slices.Clone(want.Replicas)
		node.InSync = slices.DeleteFunc(node.InSync, func(addr string) bool { return !slices.Contains(node.Replicas, addr) })
	}
}

// movePool adds the move that gives a pool the wanted placement, if it needs one. edited
// says that the change has something else to do to the pool.
func (p *Plan) movePool(pool *router.Pool, want router.Placement, edited bool) error {
	lines, destructive := placementDifferences(pool.Placement, want)
	if len(lines) == 0 {
		if pool.Move != nil && !edited { // the move is about to undo all that is asked for
			return busy(pool.Name)
		} else if pool.Move != nil {
			p.note(pool.Name, "warning: a move is under way, and goes on; this file has the placement from before it, so export again when it has finished")
		}
		return nil
	}
	running := false
	if pool.Move != nil {
		others, _ := placementDifferences(pool.Move.To, want)
		running = len(others) == 0
	}
	if pool.LastMove.Running() && !running {
		return busy(pool.Name)
	}
	for _, l := range lines {
		p.say(pool.Name, "%s", l)
	}
	p.Destructive = p.Destructive || destructive && !running
	p.Moves = append(p.Moves, Move{Pool: pool.Name, To: want, Changes: lines, Running: running})
	return nil
}
