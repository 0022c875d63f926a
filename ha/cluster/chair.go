package cluster

import (
	"context"
	"net"

	"github.com/hashicorp/raft"

	"ringproxy/ha"
)

// HandleStream answers Chair.Dial. serve owns the connection. It must be called before Start.
func (c *Cluster) HandleStream(serve func(net.Conn)) {
	if c.peers != nil {
		c.peers.HandleLeaderStream(serve)
	}
}

// OnChair is OnLead for work that needs a Chair.
func (c *Cluster) OnChair(run func(ctx context.Context, chair ha.Chair)) {
	c.OnLead(func(ctx context.Context, leader ha.Leader) { run(ctx, leader.(ha.Chair)) })
}

func (l *leader) Alone() bool  { return false }
func (l *leader) Term() uint64 { return l.term }

func (l *leader) Confirm(ctx context.Context) error {
	ctx, cancel := within(ctx, l.ctx)
	defer cancel()
	return l.confirm(ctx)
}

func (l *leader) Members() (ids []string) {
	for _, server := range l.m.servers() {
		ids = append(ids, ProxyID(string(server.ID)))
	}
	return ids
}

func (l *leader) Dial(ctx context.Context, id string) (net.Conn, error) {
	var at raft.ServerAddress
	for _, server := range l.m.servers() {
		if ProxyID(string(server.ID)) == id {
			at = server.Address
		}
	}
	if at == "" {
		return nil, ErrUnknownProxy
	}
	return l.m.peers.DialLeaderStream(ctx, target(at))
}

func (a *alone) Alone() bool       { return true }
func (a *alone) Term() uint64      { return 0 }
func (a *alone) Members() []string { return []string{a.id} }

func (a *alone) Confirm(context.Context) error { return a.ctx.Err() }

func (a *alone) Dial(context.Context, string) (net.Conn, error) { return nil, ErrUnknownProxy }
