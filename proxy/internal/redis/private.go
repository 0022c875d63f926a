package redis

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"ringproxy/internal/acks"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// endpoint is what a connection is made to.
type endpoint struct {
	addr string
	mode wire.ConnMode
}

// private is a connection that is not shared. It is always being read, so
// that a server's closing it is noticed before the next command is risked.
type private struct {
	endpoint
	conn wire.PrivateConn
	// replies is closed when the connection ends.
	replies chan received
	closed  chan struct{}
	close   func()
	// id is the server's CLIENT ID for the connection: nil until asked for, and
	// empty if the server would not say.
	id           []byte
	confirmation acks.Confirmation
}

// received is a reply on a private connection. Whoever takes it calls done as soon
// as the frame is counted or dropped, since other connections may wait for that.
type received struct {
	frame []byte
	done  func()
}

func dial(ctx context.Context, peer wire.Peer, to endpoint) (*private, error) {
	conn, err := peer.Dial(ctx, to.addr, to.mode)
	if err != nil {
		return nil, err
	}
	p := &private{endpoint: to, conn: conn, replies: make(chan received), closed: make(chan struct{})}
	p.close = sync.OnceFunc(func() {
		close(p.closed)
		go func() { _ = conn.Close() }() // under TLS that writes, and a worker may be calling
	})
	go p.read()
	return p, nil
}

func (p *private) read() {
	defer close(p.replies)
	defer p.close()
	for {
		frame, done, err := p.conn.Await(shapePlain)
		if err != nil {
			return
		}
		select {
		case p.replies <- received{frame, done}:
		case <-p.closed:
			done()
			return
		}
	}
}

func (p *private) alive() bool { return !closed(p.closed) }

// closeIfSilent closes the connection once the server has sent nothing for a whole
// period, until stop is called. A reply that is behind many others may take longer.
func (p *private) closeIfSilent(period time.Duration) (stop func()) {
	stopped := make(chan struct{})
	go func() {
		for left := period; left > 0; left = period - p.conn.Silence() {
			select {
			case <-time.After(left):
			case <-stopped:
				return
			}
		}
		p.close()
	}()
	return func() { close(stopped) }
}

// lost is the error for a connection that ended before its reply.
func (p *private) lost() error {
	return fmt.Errorf("node is %w: the connection was lost or timed out", wire.ErrUnavailable)
}

// call sends a frame and returns its n replies together. Unless they all come
// in time, it closes the connection.
func (p *private) call(ctx context.Context, timeout time.Duration, frame []byte, n int) (result wire.Result) {
	if vetter, ok := p.conn.(wire.Vetter); ok {
		if err := vetter.Vet(frame); err != nil {
			return wire.Result{Err: err}
		}
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	defer context.AfterFunc(ctx, p.close)()
	p.send(frame)
	for range n {
		reply, open := <-p.replies
		if !open {
			return wire.Result{Err: p.lost()}
		}
		result.Reply = append(result.Reply, reply.frame...)
		reply.done()
	}
	return result
}

// send reports a failure by ending the replies.
func (p *private) send(frame []byte) {
	if p.conn.Send(frame) != nil {
		p.close()
	}
}

// connect returns the client's private connection to a node. It keeps them
// for the next command, but not those that can be of no further use.
func (s *session) connect(ctx context.Context, routes *router.Routes, node int) (*private, error) {
	for to, p := range s.private {
		inPool := slices.ContainsFunc(routes.Pool.Nodes, func(n router.Node) bool { return n.Addr == to.addr })
		if !p.alive() || !inPool || to.mode != s.mode {
			p.close()
			delete(s.private, to)
		}
	}
	to := endpoint{routes.Pool.Nodes[node].Addr, s.mode}
	if p := s.private[to]; p != nil {
		return p, nil
	}
	p, err := dial(ctx, s.peer, to)
	if err != nil {
		return nil, err
	}
	if s.private == nil {
		s.private = map[endpoint]*private{}
	}
	s.private[to] = p
	return p, nil
}

// sendAside sends each part on a connection of its own, past whatever the
// shared links are waiting for. A busy server refuses SELECT, so it uses
// database 0.
func (s *session) sendAside(ctx context.Context, routes *router.Routes, parts []part) []wire.Result {
	results := make([]wire.Result, len(parts))
	var wg sync.WaitGroup
	for i, part := range parts {
		wg.Go(func() {
			p, err := dial(ctx, s.peer, endpoint{addr: routes.Pool.Nodes[part.node].Addr})
			if results[i].Err = err; err == nil {
				defer p.close()
				results[i] = p.call(ctx, routes.Pool.WaitLimit(), part.frame, 1)
			}
		})
	}
	wg.Wait()
	return results
}
