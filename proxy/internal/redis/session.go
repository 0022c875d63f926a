package redis

import (
	"context"
	"sync"
	"sync/atomic"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

// session is one client. The worker and the client's tasks take turns at it,
// so only what other goroutines read needs a lock.
type session struct {
	codec *codec
	peer  wire.Peer
	state *poolState

	parser resp.Parser
	// rights is nil while the client is locked out. Only the worker stores it.
	rights atomic.Pointer[rights]
	// loggedIn says that the client has given a password that was checked, and was not just let in.
	loggedIn  bool
	tx        *transaction     // nil outside MULTI
	watch     *watch           // nil unless keys are watched
	run       *subscriptionRun // nil unless subscription commands are queued
	witnesses witnesses        // nil until the first WAIT
	foresight foresight
	private   map[endpoint]*private
	buffered  atomic.Int64
	blockage  atomic.Pointer[blockage] // nil unless a blocking command has been read
	replies   replyMode
	summary   sessionSummary

	// mu is held to change these, and by other goroutines to read them.
	mu                        sync.Mutex
	mode                      wire.ConnMode
	name, library, libVersion string
	subscriber                *subscriber // nil until the first subscription
	tracker                   *tracker    // nil unless CLIENT TRACKING is on
	monitoring                bool
}

func (s *session) Next(in []byte, c *wire.Command) int {
	k := s.codec
	if k.routes != k.env.Routes || k.bulky {
		k.renew()
	}
	limits := &k.limits
	if s.Locked() {
		limits = &resp.Unauthenticated
	}
	frame, n, err := k.parse(&s.parser, in, limits)
	if err != nil {
		s.fail(c, err)
		c.Close = true
		return len(in)
	}
	if n == 0 || len(k.args) == 0 {
		c.NoRequest = true
		return n
	}

	spec := command.Lookup(k.args[0])
	if spec == nil || spec.Extensible {
		if spec = s.consult(spec, c); c.Action == wire.Run {
			return 0
		}
	}
	if k.routes.Jitters {
		frame = k.jitter(spec, frame)
	}
	if spec != nil && spec.Simple && spec.Accepts(len(k.args)) && s.ordinary() && k.routes.Pool.MayUse(int(s.mode.Database)) &&
		s.rights.Load().allowSimple(spec, k.args[1]) &&
		(!spec.Write || !s.state.lobby.mayAwait(k.args[1]) && !s.state.subscribing.mayDelay(spec)) {
		c.Action, c.Frame, c.Keys = wire.Forward, frame, k.args[1:2]
		c.Mode, c.Write, c.Lookup = s.mode, spec.Write, spec.Lookup
		c.Verb, c.Sought = spec.Verb, sought(spec, len(k.args))
		if k.routes.Pool.FailedReadsMiss {
			s.allowMiss(c, spec)
		}
		return n
	}
	if spec != nil && (spec.Name == "auth" || spec.Name == "hello") && !s.checkLogin(spec) {
		return 0
	}
	s.dispatch(request{spec: spec, args: k.args, frame: frame}, c)
	s.continueRun(in[n:], c)
	return n
}

// ordinary reports whether nothing about the client changes what a keyed
// command does.
func (s *session) ordinary() bool {
	return !s.Locked() && s.tx == nil && s.watch == nil && s.tracker == nil && s.subscriber == nil &&
		s.replies == replying && !s.state.monitors.any()
}

// dispatch handles every request that Next does not forward by itself.
func (s *session) dispatch(r request, c *wire.Command) {
	if r.spec == nil && (resp.Is(r.args[0], "post") || resp.Is(r.args[0], "host:")) {
		c.Close = true // a web page is making a browser talk to us
		return
	}
	if s.watch != nil {
		s.passWatch(r)
	}
	err := r.resolve()
	s.codec.last, c.Silent = r, s.replies.next()
	if r.spec != nil {
		c.Verb = r.spec.Verb
	}
	if err == nil {
		err = s.allowed(r)
	}
	if err == nil {
		err = s.checkDatabases(r)
	}
	switch {
	case err != nil:
		s.reject(r.spec, c, err)
	case s.tx != nil && !endsQueueing(r.spec):
		s.enqueue(r, c)
		s.mention(r, c)
	default:
		s.state.monitors.feed(s, r)
		if s.route(r, c); c.Action == wire.Run {
			s.describeTask(r, c)
		}
	}
	if s.tracker != nil && s.tx == nil && (err != nil || r.spec.Name != "client|caching") {
		s.tracker.asked = false
	}
}

// describeTask follows the making of a task, which has yet to start.
func (s *session) describeTask(r request, c *wire.Command) {
	c.TaskArgs = len(r.args)
	s.mention(r, c)
	s.summarize()
}

// allowed says why the client may not use a command in its present state.
func (s *session) allowed(r request) error {
	spec := r.spec
	switch spec.Name {
	case "quit", "reset":
		return nil
	case "auth", "hello":
	default:
		if s.Locked() {
			return errNoAuth
		} else if err := s.authorize(r); err != nil {
			return err
		}
	}
	if s.listening() && spec.Name != "ping" && subscriptionCommands[spec.Name] == nil {
		return errorf("ERR Can't execute '%s': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET "+
			"are allowed in this context", spec.Name)
	}
	if spec.Route == command.Refused {
		return errorf("ERR unknown command '%s': ringproxy does not pass it on; %s", spec.Name, remedyFor(spec))
	}
	return nil
}

func (s *session) route(r request, c *wire.Command) {
	switch r.spec.Route {
	case command.Keyed:
		if callsFunction(r.spec) {
			s.evaluate(r, c)
		} else {
			s.forward(r, c)
		}
	case command.Split:
		s.split(r, c)
	case command.Script:
		s.evaluate(r, c)
	case command.Blocking:
		s.block(r, c)
	case command.Local, command.NoCluster:
		if waitsForCopies(r) {
			s.waitForCopies(r, c)
		} else {
			c.Frame = s.codec.keep(s.appendAnswer(s.codec.out[:0], r))
		}
	case command.Aside:
		r := r.clone()
		run(c, func(context.Context) []byte { return s.appendAnswer(nil, r) })
		c.Own = true
	case command.Connection:
		s.control(r, c)
	default:
		s.runPlanned(r, c)
	}
}

// forward sends a request to the node of its keys.
func (s *session) forward(r request, c *wire.Command) {
	k := s.codec
	var err error
	routes := k.env.Routes
	k.keys, err = r.appendPlaces(k.keys[:0], routes)
	_, elsewhere := r.spec.Destination(r.args)
	switch {
	case routes.Atomic() && (err != nil || len(k.keys) > 1 && !onOneNode(routes, k.keys)):
		s.runPlanned(k.last, c)
	case err != nil:
		s.fail(c, err)
	case elsewhere, r.feeds() && s.state.lobby.needsHandout(k.keys), s.state.subscribing.delays(r):
		s.runPlanned(k.last, c) // as the client sent it
	default:
		c.Tentative = routes.Pool.AtomicCrossNode && (len(k.keys) > 1 || runsScript(r.spec)) || r.spec.Prefixes(r.args) != nil
		c.Action, c.Frame, c.Keys, c.Channel = wire.Forward, r.frame, k.keys, r.spec.Name == "publish"
		s.describe(c, r.spec)
		if r.spec.Cursor {
			k.forwardElementScan(r, c)
		} else if runsScript(r.spec) {
			c.Shape |= wire.Fenced
		}
	}
}

// describe fills in the ticket of a keyed command.
func (s *session) describe(c *wire.Command, spec *command.Spec) {
	c.Mode, c.Write, c.Lookup, c.Sought = s.mode, spec.Write, spec.Lookup, sought(spec, len(s.codec.args))
	tracked := s.tracker.follows(spec)
	if tracked {
		s.tracker.remember(c.Keys)
	}
	// The client will act on these reads for as long as it hears of no change,
	// so neither a replica's old value nor a made-up miss will do.
	c.Pinned = tracked || s.watch != nil || spec.Cursor
	if !c.Pinned && s.codec.env.Routes.Pool.FailedReadsMiss {
		s.allowMiss(c, spec)
	}
}

func (s *session) allowMiss(c *wire.Command, spec *command.Spec) {
	k := s.codec
	k.memo = appendMiss(k.memo[:0], spec.Miss, len(k.args), s.dialect())
	c.Memo = k.memo
}

// control runs a command that changes the connection's state.
func (s *session) control(r request, c *wire.Command) {
	switch r.spec.Name {
	case "auth":
		s.answer(c, s.auth(r))
	case "hello":
		s.hello(r, c)
	case "select":
		s.selectDatabase(r.args[1], c)
	case "client|reply":
		s.clientReply(r.args[2], c)
	case "monitor":
		if !s.monitoring { // or Redis says nothing
			c.Frame = okReply
		}
		s.state.monitors.set(s, true)
	case "reset":
		s.replies, c.Silent = replying, c.Silent && s.replies == replying // it ends OFF, and obeys SKIP
		s.logOut()
		run(c, s.reset)
	case "quit":
		s.quit(c)
	case "multi":
		s.answer(c, s.multi())
	case "discard":
		s.answer(c, s.discard())
	case "exec":
		s.exec(c)
	case "watch":
		s.watchKeys(r, c)
	case "client|tracking":
		s.clientTracking(r.clone().args[2:], c)
	case "client|caching":
		s.clientCaching(r.args[2], c)
	default:
		s.queueSubscription(r, c.Silent)
	}
}

func run(c *wire.Command, task wire.Task) { c.Action, c.Task = wire.Run, task }

// answer replies with err, or OK if there is none.
func (s *session) answer(c *wire.Command, err error) {
	if c.Frame = okReply; err != nil {
		s.fail(c, err)
	}
}

func (s *session) fail(c *wire.Command, err error) {
	c.Frame = s.codec.keep(appendFailure(s.codec.out[:0], err))
}

func (s *session) dialect() resp.Dialect { return resp.Dialect(s.mode.Dialect) }

// change runs a change to the fields under mu.
func (s *session) change(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

// listener returns what another goroutine needs to push to the client.
func (s *session) listener() (resp.Dialect, *subscriber) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.dialect(), s.subscriber
}

func (s *session) Buffered() int { return int(s.buffered.Load()) }

func (s *session) Close() {
	s.state.clients.remove(s)
	s.state.lobby.forget(s)
	s.release()
}

// release ends all that the client has begun.
func (s *session) release() {
	s.endTransaction()
	s.stopTracking()
	s.state.monitors.set(s, false)
	if sub := s.subscriber; sub != nil {
		sub.close()
		s.change(func() { s.subscriber = nil })
	}
	for _, p := range s.private {
		p.close()
	}
	s.witnesses.close()
	s.private, s.witnesses = nil, nil
	s.buffered.Store(0)
}
