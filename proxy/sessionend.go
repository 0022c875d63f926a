package proxy

import "ringproxy/proxy/internal/wire"

// endIfDone ends the session of a client whose last request has been carried out, so that
// it is gone for other clients while it reads its last replies.
func (c *client) endIfDone() {
	if c.parsesNoMore() && c.pending == 0 && c.cancelTask == nil {
		c.endSession()
	}
}

// endSession closes the session, once. If a task is running, taskDone does that.
func (c *client) endSession() {
	if c.ended {
		return
	}
	if c.ended = true; c.cancelTask == nil {
		c.session.Close()
		return
	}
	c.cancelTask()
	if session, ok := c.session.(wire.Withdrawer); ok {
		session.Withdraw()
	}
}
