package peer

import (
	"context"
	"net"
)

// DialStream opens a connection that the target's AcceptStream returns. What
// is sent on it is up to Raft.
func (n *Node) DialStream(ctx context.Context, to Target) (net.Conn, error) {
	return n.dialStream(ctx, to, greeting{Raft: true})
}

// DialLeaderStream opens a connection for the target's HandleLeaderStream.
func (n *Node) DialLeaderStream(ctx context.Context, to Target) (net.Conn, error) {
	return n.dialStream(ctx, to, greeting{Leader: true})
}

// HandleLeaderStream must be called before Serve. serve owns the connection.
func (n *Node) HandleLeaderStream(serve func(net.Conn)) { n.leaderStream = serve }

func (n *Node) dialStream(ctx context.Context, to Target, hello greeting) (net.Conn, error) {
	c, err := n.dial(ctx, to, hello)
	if err != nil {
		return nil, err
	}
	return c, nil
}

// AcceptStream waits for a member of the cluster to call DialStream.
func (n *Node) AcceptStream(ctx context.Context) (net.Conn, error) {
	select {
	case c := <-n.streams:
		return c, nil
	case <-ctx.Done():
		return nil, net.ErrClosed
	}
}
