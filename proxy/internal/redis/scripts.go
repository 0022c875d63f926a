package redis

import (
	"bytes"
	"crypto/sha1"
	"encoding/binary"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/redis/internal/script"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// scriptCache remembers the Lua scripts that clients have sent. EVALSHA for a
// node not known to have its script goes as EVAL, which loads it there, so a
// script follows its keys to any node, however late that node came.
type scriptCache struct {
	mu     sync.RWMutex
	bySHA  map[string]*cachedScript
	byBody map[string]*cachedScript
	size   int
	// Past its allowance arbitrary scripts are forgotten, and their clients may get
	// the NOSCRIPT that they must expect of any Redis.
	allowance *allowance
	limits    limitsCache
}

type cachedScript struct {
	sha, body string
	on        []string // addresses of the servers that have run it
	// flush is describeSpeltFlush of the body.
	flush string
	// cost is what the cache takes for it. Like on, it needs the cache's lock.
	cost int
	// callee is set once the script has been read.
	callee atomic.Pointer[callee]
}

const (
	scriptOverhead = 384
	shaLength      = 2 * sha1.Size
)

// evaluate forwards EVAL, EVALSHA, FCALL and their read-only forms, if one node can run them.
func (s *session) evaluate(r request, c *wire.Command) {
	k, cache := s.codec, &s.state.scripts
	routes := k.env.Routes
	verb, checked := r.spec.Verb, s.checksCalls(routes)
	if checked && r.spec.Route == command.Script {
		r.callee = cache.calleeOf(r)
	} else if checked {
		if r.callee = s.state.libraries.find(r, routes, s.peer.Pool().Locked()); r.callee == nil {
			s.runPlanned(r, c)
			return
		}
	}
	var taught bool
	if r.callee, taught = s.teachAtOnce(routes, r.callee); !taught {
		s.runPlanned(r, c)
		return
	}
	// forward itself sees whether the keys of a proved script are on one node.
	if r.callee != nil && !r.callee.facts.Proved && s.needsOf(r, routes).replay {
		s.runPlanned(r, c)
		return
	}
	r, guarded, err := s.confine(r, routes)
	if err != nil {
		s.fail(c, err)
		return
	}
	if s.forward(r, c); c.Action != wire.Forward || r.spec.Route != command.Script {
		return
	}
	k.memo = scriptMemo{client: s.id(), verb: verb}.appendTo(k.memo[:0])
	if guarded {
		c.Shape, c.Rewrite, c.Memo = shapeScript, true, k.memo
	}
	addr := routes.Pool.Nodes[routes.Owner(c.Keys[0])].Addr
	known, present := cache.find(r, addr)
	if known == nil {
		return
	} else if known.flush != "" && !checked {
		s.logFlush(known.flush)
	}
	// The server is certain only if the routes are calm, and no replica or redirect may be used.
	certain := routes.Stable() && !clustered(routes) && (r.spec.Write || !routes.Pool.ReadFromReplicas)
	if bySHA(r.spec) && (!present || !certain) {
		c.Frame = k.keep(appendEval(k.out[:0], r, known.body))
	}
	if certain {
		k.memo = append(append(k.memo, known.sha...), addr...)
		c.Shape, c.Rewrite, c.Memo = shapeScript, true, k.memo
	}
}

// scriptMemo starts the Memo of a request with shapeScript. If the server is certain, what learn takes follows.
type scriptMemo struct {
	client uint64
	verb   wire.Verb
}

func (m scriptMemo) appendTo(dst []byte) []byte {
	return binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(dst, m.client), uint64(m.verb))
}

// finishScript returns the client's reply to a request with shapeScript.
func (state *poolState) finishScript(memo, reply []byte, routes *router.Routes) []byte {
	m, learnt := scriptMemo{binary.LittleEndian.Uint64(memo), wire.Verb(binary.LittleEndian.Uint64(memo[8:]))}, memo[16:]
	if len(learnt) > 0 {
		state.scripts.learn(learnt, reply)
	}
	reply, notes := state.restore(reply, routes)
	if notes != nil {
		if s := state.clients.find(m.client); s != nil {
			s.logNotes(m.verb, notes)
		}
	}
	return reply
}

