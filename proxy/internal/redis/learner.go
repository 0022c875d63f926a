package redis

// The commands that the table lacks are learnt from the nodes' replies to COMMAND. They are
// asked only when a request may need such a command, never for a name of the client's, and
// for all of a pool's clients at once.

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

const (
	// The nodes are asked again for a command that is unknown or refused after askAgain. For
	// one that is served they are after reviseAfter, and from trustFor on it waits for that.
	askAgain, reviseAfter, trustFor = time.Second, 10 * time.Second, 20 * time.Second
	// stragglerWait is how long requests wait for the other nodes once one has answered.
	stragglerWait = 250 * time.Millisecond
	// mostAsked bounds the replies, of about 100 KB each, that are on their way at once.
	mostAsked = 32
)

// learner keeps a pool's learnt commands. The zero value is ready.
type learner struct {
	last atomic.Pointer[lesson]
	// asking spares workers the lock during a round.
	asking atomic.Bool

	mu sync.Mutex
	// round is closed when the nodes have been asked. It is nil between rounds.
	round    chan struct{}
	byServer map[string]*testimony
}

// testimony is what one server has said.
type testimony struct {
	node string
	// described is its last answer, if heard. failure is why it gave none the last time.
	described []command.Description
	heard     bool
	failure   error
	awaited   bool
}

// lesson is what the nodes have taught in one round.
type lesson struct {
	catalog *command.Catalog
	// unlearnt stands for any command that the table lacks, if no node has answered.
	unlearnt *command.Spec
	ended    time.Time
	servers  []string
	// fitted are the last routes that were seen to have those servers.
	fitted atomic.Pointer[router.Routes]
}

func servingAddrs(routes *router.Routes) (addrs []string) {
	for _, node := range serving(routes) {
		addrs = append(addrs, routes.Pool.Nodes[node].Addr)
	}
	return addrs
}

// commands may be called on nil, as may age.
func (l *lesson) commands() *command.Catalog {
	if l == nil {
		return nil
	}
	return l.catalog
}

// age is trustFor if the lesson is not about the servers of these routes.
func (l *lesson) age(routes *router.Routes) time.Duration {
	if l == nil {
		return trustFor
	}
	if l.fitted.Load() != routes {
		if !slices.Equal(l.servers, servingAddrs(routes)) {
			return trustFor
		}
		l.fitted.Store(routes)
	}
	return time.Since(l.ended)
}

// recent returns the catalog, or nil if it is time to revise it.
func (l *learner) recent(routes *router.Routes) *command.Catalog {
	if last := l.last.Load(); last.age(routes) < reviseAfter {
		return last.catalog
	}
	return nil
}

// trusts reports whether a request may go by a lesson, in which it has found its commands
// or not. It never blocks, and has the lesson revised when that is due.
func (l *learner) trusts(last *lesson, found bool, pool func() wire.Pool, routes *router.Routes) bool {
	switch age := last.age(routes); {
	case age >= trustFor, age >= askAgain && !found:
		return false
	case age >= reviseAfter && !l.asking.Load():
		l.begin(pool(), routes)
	}
	return true
}

// await returns the catalog once a request may go by it. finds reports whether one has
// the request's commands.
func (l *learner) await(ctx context.Context, pool wire.Pool, routes *router.Routes, finds func(*command.Catalog) bool) *command.Catalog {
	// A round that is under way may be about other servers, so a second may be needed.
	for range 2 {
		if last := l.last.Load(); l.trusts(last, finds(last.commands()), func() wire.Pool { return pool }, routes) {
			break
		}
		select {
		case <-l.begin(pool, routes):
		case <-ctx.Done():
		}
	}
	return l.last.Load().commands()
}

// begin starts a round unless one is under way, and returns what is closed at its end.
func (l *learner) begin(pool wire.Admitter, routes *router.Routes) <-chan struct{} {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.round == nil {
		l.round = make(chan struct{})
		l.asking.Store(true)
		go l.runRound(pool, routes)
	}
	return l.round
}

