package redis

import (
	"context"

	"ringproxy/proxy/internal/wire"
)

// quit is QUIT. The worker closes the session before the client has the reply.
func (s *session) quit(c *wire.Command) {
	if c.Close = true; !s.subscriber.active() {
		c.Frame = okReply
		return
	}
	run(c, func(ctx context.Context) []byte {
		s.subscriber.depart(ctx)
		return ok()
	})
}

// Withdraw is for wire.Withdrawer.
func (s *session) Withdraw() {
	s.state.clients.remove(s)
	_, sub := s.listener()
	sub.hangUp()
}
