package proxy

import "ringproxy/proxy/internal/wire"

// showAhead follows a read, and shows the session any input that must wait for its task.
func (c *client) showAhead() {
	if c.cancelTask == nil || c.in == nil {
		return
	}
	if session, ok := c.session.(wire.Foreseer); ok {
		session.Foresee(c.in[c.parsed:])
	}
}
