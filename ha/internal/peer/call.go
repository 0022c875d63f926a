package peer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"
)

const (
	maxIdlePerTarget = 4
	// maxIdleTime is short of when firewalls start to forget a connection.
	maxIdleTime = 30 * time.Second
)

// ErrUnreachable means that a call was never sent, so it is safe to repeat.
var ErrUnreachable = errors.New("cannot reach the proxy")

// RemoteError is the text of the error that a handler returned.
type RemoteError string

func (e RemoteError) Error() string { return string(e) }

// Call runs a method on the target and decodes its result into out, unless out
// is nil. It never sends a call twice. An error other than ErrUnreachable or a
// RemoteError leaves it unknown whether the method ran.
func (n *Node) Call(ctx context.Context, to Target, method string, in, out any) error {
	return n.call(ctx, n.takeIdle(to), to, method, in, out)
}

// CallAfresh is Call on a new connection, so that a target that died since the
// last call gives ErrUnreachable.
func (n *Node) CallAfresh(ctx context.Context, to Target, method string, in, out any) error {
	return n.call(ctx, nil, to, method, in, out)
}

func (n *Node) call(ctx context.Context, c *conn, to Target, method string, in, out any) (err error) {
	if c == nil {
		if c, err = n.dial(ctx, to, greeting{}); err != nil {
			return fmt.Errorf("%w at %s: %w", ErrUnreachable, to.Addr, err)
		}
	}
	spared := context.AfterFunc(ctx, func() { _ = c.Close() })
	reply, err := exchange(c, method, in)
	if spared() && err == nil {
		n.keepIdle(to, c)
	} else {
		_ = c.Close()
	}
	switch {
	case err != nil:
		n.Forget(to) // whatever broke this connection has likely broken them all
		if ctx.Err() != nil {
			err = ctx.Err()
		}
		return fmt.Errorf("no answer from the proxy at %s: %w", to.Addr, err)
	case reply.Error != nil:
		return RemoteError(*reply.Error)
	case out == nil:
		return nil
	}
	return json.Unmarshal(reply.Body, out)
}

func exchange(c *conn, method string, in any) (reply response, err error) {
	body, err := json.Marshal(in)
	if err != nil {
		return reply, err
	}
	if err := writeFrame(c, request{method, body}); err != nil {
		return reply, err
	}
	err = readFrame(c, maxFrameSize, &reply)
	return reply, err
}

// Forget closes the idle connections to a target.
func (n *Node) Forget(to Target) {
	n.mu.Lock()
	idle := n.idle[to]
	delete(n.idle, to)
	n.mu.Unlock()
	for _, c := range idle {
		_ = c.Close()
	}
}

// takeIdle returns the connection that has been idle longest, so that regular
// calls keep all of them warm, or nil.
func (n *Node) takeIdle(to Target) *conn {
	n.mu.Lock()
	defer n.mu.Unlock()
	for len(n.idle[to]) > 0 {
		c := n.idle[to][0]
		n.idle[to] = n.idle[to][1:]
		if _, open := n.open[c]; open && time.Since(c.idleSince) < maxIdleTime {
			return c
		}
		_ = c.socket.Close()
		delete(n.open, c)
	}
	return nil
}

func (n *Node) keepIdle(to Target, c *conn) {
	n.mu.Lock()
	room := len(n.idle[to]) < maxIdlePerTarget
	if room {
		c.idleSince = time.Now()
		n.idle[to] = append(n.idle[to], c)
	}
	n.mu.Unlock()
	if !room {
		_ = c.Close()
	}
}