func bySHA(spec *command.Spec) bool { return strings.HasPrefix(spec.Name, "evalsha") }

// appendEval appends an EVALSHA request as EVAL.
func appendEval(dst []byte, r request, body string) []byte {
	name := "EVAL_RO"
	if r.spec.Write {
		name = "EVAL"
	}
	dst = appendStrings(redcon.AppendArray(dst, len(r.args)), name, body)
	for _, arg := range r.args[2:] {
		dst = redcon.AppendBulk(dst, arg)
	}
	return dst
}

// selfContained returns a frame for r that needs no script on its node, if
// the script is known.
func (c *scriptCache) selfContained(r request) []byte {
	if r.spec.Route != command.Script {
		return r.frame
	}
	switch known, _ := c.find(r, ""); {
	case !bySHA(r.spec):
	case r.callee != nil && r.callee.code != nil:
		return appendEval(nil, r, r.callee.text)
	case r.callee != nil && countsKeysRightly(r):
		return withoutScript(r).frame
	case known != nil:
		return appendEval(nil, r, known.body)
	}
	return r.frame
}

// calleeOf returns the script of an EVAL, which it remembers, or of an EVALSHA.
func (c *scriptCache) calleeOf(r request) *callee {
	switch known, _ := c.find(r, ""); {
	case known != nil:
		return c.read(known)
	case bySHA(r.spec):
		return unknownScript
	}
	return newScript(string(r.args[1]), nil)
}

// read reads a script the first time that it is needed.
func (c *scriptCache) read(known *cachedScript) *callee {
	if known.callee.Load() == nil {
		read := newScript(known.body, func(bytes int) { c.grow(known, bytes) })
		if known.callee.CompareAndSwap(nil, read) {
			c.grow(known, read.Size())
		}
	}
	return known.callee.Load()
}

// remembered returns the script of that SHA, or unknownScript.
func (c *scriptCache) remembered(sha []byte) *callee {
	c.mu.RLock()
	known := c.named(sha)
	c.mu.RUnlock()
	if known == nil {
		return unknownScript
	}
	return c.read(known)
}

// find returns the script of an EVALSHA or an EVAL, which it remembers, and
// whether the server at addr has it.
func (c *scriptCache) find(r request, addr string) (known *cachedScript, present bool) {
	c.mu.RLock()
	if bySHA(r.spec) {
		known = c.named(r.args[1])
	} else {
		known = c.byBody[string(r.args[1])]
	}
	present = known != nil && slices.Contains(known.on, addr)
	c.mu.RUnlock()
	if known == nil && !bySHA(r.spec) && countsKeysRightly(r) {
		known = c.add(string(r.args[1]))
	}
	return known, present
}

// countsKeysRightly is false for an EVAL that Redis refuses before it loads the script.
func countsKeysRightly(r request) bool {
	n, ok := resp.Integer(r.args[2])
	return ok && n >= 0 && n <= len(r.args)-3
}

// named needs the lock.
func (c *scriptCache) named(sha []byte) *cachedScript {
	var lower [shaLength]byte
	if len(sha) != len(lower) {
		return nil
	}
	for i, b := range sha {
		lower[i] = resp.Lower(b)
	}
	return c.bySHA[string(lower[:])]
}

func (c *scriptCache) add(body string) *cachedScript {
	if len(body) > c.allowance.scripts()/4 {
		return nil
	}
	added := &cachedScript{sha: script.SHA(body), body: body, flush: describeSpeltFlush(body), cost: len(body) + scriptOverhead}
	c.mu.Lock()
	defer c.mu.Unlock()
	if known := c.bySHA[added.sha]; known != nil {
		return known
	} else if c.bySHA == nil {
		c.bySHA, c.byBody = map[string]*cachedScript{}, map[string]*cachedScript{}
	}
	c.size += added.cost
	c.trim()
	c.bySHA[added.sha], c.byBody[added.body] = added, added
	return added
}

