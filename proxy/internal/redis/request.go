package redis

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/keyevent"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// request is one command of a client. Its args point into its frame.
type request struct {
	spec  *command.Spec
	args  [][]byte
	frame []byte
	// callee is the script or function that it runs, once that has been looked up.
	callee *callee
	// replayed says, of a script that is being recovered, that its own proxy chose to replay it.
	replayed bool
	// answer is the reply to a transaction's WAIT or WAITAOF, once answerWaits has settled it.
	answer []byte
}

// clone returns a copy that a task may keep.
func (r request) clone() request {
	frame := bytes.Clone(r.frame)
	return request{spec: r.spec, args: resp.Arguments(make([][]byte, 0, len(r.args)), frame), frame: frame}
}

// quoteLimit is how much of a client's words an error repeats.
const quoteLimit = 128

func clip(word []byte, limit int) []byte { return word[:min(len(word), limit)] }

// resolve is narrow for a request that must also be one that is passed on, if its command is learnt.
func (r *request) resolve() error {
	if err := r.narrow(); err != nil {
		return err
	} else if why := r.spec.Objection(r.args); why != nil {
		return r.refuseLearnt(why)
	}
	return nil
}

// narrow narrows spec to the subcommand, and checks the arity.
func (r *request) narrow() error {
	if r.spec == nil {
		var quoted []byte
		for i := 1; i < len(r.args) && len(quoted) < quoteLimit; i++ {
			word := clip(r.args[i], quoteLimit-len(quoted))
			quoted = append(append(append(quoted, '\''), word...), "' "...)
		}
		return errorf("ERR unknown command '%s', with args beginning with: %s", clip(r.args[0], quoteLimit), quoted)
	}
	if r.spec.HasSubcommands() && len(r.args) > 1 {
		sub := r.spec.Subcommand(r.args[1])
		if sub == nil && r.spec.Route != command.NoCluster {
			return errorf("ERR unknown subcommand '%s'. Try %s HELP.", clip(r.args[1], quoteLimit), strings.ToUpper(r.spec.Name))
		} else if sub != nil {
			r.spec = sub
		}
	}
	if r.spec.Refusal == nil && !r.spec.Accepts(len(r.args)) {
		return errArity(r.spec.Name)
	}
	return nil
}

// refuseLearnt words why a command that the table lacks is not passed on.
func (r *request) refuseLearnt(why error) error {
	name := r.spec.Name
	if r.spec.Learnt == nil {
		name = string(clip(r.args[0], quoteLimit))
	}
	if errors.Is(why, wire.ErrUnavailable) {
		return fmt.Errorf("ringproxy has yet to learn '%s', since %w", name, why)
	}
	return errorf("ERR unknown command '%s': ringproxy does not pass it on, since %v", name, why)
}

// appendPlaces appends to the empty slice keys all that must be on the node
// that runs the request: its keys, and a stand-in for each pattern of keys. A
// request without any, such as a script that declares none, is placed like the
// empty key.
func (r request) appendPlaces(keys [][]byte, routes *router.Routes) ([][]byte, error) {
	if r.spec.Name == "publish" {
		// Subscribers take a notification only from the node of its key.
		if event, ok := keyevent.Parse(r.args[1], r.args[2]); ok {
			return append(keys, event.Key), nil
		}
	}
	keys = r.spec.AppendKeys(keys, r.args)
	for _, prefix := range r.spec.Prefixes(r.args) {
		if decidesNode(routes.Pool, string(prefix)) {
			keys = append(keys, prefix)
		} else if routes.Spread() || clustered(routes) {
			return keys, errLoosePattern
		}
	}
	if len(keys) == 0 {
		keys = append(keys, []byte{})
	}
	return keys, nil
}

// decidesNode reports whether all keys that start with prefix are placed
// where prefix itself is.
func decidesNode(pool *router.Pool, prefix string) bool {
	if slices.ContainsFunc(pool.Together, func(p string) bool { return p != prefix && strings.HasPrefix(p, prefix) }) {
		return false
	}
	if slices.ContainsFunc(pool.Together, func(p string) bool { return strings.HasPrefix(prefix, p) }) {
		return true
	}
	tag := pool.Tag()
	if len(tag) != 2 {
		return false
	}
	_, rest, _ := strings.Cut(prefix, tag[:1])
	return strings.Index(rest, tag[1:]) > 0
}

// ownerOf returns the node of the keys, of which there is at least one, and
// whether one command may touch them all.
func ownerOf(routes *router.Routes, keys [][]byte) (node int, shared bool) {
	first := placeOf(routes, keys[0])
	return first.node, !slices.ContainsFunc(keys[1:], func(key []byte) bool { return placeOf(routes, key) != first })
}

func onOneNode(routes *router.Routes, keys [][]byte) bool {
	_, shared := ownerOf(routes, keys)
	return shared
}
