package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"sync"
	"time"

	"ringproxy/ha"
	"ringproxy/ha/internal/peer"
)

// The methods that proxies call on each other.
const (
	methodMeet     = "meet"
	methodPledge   = "pledge"
	methodJoin     = "join"
	methodBeat     = "beat"
	methodPrepare  = "prepare"
	methodDrain    = "drain"
	methodAnnounce = "announce"
	methodDismiss  = "dismiss"
	methodCall     = "call"
	methodForward  = "forward"
	// methodRemove goes through Forward.
	methodRemove = "cluster.remove"
)

// electionPoll is how often a forwarded call looks for a new leader.
const electionPoll = 25 * time.Millisecond

// LeaderHandler answers Forward on the leader. decode reads the request. ctx
// ends with the call or with the leadership.
type LeaderHandler = func(ctx context.Context, leader ha.Leader, decode func(request any) error) (response any, err error)

// Handle answers Leader.Call for a method. It must be called before Start.
func (c *Cluster) Handle(method string, handler ha.Handler) { c.handlers[method] = handler }

// HandleLeader answers Forward for a method. It must be called before Start.
func (c *Cluster) HandleLeader(method string, handler LeaderHandler) {
	c.leaderHandlers[method] = handler
}

// OnLead has run called on a goroutine of its own each time this proxy becomes
// the leader, but never before its last call has returned. ctx ends with the
// leadership. It must be called before Start.
func (c *Cluster) OnLead(run func(ctx context.Context, leader ha.Leader)) {
	c.callbacks = append(c.callbacks, &callback{run: run})
}

type callback struct {
	sync.Mutex
	run func(context.Context, ha.Leader)
}

// leadership is a Leader that is open for business until ctx ends.
type leadership struct {
	ha.Leader
	ctx context.Context
}

func (c *Cluster) lead(ctx context.Context, leader ha.Leader) {
	c.leadership.Store(&leadership{leader, ctx})
	for _, cb := range c.callbacks {
		c.running.Go(func() {
			cb.Lock()
			defer cb.Unlock()
			if ctx.Err() == nil {
				cb.run(ctx, leader)
			}
		})
	}
}

// leading returns this proxy's leadership, or nil.
func (c *Cluster) leading() *leadership {
	if l := c.leadership.Load(); l != nil && l.ctx.Err() == nil {
		return l
	}
	return nil
}

// takeTurn waits for a leader's turn to commit.
func takeTurn(ctx, leadership context.Context, turn chan struct{}) (done func(), err error) {
	select {
	case turn <- struct{}{}:
		if leadership.Err() == nil && ctx.Err() == nil {
			return func() { <-turn }, nil
		}
		<-turn
	case <-leadership.Done():
	case <-ctx.Done():
	}
	if leadership.Err() != nil {
		return nil, ErrNotLeader
	}
	return nil, ctx.Err()
}

// typed makes a Handler of a function.
func typed[In, Out any](f func(context.Context, In) (Out, error)) ha.Handler {
	return func(ctx context.Context, decode func(any) error) (any, error) {
		var in In
		if err := decode(&in); err != nil {
			return nil, err
		}
		return f(ctx, in)
	}
}

// call is a Leader.Call or a Forward on its way.
type call struct {
	Participant string          `json:"participant,omitempty"`
	Method      string          `json:"method"`
	Request     json.RawMessage `json:"request"`
}

func newCall(participant, method string, request any) (call, error) {
	encoded, err := json.Marshal(request)
	return call{participant, method, encoded}, err
}

func (in call) decode(request any) error { return json.Unmarshal(in.Request, request) }

func encodeResponse(response any, err error) (json.RawMessage, error) {
	if err != nil {
		return nil, err
	}
	return json.Marshal(response)
}

func decodeResponse(encoded json.RawMessage, response any) error {
	if response == nil {
		return nil
	}
	return json.Unmarshal(encoded, response)
}