// grow counts what has been made of a script.
func (c *scriptCache) grow(known *cachedScript, bytes int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.bySHA[known.sha] == known {
		known.cost, c.size = known.cost+bytes, c.size+bytes
		c.trim()
	}
}

// trim needs the lock.
func (c *scriptCache) trim() {
	for _, old := range c.bySHA {
		if c.size <= c.allowance.scripts() {
			break
		}
		c.forget(old)
	}
}

// forget needs the lock.
func (c *scriptCache) forget(old *cachedScript) {
	delete(c.bySHA, old.sha)
	delete(c.byBody, old.body)
	c.size -= old.cost
}

// learn takes note of a server's reply. The memo is a SHA and an address.
func (c *scriptCache) learn(memo, reply []byte) {
	sha, addr := memo[:shaLength], memo[shaLength:]
	c.mu.Lock()
	defer c.mu.Unlock()
	switch known := c.bySHA[string(sha)]; {
	case known == nil:
	case resp.HasCode(reply, "ERR Error compiling script"):
		c.forget(known)
	case resp.HasCode(reply, "NOSCRIPT"): // restarted or flushed, so the others are in doubt too
		for _, each := range c.bySHA {
			each.on = slices.DeleteFunc(each.on, func(a string) bool { return a == string(addr) })
		}
	case !resp.IsError(reply) && !slices.ContainsFunc(known.on, func(a string) bool { return a == string(addr) }):
		known.on = append(known.on, string(addr))
	}
}

// The plans below use the cache while planning and not while merging, so that
// each command of a transaction sees what those before it did.

// planLoad succeeds if any node takes the script, since the others get it when
// they need it.
func (c *scriptCache) planLoad(r request, routes *router.Routes) plan {
	added := c.add(string(r.args[2]))
	return plan{toEveryNode(routes, r.frame), func(results []wire.Result) []byte {
		if added == nil {
			return unanimous(results)
		}
		result := results[max(0, slices.IndexFunc(results, func(r wire.Result) bool { return problem(r) == nil }))]
		if resp.IsError(result.Reply) {
			c.learn([]byte(added.sha), result.Reply)
		}
		return replyOf(result)
	}}
}

func (c *scriptCache) planFlush(r request, routes *router.Routes) plan {
	if validFlush(r.args[2:]) {
		c.mu.Lock()
		c.bySHA, c.byBody, c.size = nil, nil, 0
		c.mu.Unlock()
		// The nodes' scripts are others' too, and such a pool runs only those that its proxy knows.
		if routes.Pool.Confined() {
			return settled(ok())
		}
	}
	return plan{toEveryNode(routes, r.frame), unanimous}
}

// planExists counts a script as there if the proxy or every node has it. In a
// pool that inspects scripts only the proxy counts, as it does for EVALSHA.
func (c *scriptCache) planExists(r request, routes *router.Routes) plan {
	var cached []bool
	confined := inspectsScripts(routes)
	c.mu.RLock()
	for _, sha := range r.args[2:] {
		cached = append(cached, c.named(sha) != nil)
	}
	c.mu.RUnlock()
	return plan{toEveryNode(routes, r.frame), func(results []wire.Result) []byte {
		reply := redcon.AppendArray(nil, len(cached))
		for i := range results {
			if results[i].Err == nil && resp.IsError(results[i].Reply) {
				return results[i].Reply
			}
			_, results[i].Reply = resp.Open(results[i].Reply)
		}
		for _, known := range cached {
			exists := int64(1)
			for i := range results {
				var answer []byte
				if answer, results[i].Reply = resp.Cut(results[i].Reply); !known && (confined || !bytes.Equal(answer, []byte(":1\r\n"))) {
					exists = 0
				}
			}
			reply = redcon.AppendInt(reply, exists)
		}
		return reply
	}}
}

// mergeKills prefers the reply of a node that was running something.
func mergeKills(results []wire.Result) []byte {
	if i := slices.IndexFunc(results, func(r wire.Result) bool { return problem(r) == nil }); i >= 0 {
		return results[i].Reply
	}
	return replyOf(results[max(0, slices.IndexFunc(results, func(r wire.Result) bool { return !resp.HasCode(r.Reply, "NOTBUSY") }))])
}
