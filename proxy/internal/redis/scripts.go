package redis

import (
	"bytes"
	"crypto/sha1"
	"encoding/hex"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// scriptCache remembers the Lua scripts that clients have sent. EVALSHA for a
// node not known to have its script goes as EVAL, which loads it there, so a
// script follows its keys to any node, however late that node came.
type scriptCache struct {
	mu     sync.RWMutex
	bySHA  map[string]*script
	byBody map[string]*script
	size   int
	// Past its allowance arbitrary scripts are forgotten, and their clients may get
	// the NOSCRIPT that they must expect of any Redis.
	allowance *allowance
}

type script struct {
	sha, body string
	on        []string // addresses of the servers that have run it
	// guarded is its form under the pool's databases, once that has been needed.
	guarded atomic.Pointer[guardedScript]
}

const (
	scriptOverhead = 384
	shaLength      = 2 * sha1.Size
)

// cost is what the cache takes for the script.
func (s *script) cost() int {
	size := len(s.body) + scriptOverhead
	if g := s.guarded.Load(); g != nil {
		size += len(g.body)
	}
	return size
}

// evaluate forwards EVAL, EVALSHA and their read-only forms.
func (s *session) evaluate(r request, c *wire.Command) {
	k, cache := s.codec, &s.state.scripts
	routes := k.env.Routes
	r, err := cache.confine(r, routes.Pool.Databases)
	if err != nil {
		s.fail(c, err)
		return
	}
	if s.forward(r, c); c.Action != wire.Forward {
		return
	}
	addr := routes.Pool.Nodes[routes.Owner(c.Keys[0])].Addr
	known, present := cache.find(r, addr)
	if known == nil {
		return
	}
	// The server is certain only if the routes are calm, and no replica or redirect may be used.
	certain := routes.Stable() && !clustered(routes) && (r.spec.Write || !routes.Pool.ReadFromReplicas)
	if bySHA(r.spec) && (!present || !certain) {
		c.Frame = k.keep(appendEval(k.out[:0], r, known.body))
	}
	if certain {
		k.memo = append(append(k.memo[:0], known.sha...), addr...)
		c.Shape, c.Rewrite, c.Memo = shapeScript, true, k.memo
	}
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
	if r.spec.Route == command.Script {
		if known, _ := c.find(r, ""); known != nil && bySHA(r.spec) {
			return appendEval(nil, r, known.body)
		}
	}
	return r.frame
}

// find returns the script of an EVALSHA or an EVAL, which it remembers, and
// whether the server at addr has it.
func (c *scriptCache) find(r request, addr string) (known *script, present bool) {
	c.mu.RLock()
	if bySHA(r.spec) {
		known = c.named(r.args[1])
	} else {
		known = c.byBody[string(r.args[1])]
	}
	present = known != nil && slices.Contains(known.on, addr)
	c.mu.RUnlock()
	if known == nil && !bySHA(r.spec) && countsKeysRightly(r) {
		known = c.add(r.args[1])
	}
	return known, present
}

// countsKeysRightly is false for an EVAL that Redis refuses before it loads the script.
func countsKeysRightly(r request) bool {
	n, ok := resp.Integer(r.args[2])
	return ok && n >= 0 && n <= len(r.args)-3
}

// named needs the lock.
func (c *scriptCache) named(sha []byte) *script {
	var lower [shaLength]byte
	if len(sha) != len(lower) {
		return nil
	}
	for i, b := range sha {
		lower[i] = resp.Lower(b)
	}
	return c.bySHA[string(lower[:])]
}

func (c *scriptCache) add(body []byte) *script {
	if len(body) > c.allowance.scripts()/4 {
		return nil
	}
	digest := sha1.Sum(body)
	added := &script{sha: hex.EncodeToString(digest[:]), body: string(body)}
	c.mu.Lock()
	defer c.mu.Unlock()
	if known := c.bySHA[added.sha]; known != nil {
		return known
	} else if c.bySHA == nil {
		c.bySHA, c.byBody = map[string]*script{}, map[string]*script{}
	}
	c.size += added.cost()
	c.trim()
	c.bySHA[added.sha], c.byBody[added.body] = added, added
	return added
}

// setGuarded gives a script its guarded form.
func (c *scriptCache) setGuarded(known *script, g *guardedScript) {
	c.mu.Lock()
	defer c.mu.Unlock()
	before := known.cost()
	known.guarded.Store(g)
	if c.bySHA[known.sha] == known {
		c.size += known.cost() - before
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
func (c *scriptCache) forget(old *script) {
	delete(c.bySHA, old.sha)
	delete(c.byBody, old.body)
	c.size -= old.cost()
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
	added := c.add(r.args[2])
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
	}
	return plan{toEveryNode(routes, r.frame), unanimous}
}

// planExists counts a script as there if the proxy or every node has it. In a
// pool with `databases` only the proxy counts, as it does for EVALSHA.
func (c *scriptCache) planExists(r request, routes *router.Routes) plan {
	var cached []bool
	confined := len(routes.Pool.Databases) > 0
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
