package proxy

import "ringproxy/proxy/internal/wire"

// parse starts each request of in, as far as the client may go ahead, and
// returns the bytes used.
func (c *client) parse(in []byte) (used int) {
	command := &c.worker.command
	c.incomplete = false
	for used < len(in) && c.mayParse() {
		*command = wire.Command{}
		n := c.session.Next(in[used:], command)
		if n == 0 {
			c.incomplete = true
			break
		}
		used += n
		c.home.counts.Commands++
		c.largest = max(c.largest, n)
		c.quitting = command.Close
		c.start(command, n)
		c.overdue = max(c.overdue-n, 0)
	}
	if used > 0 && c.last != nil {
		c.last.endsBatch = true
	}
	if c.cancelTask == nil && !c.closed {
		c.sessionBytes = c.session.Buffered()
	}
	return used
}

func (c *client) mayParse() bool {
	return c.stalled == nil && c.cancelTask == nil && !c.quitting && len(c.pushes.waiting) == 0 &&
		c.pending < c.window && c.forwarded < maxForwarded && c.out.Len()+c.stashed < maxUnread
}
