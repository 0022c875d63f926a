package redis

// A user that is limited to some keys or channels is shown no others. Listings are screened
// as they go to the client, so it does not matter by which path they were made.

import (
	"context"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/keyevent"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/proxy/stats"
	"ringproxy/router/acl"
)

// listsNames reports whether the reply to a command has keys or channels that its request does not name.
func listsNames(spec *command.Spec) bool {
	switch spec.Name {
	case "keys", "scan", "randomkey", "pubsub|channels", "pubsub|shardchannels":
		return true
	}
	return false
}

// screened returns a request's task, with its reply screened.
func (s *session) screened(spec *command.Spec, task wire.Task) wire.Task {
	if !listsNames(spec) {
		return task
	}
	return func(ctx context.Context) []byte { return s.screen(spec, task(ctx)) }
}

// screenedExec is screened for a transaction.
func (s *session) screenedExec(queue []request, task wire.Task) wire.Task {
	var listings map[int]*command.Spec
	for i, r := range queue {
		if listsNames(r.spec) {
			if listings == nil {
				listings = map[int]*command.Spec{}
			}
			listings[i] = r.spec
		}
	}
	if listings == nil {
		return task
	}
	return func(ctx context.Context) []byte {
		reply := task(ctx)
		if len(reply) == 0 || resp.IsError(reply) || resp.IsNull(reply) || seesEverything(s.rules()) {
			return reply
		}
		replies := resp.Elements(reply)
		for i := range replies {
			if spec := listings[i]; spec != nil {
				replies[i] = s.screen(spec, replies[i])
			}
		}
		return appendList(nil, replies)
	}
}

func seesEverything(rules *acl.Rules) bool { return rules.AllKeys(acl.Read) && rules.AllChannels() }

// screen takes the names that are not the client's own out of a reply, which it overwrites. A key
// is its own if any of its patterns matches, since EXISTS would then tell as much.
func (s *session) screen(spec *command.Spec, reply []byte) []byte {
	rules := s.rules()
	ownKey := func(key []byte) bool { return rules.MayUseKey(key, 0) }
	switch {
	case len(reply) == 0, resp.IsError(reply), resp.IsNull(reply), seesEverything(rules):
		return reply
	case !readsKeyspace(spec):
		return appendKept(nil, reply, func(channel []byte) bool { return maySeeChannel(rules, channel) })
	case rules.AllKeys(0):
		return reply
	case spec.Name == "keys":
		return appendKept(nil, reply, ownKey)
	case spec.Name == "scan":
		next, keys, _ := openScan(reply)
		return appendKept(redcon.AppendBulkUint(redcon.AppendArray(nil, 2), next), keys, ownKey)
	case ownKey(resp.Text(reply)):
		return reply
	}
	return s.dialect().AppendNull(nil)
}

// appendKept appends an array of strings, which it overwrites, without those that keep rejects.
func appendKept(dst, array []byte, keep func([]byte) bool) []byte {
	_, elements := resp.Open(array)
	kept, count := elements[:0], 0
	for value, rest := resp.Cut(elements); value != nil; value, rest = resp.Cut(rest) {
		if keep(resp.Text(value)) {
			kept, count = append(kept, value...), count+1
		}
	}
	return append(redcon.AppendArray(dst, count), kept...)
}

// maySeeChannel also hides the channels of notifications about other users' keys.
func maySeeChannel(rules *acl.Rules, channel []byte) bool {
	event, _ := keyevent.Parse(channel, nil)
	return rules.MayUseChannel(channel) && (len(event.Key) == 0 || rules.MayUseKey(event.Key, acl.Read))
}

// randomDraws is how many keys of the whole pool a limited user's RANDOMKEY tries before it scans.
const randomDraws = 4

