package peer

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"
)

const (
	acceptBackoff = 50 * time.Millisecond
	writeTimeout  = 30 * time.Second
)

func (n *Node) accept() {
	for {
		socket, err := n.listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			n.refusals.Do(func() { n.log.Warn("cannot accept on the peer address", "error", err) })
			time.Sleep(acceptBackoff)
			continue
		}
		n.beginHandshake(socket)
		n.running.Go(func() { n.serve(socket) })
	}
}

func (n *Node) beginHandshake(socket net.Conn) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if len(n.handshakes) == maxHandshakes {
		_ = n.handshakes[0].Close()
		n.handshakes = slices.Delete(n.handshakes, 0, 1)
	}
	n.handshakes = append(n.handshakes, socket)
}

func (n *Node) endHandshake(socket net.Conn) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.handshakes = slices.DeleteFunc(n.handshakes, func(c net.Conn) bool { return c == socket })
}

func (n *Node) serve(socket net.Conn) {
	c, hello, err := n.admit(socket)
	n.endHandshake(socket)
	switch {
	case errors.Is(err, ErrSecret):
		n.refusals.Do(func() { n.log.Warn("refused a caller on the peer address", "from", socket.RemoteAddr(), "error", err) })
	case err != nil:
		n.log.Debug("dropped a caller on the peer address", "from", socket.RemoteAddr(), "error", err)
	case hello.Leader && n.leaderStream != nil:
		n.leaderStream(c)
	case hello.Raft:
		select {
		case n.streams <- c:
		case <-time.After(handshakeTimeout):
			_ = c.Close()
		case <-n.ctx.Done():
		}
	default:
		n.serveCalls(c, hello.stranger())
	}
}

// serveCalls keeps reading while a handler runs, so as to cancel it when the
// caller hangs up.
func (n *Node) serveCalls(c *conn, stranger bool) {
	ctx, cancel := context.WithCancel(n.ctx)
	defer cancel()
	defer func() { _ = c.Close() }()
	busy := make(chan struct{}, 1)
	for {
		var req request
		if readFrame(c, maxFrameSize, &req) != nil {
			return
		}
		busy <- struct{}{}
		n.running.Go(func() {
			defer func() { <-busy }()
			frame := n.answer(ctx, req, stranger)
			_ = c.SetWriteDeadline(time.Now().Add(writeTimeout))
			if _, err := c.Write(frame); err != nil {
				_ = c.Close()
			}
		})
	}
}

// answer returns the frame that responds to a request.
func (n *Node) answer(ctx context.Context, req request, stranger bool) (frame []byte) {
	body, err := n.run(ctx, req, stranger)
	if err == nil {
		frame, err = encodeFrame(response{Body: body})
	}
	if err != nil {
		frame, _ = encodeFrame(response{Error: new(err.Error())}) // a string always encodes
	}
	return frame
}

func (n *Node) run(ctx context.Context, req request, stranger bool) ([]byte, error) {
	m, known := n.methods[req.Method]
	if !known || stranger && !m.strangers {
		return nil, fmt.Errorf("the proxy called does not answer %.64q; it may run an older release", req.Method)
	}
	result, err := m.handler(ctx, func(v any) error { return json.Unmarshal(req.Body, v) })
	if err != nil {
		return nil, err
	}
	return json.Marshal(result)
}
