package proxy

import "ringproxy/proxy/internal/wire"

// startPrelude starts a task that a session needs before it can describe the client's next
// request. That stays in the input, and is parsed again when the task has ended.
func (c *client) startPrelude(command *wire.Command) {
	b := c.home.newBatch(single, c)
	b.kind, c.task = task, &taskRecord{prelude: true}
	c.enqueue(b, 0)
	if obstacle := b.proceed(command); obstacle != nil {
		b.keep(command, true)
		c.stall(b, obstacle)
	}
}
