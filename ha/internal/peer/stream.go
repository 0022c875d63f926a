package peer

import (
	"context"
	"net"
)

// DialStream opens a connection that the target's AcceptStream returns. What
// is sent on it is up to Raft.
func (n *Node) DialStream(ctx context.Context, to Target) (net.Conn, error) {
	c, err := n.dial(ctx, to, true)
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