func (l *learner) runRound(pool wire.Admitter, routes *router.Routes) {
	asked := l.enrol(routes)
	heard, turns := make(chan bool, len(asked)), make(chan struct{}, mostAsked)
	for addr, t := range asked {
		go func() {
			turns <- struct{}{}
			described, err := askForCommands(pool, addr)
			<-turns
			l.hear(t, described, err)
			heard <- err == nil
		}()
	}
	var patience <-chan time.Time
	for left := len(asked); left > 0; left-- {
		select {
		case answered := <-heard:
			if answered && patience == nil {
				patience = time.After(stragglerWait)
			}
		case <-patience:
			left = 0
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.publish(time.Now(), servingAddrs(routes))
	close(l.round)
	l.round = nil
	l.asking.Store(false)
}

// enrol forgets the servers that have left, and returns those to ask. One that has yet to
// answer in an earlier round is not asked twice.
func (l *learner) enrol(routes *router.Routes) (asked map[string]*testimony) {
	l.mu.Lock()
	defer l.mu.Unlock()
	before := l.byServer
	l.byServer, asked = map[string]*testimony{}, map[string]*testimony{}
	for _, i := range serving(routes) {
		node := routes.Pool.Nodes[i]
		t := cmp.Or(before[node.Addr], &testimony{failure: wire.Unavailable("it has not answered yet")})
		if l.byServer[node.Addr], t.node = t, node.Name; !t.awaited {
			asked[node.Addr], t.awaited = t, true
		}
	}
	return asked
}

// hear keeps what a server last said if it fails now. An answer counts even after its round.
func (l *learner) hear(t *testimony, described []command.Description, err error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if t.awaited, t.failure = false, err; err != nil {
		return
	}
	t.described, t.heard = described, true
	if last := l.last.Load(); l.round == nil {
		l.publish(last.ended, last.servers)
	}
}

// publish needs mu. It keeps the last catalog if that is still right, so that scripts are not read again.
func (l *learner) publish(ended time.Time, servers []string) {
	byNode, next := map[string][]command.Description{}, &lesson{ended: ended, servers: servers}
	for _, t := range l.byServer {
		if t.heard {
			byNode[t.node] = t.described
		}
	}
	if len(byNode) == 0 {
		t := slices.MinFunc(slices.Collect(maps.Values(l.byServer)), func(a, b *testimony) int { return cmp.Compare(a.node, b.node) })
		why := fmt.Errorf("no node describes its commands (COMMAND on node %s: %w)", t.node, t.failure)
		next.unlearnt = &command.Spec{Name: wire.UnknownVerb.String(), Refusal: why}
	}
	next.catalog = command.NewCatalog(command.Agree(byNode))
	if before := l.last.Load().commands(); before.Equal(next.catalog) {
		next.catalog = before
	}
	l.last.Store(next)
}

// From Redis 7 on both list every command, and an ACL may allow only the second.
var listCommands, describeCommands = resp.Request("COMMAND"), resp.Request("COMMAND", "INFO")

func askForCommands(pool wire.Admitter, addr string) ([]command.Description, error) {
	permit, err := pool.Admit(context.Background(), wire.Access{})
	if err != nil {
		return nil, err
	}
	defer func() { _ = permit.Release(false) }() // the answer holds under any topology
	node := slices.IndexFunc(permit.Routes().Pool.Nodes, func(n router.Node) bool { return n.Addr == addr })
	if node < 0 {
		return nil, wire.Unavailable("it has left the pool")
	} else if err := permit.Down(node); err != nil {
		return nil, err
	}
	ask := func(frame []byte) wire.Result {
		mode := wire.ConnMode{Database: uint16(permit.Routes().Pool.Database)}
		return permit.Send(wire.Request{Node: node, Mode: mode, Frame: frame, Harmless: true})[0]
	}
	result := ask(listCommands)
	if resp.HasCode(result.Reply, "NOPERM") {
		second := ask(describeCommands)
		if count, _ := resp.Open(second.Reply); count > 0 {
			result = second
		}
	}
	switch {
	case result.Err != nil:
		return nil, result.Err
	case resp.HasCode(result.Reply, "BUSY "):
		return nil, wire.Unavailable("it is running a script")
	case resp.IsError(result.Reply):
		return nil, errors.New(string(clip(resp.Text(result.Reply), quoteLimit)))
	}
	return command.Describe(result.Reply)
}
