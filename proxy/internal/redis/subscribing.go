package redis

// Subscription commands that come together are carried out together, as one run with one
// order to each node. Each is still parsed and checked by itself.

import (
	"bytes"
	"context"
	"maps"
	"slices"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/keyevent"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

// subscriptionVerb is what a subscription command does.
type subscriptionVerb struct {
	topic topic
	joins bool
}

var subscriptionCommands = map[string]*subscriptionVerb{
	"subscribe": {channels, true}, "unsubscribe": {channels, false},
	"psubscribe": {patterns, true}, "punsubscribe": {patterns, false},
	"ssubscribe": {shards, true}, "sunsubscribe": {shards, false},
}

// subscriptionChange is one command. Without names it leaves all of its topic.
type subscriptionChange struct {
	subscriptionVerb
	names []string
	// silent is as in wire.Command, and keeps back only an error.
	silent bool
}

// subscriptionRun is the commands that wait for the last of their run to be parsed.
type subscriptionRun struct {
	changes     []subscriptionChange
	size, names int
}

// longestRun is the most bytes in a run of several commands.
const longestRun = 64 << 10

func changeOf(spec *command.Spec, args [][]byte) subscriptionChange {
	names := make([]string, len(args)-1)
	for i, arg := range args[1:] {
		names[i] = string(arg)
	}
	return subscriptionChange{subscriptionVerb: *subscriptionCommands[spec.Name], names: names}
}

// queueSubscription adds a command to the run. continueRun must follow.
func (s *session) queueSubscription(r request, silent bool) {
	if s.run == nil {
		s.run = new(subscriptionRun)
	}
	change := changeOf(r.spec, r.args)
	change.silent = silent
	s.run.changes = append(s.run.changes, change)
	s.run.size += len(r.frame)
	s.run.names += len(r.args) - 1
}

// continueRun follows each dispatch. In a run, c has no reply unless the command was
// refused. It starts the run's task unless the rest of the input adds to the run.
func (s *session) continueRun(rest []byte, c *wire.Command) {
	queued := s.run
	if queued == nil {
		s.foresight = foresight{}
		return
	}
	if len(c.Frame) == 0 && !c.Close {
		if spec, _, _ := s.peekSubscription(rest, longestRun-queued.size); spec != nil {
			return
		}
	}
	if s.run = nil; s.subscriber == nil {
		sub := &subscriber{s: s, names: [...]map[string]bool{{}, {}, {}}}
		s.change(func() { s.subscriber = sub })
	}
	sub, refused := s.subscriber, bytes.Clone(c.Frame)
	ends := append(s.foresight.ends, s.state.subscribing.begin(sub.audiences(queued.changes)))
	s.foresight = foresight{active: true}
	s.describeTask(s.codec.last, c)
	c.Frame, c.TaskArgs = nil, queued.names
	run(c, func(ctx context.Context) []byte {
		reply := sub.carryOut(ctx, queued.changes)
		for _, end := range ends {
			end()
		}
		if len(refused) == 0 {
			return reply
		}
		sub.pushFailure(queued.changes[len(queued.changes)-1], reply)
		return refused
	})
}

// peekSubscription returns the subscription command at the start of in and its size, if
// it is whole within room bytes.
func (s *session) peekSubscription(in []byte, room int) (spec *command.Spec, args [][]byte, size int) {
	var peek codec
	_, size, err := peek.parse(new(resp.Parser), in[:min(len(in), max(room, 0))], &s.codec.limits)
	if err == nil && size > 0 && len(peek.args) > 0 {
		if spec = command.Lookup(peek.args[0]); spec != nil && subscriptionCommands[spec.Name] != nil {
			return spec, peek.args, size
		}
	}
	return nil, nil, 0
}

// carryOut pushes its confirmations, to keep them in order with messages. It returns a
// reply only if the last command fails.
func (sub *subscriber) carryOut(ctx context.Context, changes []subscriptionChange) (reply []byte) {
	if err := sub.apply(ctx, changes); err == nil {
		return nil
	} else if len(changes) == 1 {
		return failure(err)
	}
	// Only one at a time do they show which is at fault.
	for i := 0; i < len(changes) && ctx.Err() == nil; i++ {
		if i > 0 {
			sub.pushFailure(changes[i-1], reply)
		}
		reply = sub.carryOut(ctx, changes[i:i+1])
	}
	return reply
}

// pushFailure sends the error, if any, of a command that is not its task's last.
func (sub *subscriber) pushFailure(change subscriptionChange, reply []byte) {
	if reply != nil && !change.silent {
		sub.s.peer.Push(reply)
	}
}

// apply confirms all of the changes, or none. The nodes are told first, so that every
// message which counted this client reaches it.
func (sub *subscriber) apply(ctx context.Context, changes []subscriptionChange) error {
	changes = slices.Clone(changes) // which netEffect spells out
	routes, _ := sub.s.peer.Routes()
	var added, dropped [len(topics)][]string
	var joins, leaves []byte
	for t := range topic(len(topics)) {
		added[t], dropped[t] = sub.netEffect(t, changes)
		joins = append(joins, subscriptionFrame(routes, t, topics[t].subscribe, added[t])...)
		leaves = append(leaves, subscriptionFrame(routes, t, topics[t].unsubscribe, dropped[t])...)
		if t != shards && !clustered(routes) && slices.ContainsFunc(added[t], func(name string) bool { return keyevent.MayMatch(name, t == patterns) }) {
			sub.sifting.Store(true)
		}
	}

	sub.mu.Lock()
	sub.leaving = dropped
	for t, names := range added {
		for _, name := range names {
			sub.names[t][name] = false
		}
	}
	sub.mu.Unlock()
	if !sub.mayAdd(added) { // the rights have changed since the commands were judged
		sub.s.peer.Hangup()
		return errNoAuth
	}
	// Leaving cannot fail: deliver drops what a node still sends.
	if err := sub.tell(ctx, append(joins, leaves...)); err != nil && len(joins) > 0 {
		sub.retract(ctx, added)
		return err
	}
	sub.confirm(changes)
	return nil
}

// netEffect returns the names of a topic that the changes subscribe to anew, and those that
// they leave in the end. It fills in the names of each change that leaves all. It needs no
// lock, since only tasks change the subscriptions.
func (sub *subscriber) netEffect(t topic, changes []subscriptionChange) (added, dropped []string) {
	before := sub.names[t]
	// joined and left have the names by the last that was done to each.
	joined, left, leftAll := map[string]bool{}, map[string]bool{}, false
	for i := range changes {
		change := &changes[i]
		if change.topic != t {
			continue
		}
		if len(change.names) == 0 {
			change.names = slices.Collect(maps.Keys(joined))
			if !leftAll {
				for name := range before {
					if !joined[name] && !left[name] {
						change.names = append(change.names, name)
					}
				}
			}
			slices.Sort(change.names)
			leftAll = true
		}
		for _, name := range change.names {
			switch known := before[name] || joined[name] || left[name]; {
			case change.joins:
				if !known {
					added = append(added, name)
				}
				joined[name] = true
				delete(left, name)
			case known:
				left[name] = true
				delete(joined, name)
			}
		}
	}
	return added, slices.Collect(maps.Keys(left))
}

// tell asks the nodes even if it has no commands for them, so that a confirmation follows
// every message that they have sent before.
func (sub *subscriber) tell(ctx context.Context, frame []byte) error {
	if sub.mesh.Load() == nil {
		if len(frame) == 0 {
			return nil
		}
		sub.mesh.Store(newMesh(sub.s.peer, resp.RESP2, sub))
	}
	return sub.mesh.Load().tell(ctx, frame)
}

// retract takes back subscriptions that a node has refused.
func (sub *subscriber) retract(ctx context.Context, added [len(topics)][]string) {
	routes, _ := sub.s.peer.Routes()
	var frame []byte
	sub.mu.Lock()
	for t := range topic(len(topics)) {
		sub.peaks[t] = max(sub.peaks[t], len(sub.names[t]))
		maps.DeleteFunc(sub.names[t], func(_ string, confirmed bool) bool { return !confirmed })
		shrink(&sub.names[t], &sub.peaks[t])
		frame = append(frame, subscriptionFrame(routes, t, topics[t].unsubscribe, added[t])...)
	}
	clear(sub.leaving[:])
	sub.takeEarly()
	sub.mu.Unlock()
	if sub.active() {
		_ = sub.tell(ctx, frame) // a node that misses this is greeted anew
	} else {
		sub.mesh.Swap(nil).close() // its connections may be what others lack
	}
}

// confirm makes the changes, and gives the client their replies and the messages that
// have waited for those.
func (sub *subscriber) confirm(changes []subscriptionChange) {
	sub.mu.Lock()
	defer sub.mu.Unlock()
	clear(sub.leaving[:])
	var frame []byte
	for _, change := range changes {
		t, verb := change.topic, topics[change.topic].unsubscribe
		if change.joins {
			verb = topics[t].subscribe
		} else if len(change.names) == 0 {
			frame = sub.appendConfirmation(frame, t, verb, nil)
		}
		for _, name := range change.names {
			switch {
			case change.joins == sub.names[t][name]:
			case change.joins:
				sub.names[t][name] = true
				sub.count(t, name, +1)
			default:
				delete(sub.names[t], name)
				shrink(&sub.names[t], &sub.peaks[t])
				sub.count(t, name, -1)
			}
			frame = sub.appendConfirmation(frame, t, verb, &name)
		}
	}
	sub.s.peer.Push(frame)
	for _, m := range sub.takeEarly() {
		if sub.names[m.topic][string(m.name)] {
			sub.push(m.frame)
		}
	}
}
