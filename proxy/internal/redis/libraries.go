package redis

import (
	"bytes"
	"context"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/redis/internal/script"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// libraryCache remembers the functions that the nodes have listed. In an atomic pool, a
// change of the libraries locks the whole pool, which ends every listing at once. A change
// that is made in any other way is noticed when the listing has grown old.
type libraryCache struct {
	mu       sync.RWMutex
	listings map[string]*libraryListing // by the server's address
	// changes counts those made through this proxy.
	changes uint64
}

// libraryLife is how long a listing is used.
const libraryLife = time.Second

type libraryListing struct {
	made     time.Time
	listedAt uint64
	// functions are under their names in lower case, and libraries under their text.
	functions map[string]*callee
	libraries map[string]*code
}

var (
	listLibraries   = resp.Request("FUNCTION", "LIST", "WITHCODE")
	unknownFunction = &callee{failure: replyError("ERR Function not found")}
)

// lister returns the node whose libraries count for an FCALL.
func lister(r request, routes *router.Routes) int { return routes.Owner(firstPlace(r, routes)) }

// find returns the function of an FCALL, or nil if its node must be asked.
func (c *libraryCache) find(r request, routes *router.Routes, locked uint64) *callee {
	addr := routes.Pool.Nodes[lister(r, routes)].Addr
	c.mu.RLock()
	l := c.listings[addr]
	c.mu.RUnlock()
	if l == nil || l.listedAt != locked || time.Since(l.made) > libraryLife {
		return nil
	}
	return l.functions[string(bytes.ToLower(r.args[1]))]
}

// fetch returns the function of an FCALL, as list gives the libraries of a node.
func (c *libraryCache) fetch(r request, routes *router.Routes, locked uint64, list func(node int) ([]byte, error)) *callee {
	node := lister(r, routes)
	addr := routes.Pool.Nodes[node].Addr
	c.mu.RLock()
	earlier, changes := slices.Collect(maps.Values(c.listings)), c.changes
	c.mu.RUnlock()
	l := &libraryListing{time.Now(), locked, map[string]*callee{}, map[string]*code{}}
	reply, err := list(node)
	switch {
	case err != nil:
		return &callee{failure: err}
	case resp.HasCode(reply, "ERR unknown command"):
		r.spec = nil
		return &callee{failure: r.resolve()}
	case resp.HasCode(reply, "NOPERM"):
		return &callee{failure: errorf("%s; the proxy needs FUNCTION LIST to see which keys a function uses", resp.Text(reply))}
	case resp.IsError(reply):
		return &callee{failure: refusal(reply)}
	}
	for _, library := range resp.Elements(reply) {
		l.add(fieldsOf(library), earlier)
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.listings == nil {
		c.listings = map[string]*libraryListing{}
	}
	maps.DeleteFunc(c.listings, func(addr string, _ *libraryListing) bool {
		return !slices.ContainsFunc(routes.Pool.Nodes, func(n router.Node) bool { return n.Addr == addr })
	})
	if changes == c.changes {
		c.listings[addr] = l
	}
	if f := l.functions[string(bytes.ToLower(r.args[1]))]; f != nil {
		return f
	}
	return unknownFunction
}

// add reads a library, unless an earlier listing has it.
func (l *libraryListing) add(fields map[string][]byte, earlier []*libraryListing) {
	text := resp.Text(fields["library_code"])
	var library *code
	if i := slices.IndexFunc(earlier, func(e *libraryListing) bool { return e.libraries[string(text)] != nil }); i >= 0 {
		library = earlier[i].libraries[string(text)]
	} else {
		library = newLibrary(string(text))
	}
	l.libraries[library.text] = library
	for _, function := range resp.Elements(fields["functions"]) {
		described := fieldsOf(function)
		var flags []string
		for _, flag := range resp.Elements(described["flags"]) {
			flags = append(flags, string(resp.Text(flag)))
		}
		name := string(resp.Text(described["name"]))
		l.functions[strings.ToLower(name)] = newFunction(library, name, flags, l.listedAt)
	}
}

func newLibrary(text string) *code { return newCode(text, script.ReadLibrary(text), nil) }

// fieldsOf reads a map in RESP2.
func fieldsOf(reply []byte) map[string][]byte {
	fields := map[string][]byte{}
	for pair := range slices.Chunk(resp.Elements(reply), 2) {
		fields[string(resp.Text(pair[0]))] = pair[len(pair)-1]
	}
	return fields
}

// planChange plans FUNCTION LOAD, DELETE, FLUSH or RESTORE.
func (c *libraryCache) planChange(r request, routes *router.Routes) plan {
	return plan{toEveryNode(routes, r.frame), func(results []wire.Result) []byte {
		c.mu.Lock()
		defer c.mu.Unlock()
		for addr, l := range c.listings {
			c.listings[addr] = &libraryListing{libraries: l.libraries}
		}
		c.changes++
		return unanimous(results)
	}}
}

// findFunction returns the function of an FCALL, for a task that holds no lock.
func (s *session) findFunction(ctx context.Context, r request) *callee {
	cache, pool := &s.state.libraries, s.peer.Pool()
	routes, _ := s.peer.Routes()
	if f := cache.find(r, routes, pool.Locked()); f != nil {
		return f
	}
	// The permit waits for a change of the libraries that is under way.
	a, locked := s.accessOf(r), pool.Locked()
	a.Write = false
	permit, err := s.peer.Admit(ctx, a)
	if err != nil {
		return &callee{failure: err}
	}
	defer func() { _ = permit.Release(false) }() // the listing holds under any topology
	return cache.fetch(r, permit.Routes(), locked, func(node int) ([]byte, error) {
		result := permit.Send(wire.Request{Node: node, Mode: wire.ConnMode{Database: s.mode.Database}, Frame: listLibraries, Harmless: true})[0]
		return result.Reply, result.Err
	})
}

// settledFunctions returns how many of the job's requests come before any that changes the libraries.
func (j *job) settledFunctions() int {
	i := slices.IndexFunc(j.queue, changesLibraries)
	if i < 0 {
		return len(j.queue)
	}
	return i
}

// doubtsLibraries reports whether a function of the job may have changed since it was found.
func (s *session) doubtsLibraries(j *job, routes *router.Routes) bool {
	return routes.Atomic() && slices.ContainsFunc(j.queue, s.doubts)
}

func (s *session) doubts(r request) bool {
	return callsFunction(r.spec) && (r.callee == nil || r.callee.code != nil && r.callee.listedAt != s.peer.Pool().Locked())
}

// confirmFunctions has the job start over, unless its functions are those that it was outlined for.
func (x *crossing) confirmFunctions() error {
	changed := false
	for i, r := range x.queue[:x.settledFunctions()] {
		if !x.s.doubts(r) {
			continue
		}
		locked := x.s.peer.Pool().Locked()
		if x.settledFunctions() < len(x.queue) {
			locked = 0 // so that the listing does not outlive the job's own change
		}
		f := x.s.state.libraries.find(r, x.routes, locked)
		if f == nil {
			f = x.fetchFunction(r, locked)
		}
		changed = changed || r.callee == nil || f.code == nil || f.text != r.callee.text
		x.queue[i].callee = f
	}
	if changed {
		return x.txn.Fail(txn.ErrAgain)
	}
	return x.txn.Err()
}

// fetchFunction asks the node for the function of an FCALL, under the job's locks.
func (x *crossing) fetchFunction(r request, locked uint64) *callee {
	return x.s.state.libraries.fetch(r, x.routes, locked, func(node int) ([]byte, error) {
		replies, err := x.Read(txn.Step{Node: x.nodeName(node), Commands: commandsOf(wire.ConnMode{Database: x.s.mode.Database}, listLibraries)})
		if err != nil {
			return nil, inServersWords(err)
		}
		return replies[0][0], nil
	})
}

// recordedFunction is a function in a recordedJob.
type recordedFunction struct {
	Library, Name string
	Flags         []string
}

func (f recordedFunction) callee() *callee {
	return newFunction(newLibrary(f.Library), f.Name, f.Flags, 0)
}

// recordFunctions leaves out a function that the job itself loads. The nodes keep that
// one, since no other request can change the libraries before this one is finished.
func (x *crossing) recordFunctions() (functions map[int]recordedFunction) {
	for i, r := range x.queue {
		if x.writes[i] && callsFunction(r.spec) && r.callee != nil && r.callee.code != nil {
			if functions == nil {
				functions = map[int]recordedFunction{}
			}
			functions[i] = recordedFunction{r.callee.text, r.callee.name, r.callee.flagNames}
		}
	}
	return functions
}
