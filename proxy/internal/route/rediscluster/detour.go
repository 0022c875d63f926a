package rediscluster

import (
	"bytes"
	"time"

	"ringproxy/proxy/internal/redis"
	"ringproxy/proxy/internal/redis/cluster"
	"ringproxy/proxy/internal/route"
	"ringproxy/proxy/internal/wire"
)

const (
	// directHops is how many redirects are followed without a pause: a MOVED
	// and then an ASK are usual, and more mean that the nodes disagree.
	directHops = 2
	// The pauses of a call that no node will take yet.
	firstPause, longestPause = time.Millisecond, 50 * time.Millisecond
)

const errUnsettled wire.Unavailable = "the Redis Cluster did not settle on a node for the key in time"

// detour is a call that a node has turned away.
type detour struct {
	call *route.Call
	// outcome is the latest, with a reply of its own.
	outcome route.Outcome
	// owner is the server that is thought to own the call's slot.
	owner string
	hops  int
	pause time.Duration
	// done is called when the outcome is final.
	done func()
}

// journey takes one client's detours to the nodes that will run them. They share one
// timeout for their pauses.
type journey struct {
	*wrapper
	client       *client
	start, limit time.Duration
}

func (w *wrapper) newJourney(c *client) *journey {
	return &journey{w, c, w.host.Now(), w.host.Routes().Pool.WaitLimit()}
}

// take follows each detour in turn, while the client has nothing else in flight, and
// then passes all their outcomes on. The detours of one slot were answered on one
// link, so they are in order.
func (j *journey) take(detours []*detour) {
	if len(detours) > 0 {
		d := detours[0]
		d.owner, d.done = d.call.Server, func() { j.take(detours[1:]) }
		j.follow(d)
		return
	}
	all := j.client.detours
	j.client.detours, j.client.bySlot = nil, nil
	for _, d := range all {
		d.call.Reply(d.outcome)
	}
}

// follow acts on a detour's latest outcome. It goes only to servers that the cluster
// lists, and so waits for a new one to be discovered.
func (j *journey) follow(d *detour) {
	redirect, elapsed := cluster.Redirected(d.outcome.Reply), j.host.Now()-j.start
	target := d.owner
	switch redirect.Kind {
	case cluster.None:
		d.done()
		return
	case cluster.Moved:
		d.owner = redirect.Target(d.call.Server)
		target = d.owner
	case cluster.Ask:
		target = redirect.Target(d.call.Server)
	case cluster.TryAgain:
		if elapsed >= j.limit/2 {
			if frames, merge := redis.KeyByKey(d.call.Frame); frames != nil {
				j.sendEach(d, frames, merge, nil)
				return
			}
		}
	}
	listed, asking := j.members.Lists(target), redirect.Kind == cluster.Ask
	if !listed || redirect.Kind == cluster.Moved || redirect.Kind == cluster.Down {
		j.members.Doubt()
	}
	d.hops++
	stuck := redirect.Kind == cluster.TryAgain || redirect.Kind == cluster.Down
	switch {
	case listed && !stuck && d.hops <= directHops:
		j.send(d, target, asking)
	case elapsed >= j.limit:
		if !stuck { // a redirect means nothing to a plain client
			d.outcome = route.Outcome{Err: errUnsettled}
		}
		d.done()
	default:
		d.pause = min(max(2*d.pause, firstPause), longestPause)
		j.host.After(d.pause, func() {
			if listed {
				j.send(d, target, asking)
			} else {
				j.follow(d)
			}
		})
	}
}

// send tries a detour's call on one server, and follows the outcome.
func (j *journey) send(d *detour, addr string, asking bool) {
	c := d.call
	frame, extra := c.Frame, c.ExtraReplies
	c.Server = addr
	if asking {
		c.Frame, c.ExtraReplies = cluster.Asking(frame), extra+1
	}
	c.Await(route.ReceiverFunc(func(_ *route.Call, o route.Outcome) {
		c.Frame, c.ExtraReplies = frame, extra
		if asking {
			o.Reply = cluster.AfterAsking(o.Reply)
		}
		o.Reply = bytes.Clone(o.Reply)
		d.outcome = o
		j.follow(d)
	}))
	j.host.Vet(addr, frame, func(refusal error) {
		if refusal != nil {
			c.Reply(route.Outcome{Err: refusal})
		} else {
			j.Route.Send(c)
		}
	})
}

// sendEach carries out a detour one key at a time, which a slot allows in the middle
// of its migration. results are those of the frames that have been sent already.
func (j *journey) sendEach(d *detour, frames [][]byte, merge func([]wire.Result) []byte, results []wire.Result) {
	if len(results) == len(frames) {
		d.outcome = route.Outcome{Reply: merge(results)}
		d.done()
		return
	}
	whole := d.call
	piece := &detour{owner: d.owner, call: &route.Call{Request: whole.Request, Frame: frames[len(results)], Shape: whole.Shape, Write: whole.Write}}
	piece.done = func() {
		if piece.outcome.Err != nil {
			d.outcome = piece.outcome
			d.done()
			return
		}
		j.sendEach(d, frames, merge, append(results, wire.Result{Reply: piece.outcome.Reply}))
	}
	j.send(piece, d.owner, false)
}
