package redis

import (
	"context"
	"slices"
	"strings"
	"sync"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

// tracker is one client's CLIENT TRACKING. Its options never change.
type tracker struct {
	s *session
	trackingOptions
	// asked is CLIENT CACHING, which holds for the next command or transaction.
	asked bool
	// served says that the hub has been started for this client.
	served bool
	// keys are those that the client may have cached. The hub's lock guards them.
	keys map[string]struct{}
	peak int // of keys, for shrink

	mu     sync.Mutex
	pushes pushState
	held   []byte
}

// pushState says what becomes of a tracker's invalidations.
type pushState int

const (
	pushing pushState = iota
	// holding keeps them until a task's reply has gone.
	holding
	// overflowed drops them, and has the client drop everything after that reply.
	overflowed
)

// mostHeld bounds the bytes of the invalidations that wait for a task's reply.
const mostHeld = 64 << 10

type trackingOptions struct {
	broadcast, optIn, optOut, noLoop bool
	prefixes                         []string
	redirect                         uint64
}

// invalidationChannel is where a RESP2 client gets redirected invalidations.
const invalidationChannel = "__redis__:invalidate"

const maxPrefixes = 1024

func (s *session) clientTracking(args [][]byte, c *wire.Command) {
	options, err := s.parseTracking(args[1:])
	switch {
	case err != nil:
	case resp.Is(args[0], "off"):
		s.stopTracking()
	case !resp.Is(args[0], "on"):
		err = errSyntax
	default:
		if err = options.follow(s.tracker); err == nil {
			run(c, func(ctx context.Context) []byte { return s.startTracking(ctx, options) })
			return
		}
	}
	s.answer(c, err)
}

func (s *session) parseTracking(args [][]byte) (o trackingOptions, err error) {
	for ; len(args) > 0; args = args[1:] {
		switch option := args[0]; {
		case resp.Is(option, "bcast"):
			o.broadcast = true
		case resp.Is(option, "optin"):
			o.optIn = true
		case resp.Is(option, "optout"):
			o.optOut = true
		case resp.Is(option, "noloop"):
			o.noLoop = true
		case resp.Is(option, "prefix") && len(args) > 1:
			args = args[1:]
			o.prefixes = append(o.prefixes, string(args[0]))
		case resp.Is(option, "redirect") && len(args) > 1:
			args = args[1:]
			id, ok := resp.Integer(args[0])
			if o.redirect = uint64(id); !ok {
				return o, errNotInteger
			} else if target := s.state.clients.find(o.redirect); target == nil {
				return o, replyError("ERR The client ID you want redirect to does not exist")
			} else if !s.sameUser(target) {
				return o, replyError("NOPERM The client ID you want redirect to is not logged in as your user")
			}
		default:
			return o, errSyntax
		}
	}
	return o, nil
}

// follow checks the options, alone and as a change to those of old, which may
// be nil. It keeps old's prefixes.
func (o *trackingOptions) follow(old *tracker) error {
	const reenable = " before disabling tracking for this client, and then re-enabling it with a different mode."
	switch {
	case !o.broadcast && o.prefixes != nil:
		return replyError("ERR PREFIX option requires BCAST mode to be enabled")
	case old != nil && old.broadcast != o.broadcast:
		return replyError("ERR You can't switch BCAST mode on/off" + reenable)
	case o.broadcast && (o.optIn || o.optOut):
		return replyError("ERR OPTIN and OPTOUT are not compatible with BCAST")
	case o.optIn && o.optOut:
		return replyError("ERR You can't use both OPTIN and OPTOUT")
	case old != nil && (o.optIn && old.optOut || o.optOut && old.optIn):
		return replyError("ERR You can't switch OPTIN/OPTOUT mode" + reenable)
	}
	if o.broadcast && o.prefixes == nil {
		o.prefixes = []string{""}
	}
	if old != nil {
		o.prefixes = append(o.prefixes, old.prefixes...)
	}
	slices.Sort(o.prefixes)
	o.prefixes = slices.Clone(slices.Compact(o.prefixes)) // without the room of the repeats
	if len(o.prefixes) > maxPrefixes || slices.ContainsFunc(o.prefixes, func(p string) bool { return len(p) > maxLabel }) {
		return errorf("ERR a client can track at most %d prefixes of %d bytes", maxPrefixes, maxLabel)
	}
	return nil
}

// startTracking leaves the hub unstarted for OPTIN, which some clients turn on
// whether or not the application ever caches.
func (s *session) startTracking(ctx context.Context, o trackingOptions) []byte {
	hub := &s.state.tracking
	t := &tracker{s: s, trackingOptions: o, keys: map[string]struct{}{}}
	if !o.optIn || s.tracker != nil && s.tracker.served {
		if err := hub.serve(ctx, t); err != nil {
			hub.drop(t, nil)
			return failure(err)
		}
	}
	if s.tracker != nil {
		hub.drop(s.tracker, t)
		s.buffered.Add(-s.tracker.size())
	}
	s.change(func() { s.tracker = t })
	s.buffered.Add(t.size())
	return ok()
}

func (s *session) stopTracking() {
	if s.tracker != nil {
		s.state.tracking.drop(s.tracker, nil)
		s.buffered.Add(-s.tracker.size())
		s.change(func() { s.tracker = nil })
	}
}

// size returns the bytes that the prefixes take.
func (o *trackingOptions) size() (bytes int64) {
	for _, prefix := range o.prefixes {
		bytes += int64(len(prefix) + argumentOverhead)
	}
	return bytes
}

func (s *session) clientCaching(arg []byte, c *wire.Command) {
	t, yes := s.tracker, resp.Is(arg, "yes")
	switch {
	case t == nil:
		s.fail(c, replyError("ERR CLIENT CACHING can be called only when the client is in tracking mode "+
			"with OPTIN or OPTOUT mode enabled"))
	case !yes && !resp.Is(arg, "no"):
		s.fail(c, errSyntax)
	case yes && !t.optIn:
		s.fail(c, replyError("ERR CLIENT CACHING YES is only valid when tracking is enabled in OPTIN mode."))
	case !yes && !t.optOut:
		s.fail(c, replyError("ERR CLIENT CACHING NO is only valid when tracking is enabled in OPTOUT mode."))
	case t.served:
		t.asked, c.Frame = true, okReply
	default:
		t.asked = true
		run(c, func(ctx context.Context) []byte {
			// The read is already on its way. If the hub cannot listen, it
			// invalidates the key again and again instead.
			_ = s.state.tracking.serve(ctx, t)
			return ok()
		})
	}
}

// follows reports whether the client may cache the reply to this command. A
// script counts as reading the keys that it declares.
func (t *tracker) follows(spec *command.Spec) bool {
	if t == nil || spec.Write && spec.Route != command.Script && spec.Name != "fcall" {
		return false
	}
	return t.optIn == t.asked
}

// remember must come before the keys are read.
func (t *tracker) remember(keys [][]byte) {
	if !t.broadcast {
		t.s.state.tracking.remember(t, keys)
	}
}

func (t *tracker) covers(key []byte) bool {
	return slices.ContainsFunc(t.prefixes, func(prefix string) bool { return strings.HasPrefix(string(key), prefix) })
}

// ahead keeps invalidations back from now until the task's reply has gone. One
// that passed the value it concerns would leave that value cached for good.
func (t *tracker) ahead(task wire.Task) wire.Task {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.pushes = holding
	return func(ctx context.Context) []byte {
		reply := task(ctx)
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.pushes == overflowed {
			t.held = resp.RESP3.AppendNull(appendStrings(resp.RESP3.AppendPush(t.held, 2), "invalidate"))
		}
		t.s.peer.PushReply(reply, t.held)
		t.pushes, t.held = pushing, nil
		return nil
	}
}

// invalidate tells the client to drop the keys, or everything if keys is nil.
func (t *tracker) invalidate(keys [][]byte) {
	target := t.s
	if t.redirect != 0 {
		if target = t.s.state.clients.find(t.redirect); target == nil || !t.s.sameUser(target) {
			if d, _ := t.s.listener(); d == resp.RESP3 {
				t.push(redcon.AppendUint(appendStrings(d.AppendPush(nil, 2), "tracking-redir-broken"), t.redirect), nil)
			}
			return
		}
	}
	d, sub := target.listener()
	list := d.AppendNull(nil)
	if keys != nil {
		list = resp.AppendRequest(nil, keys...)
	}
	switch {
	case d == resp.RESP3 && target == t.s:
		t.push(appendStrings(d.AppendPush(nil, 2), "invalidate"), list)
	case d == resp.RESP3:
		target.peer.Push(appendStrings(d.AppendPush(nil, 2), "invalidate"), list)
	case t.redirect != 0 && sub.active():
		target.peer.Push(appendStrings(d.AppendPush(nil, 3), "message", invalidationChannel), list)
	}
}

func (t *tracker) push(head, keys []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case t.pushes == pushing:
		t.s.peer.Push(head, keys)
	case len(t.held)+len(head)+len(keys) <= mostHeld:
		t.held = append(append(t.held, head...), keys...)
	default:
		t.pushes = overflowed
	}
}

// redirection is CLIENT GETREDIR.
func (t *tracker) redirection() int64 {
	if t == nil {
		return -1
	}
	return int64(t.redirect)
}

// appendInfo is CLIENT TRACKINGINFO.
func (t *tracker) appendInfo(dst []byte, d resp.Dialect) []byte {
	flags, prefixes := []string{"off"}, []string(nil)
	if t != nil {
		flags, prefixes = nil, t.prefixes
		for _, flag := range []struct {
			name string
			set  bool
		}{
			{"on", true}, {"bcast", t.broadcast}, {"optin", t.optIn}, {"caching-yes", t.optIn && t.asked},
			{"optout", t.optOut}, {"caching-no", t.optOut && t.asked}, {"noloop", t.noLoop},
		} {
			if flag.set {
				flags = append(flags, flag.name)
			}
		}
	}
	dst = appendStrings(d.AppendSet(appendStrings(d.AppendMap(dst, 3), "flags"), len(flags)), flags...)
	dst = redcon.AppendInt(appendStrings(dst, "redirect"), t.redirection())
	return appendStrings(redcon.AppendArray(appendStrings(dst, "prefixes"), len(prefixes)), prefixes...)
}