// ownRandomKey makes a task for RANDOMKEY answer null only if the client has no key of its own.
func (s *session) ownRandomKey(draw wire.Task) wire.Task {
	search := s.inListingTurn(s.firstOwnKey)
	return func(ctx context.Context) []byte {
		for range randomDraws {
			if reply := draw(ctx); !resp.IsNull(reply) {
				return reply
			}
		}
		return search(ctx)
	}
}

var scanCommand = command.Lookup([]byte("scan"))

// firstOwnKey scans until it meets keys of the client's own, and picks one of those.
func (s *session) firstOwnKey(ctx context.Context) []byte {
	words := []string{"SCAN", "0", "COUNT", strconv.Itoa(manyKeys)}
	if patterns, _ := s.rules().Keys(); len(patterns) == 1 {
		words = append(words, "MATCH", patterns[0].String())
	}
	for ctx.Err() == nil {
		r := request{spec: scanCommand, frame: resp.Request(words...)}.clone()
		reply := s.permitted(ctx, s.accessOf(r), func(permit wire.Permit) ([]byte, bool) { return s.scan(permit, r), false })
		switch next, keys, ok := readScan(s.screen(r.spec, reply)); {
		case !ok:
			return reply
		case len(keys) > 0:
			return keys[rand.N(len(keys))]
		case next == 0:
			return s.dialect().AppendNull(nil)
		default:
			words[1] = strconv.FormatUint(next, 10)
		}
	}
	return nil
}

// maySeeRequest reports whether a user may be shown all of a request whose arity is right.
// own says that a client of that same user has sent it.
func maySeeRequest(rules *acl.Rules, r request, own bool) bool {
	if r.spec.JudgeKeys(rules, r.args, acl.Read) != nil {
		return false
	}
	channels := r.spec.Channels(r.args)
	if subscriptionCommands[r.spec.Name] != nil {
		channels = r.args[1:]
	} else if r.spec.Name == "publish" || r.spec.Name == "spublish" {
		if event, isEvent := keyevent.Parse(r.args[1], r.args[2]); isEvent && !rules.MayUseKey(event.Key, acl.Read) {
			return false
		}
	}
	if len(channels) > 0 {
		return !slices.ContainsFunc(channels, func(channel []byte) bool { return !maySeeChannel(rules, channel) })
	}
	// The arguments of a script, or of a command without keys, could be about anything.
	return own || rules.AllKeys(acl.Read) || !runsScript(r.spec) && len(r.spec.AppendKeys(nil, r.args)) > 0
}

// visibleSlowRecords leaves the records whose first key the user may read. Those with
// more that it may not see keep only their command and that key.
func visibleSlowRecords(rules *acl.Rules, records []wire.SlowRecord) (visible []wire.SlowRecord) {
	if seesEverything(rules) {
		return records
	}
	for _, record := range records {
		key, whole := stats.ParseShownKey(record.Key)
		onChannel := record.Command == "publish" || record.Command == "spublish"
		switch r, known := wholeRequest(record.Words); {
		case known && maySeeRequest(rules, r, false):
		case whole && len(key) > 0 && (onChannel && maySeeChannel(rules, key) || !onChannel && rules.MayUseKey(key, acl.Read)):
			record.Words = append(strings.Split(record.Command, "|"), string(key))
		default:
			continue
		}
		visible = append(visible, record)
	}
	return visible
}

// wholeRequest returns the request that a slow log's words are, unless they may have been cut.
func wholeRequest(words []string) (r request, ok bool) {
	if len(words) == 0 || len(words) >= mostLoggedWords || slices.ContainsFunc(words, func(w string) bool { return len(w) >= stats.ShownKeyLength }) {
		return r, false
	}
	r = request{frame: resp.Request(words...)}.clone()
	r.spec = command.Lookup(r.args[0])
	return r, r.resolve() == nil && r.spec.Route != command.Refused
}

// sameUser reports whether two clients are of one user. Any goroutine may call it.
func (s *session) sameUser(other *session) bool {
	a, b := s.Account(), other.Account()
	return a != nil && b != nil && a.Name == b.Name
}