func errGone(participant string) error {
	return fmt.Errorf("proxy %q has stopped or restarted", ProxyID(participant))
}

func (c *Cluster) errNoMethod(method string) error {
	return fmt.Errorf("proxy %q does not answer %.64q; it may run an older release", c.id, method)
}

func (c *Cluster) answerCall(ctx context.Context, in call) (json.RawMessage, error) {
	handler, known := c.handlers[in.Method]
	switch {
	case in.Participant != c.participant:
		return nil, errGone(in.Participant)
	case !known:
		return nil, c.errNoMethod(in.Method)
	}
	return encodeResponse(handler(ctx, in.decode))
}

// callHere goes through JSON too, so that no handler shares memory with its
// caller on one proxy and not on another.
func (c *Cluster) callHere(ctx context.Context, participant, method string, request, response any) error {
	in, err := newCall(participant, method, request)
	if err != nil {
		return err
	}
	out, err := c.answerCall(ctx, in)
	if err != nil {
		return err
	}
	return decodeResponse(out, response)
}

// forwarded answers a Forward. Ran is false if the proxy asked does not lead.
type forwarded struct {
	Ran      bool            `json:"ran"`
	Response json.RawMessage `json:"response,omitempty"`
}

// errNotRun is how a LeaderHandler of this package passes a call on to the
// next leader.
var errNotRun = errors.New("left to the next leader")

func (c *Cluster) answerForward(ctx context.Context, in call) (forwarded, error) {
	leading := c.leading()
	if leading == nil {
		return forwarded{}, nil
	}
	handler, known := c.leaderHandlers[in.Method]
	if !known {
		return forwarded{}, c.errNoMethod(in.Method)
	}
	ctx, cancel := within(ctx, leading.ctx)
	defer cancel()
	response, err := encodeResponse(handler(ctx, leading.Leader, in.decode))
	if errors.Is(err, errNotRun) {
		return forwarded{}, nil
	}
	return forwarded{true, response}, err
}

// Forward runs a LeaderHandler on the leader, at most once. It waits out an
// election until ctx ends, and then fails with ErrNoLeader. Request and
// response travel as JSON, and a handler's error as text.
func (c *Cluster) Forward(ctx context.Context, method string, request, response any) error {
	in, err := newCall("", method, request)
	if err != nil {
		return err
	}
	ctx, cancel := within(ctx, c.ctx)
	defer cancel()
	for {
		out, err := c.answerForward(ctx, in)
		if m := c.member.Load(); m != nil && err == nil && !out.Ran {
			out, err = m.forward(ctx, in)
		}
		if err != nil {
			return err
		} else if out.Ran {
			return decodeResponse(out.Response, response)
		}
		if !pause(ctx, electionPoll, nil) {
			return fmt.Errorf("%w: proxy %q cannot reach a majority of the voters, and serves its last topology; "+
				"start the others, or see \"ringproxy recover --help\" if they are lost for good", ErrNoLeader, c.id)
		}
	}
}

// forward sends a call to the leader, if another proxy is known to be that.
func (m *member) forward(ctx context.Context, in call) (out forwarded, err error) {
	leader, name := m.raft.LeaderWithID()
	if leader == "" || name == m.name {
		return out, nil
	}
	// A frozen leader never answers, so give up once another takes its place.
	asking, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		for pause(asking, beatInterval, nil) {
			if now, _ := m.raft.LeaderWithID(); now != leader {
				pause(asking, beatInterval, nil) // one that stepped down still answers
				cancel()
			}
		}
	}()
	err = m.peers.CallAfresh(asking, target(leader), methodForward, in, &out)
	switch {
	case err == nil, errors.Is(err, peer.ErrUnreachable):
		return out, nil
	case errors.As(err, new(peer.RemoteError)):
		return out, err
	case ctx.Err() != nil:
		return out, fmt.Errorf("%w: %w", ErrInterrupted, ctx.Err())
	}
	return out, ErrInterrupted
}
