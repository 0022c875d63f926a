package proxy

import "ringproxy/proxy/internal/wire"

// longestRunBytes is the most input in one run. A larger request has a batch to itself,
// which spares it a copy, and has its size checked if need be.
const longestRunBytes = 32 << 10

// parse starts each request of in, as far as the client may go ahead, and
// returns the bytes used.
func (c *client) parse(in []byte) (used int) {
	c.incomplete = false
	for used < len(in) && c.mayParse() {
		allowed := c.allowance()
		if allowed == 0 {
			break
		}
		n := c.startRun(in[used:], allowed)
		if n == 0 {
			n = c.startCommand(in[used:])
		}
		if n == 0 {
			c.incomplete = c.mayParse() // or else it waits for a prelude, or to log in
			break
		}
		used += n
		c.overdue = max(c.overdue-n, 0)
	}
	c.returnCredit()
	if used > 0 && c.last != nil {
		c.last.endsRead = true
	}
	if c.cancelTask == nil && !c.closed() {
		c.sessionBytes = c.session.Buffered()
	}
	return used
}

func (c *client) mayParse() bool {
	return c.stalled == nil && c.cancelTask == nil && !c.parsesNoMore() && len(c.pushes.waiting) == 0 && !c.heldBack() &&
		c.active() < c.window && c.forwarded < maxForwarded && c.out.Len()+c.stashed < maxUnread+c.aside.replyRoom
}

// startRun sends the plain requests at the start of in, as far as they are admitted,
// and returns the bytes used. A run never stalls: the first request that is not
// admitted is left for startCommand.
func (c *client) startRun(in []byte, most int) (used int) {
	w, t := c.worker, c.home.table
	requests := w.plain[:min(c.window-c.active(), longestRun-c.runShortfall, most)]
	n, mode := c.session.NextPlain(in[:min(len(in), longestRunBytes)], requests)
	if n == 0 {
		return 0
	}
	b := c.home.newBatch(run, c)
	b.mode = mode
	b.keepRun(in, requests[:n])
	admitted, _ := b.admit(t)
	c.runShortfall = 0
	if admitted < n {
		// The rest will be parsed again, so the next run looks less far ahead.
		c.runShortfall = max(longestRun-2*admitted-1, 0)
		clear(b.calls[admitted:])
		b.calls, b.keys = b.calls[:admitted], b.keys[:admitted]
	}
	if admitted == 0 {
		b.recycle()
		return 0
	}
	used = int(requests[admitted-1].End)
	c.latestVerb, c.latestAt = requests[admitted-1].Verb, w.now
	c.enqueue(b, used)
	c.home.counts.Commands += uint64(admitted)
	c.credit.spend(admitted)
	b.dispatch(t, nil)
	return used
}

// startCommand gives the first request of in a batch, and sends that unless it must
// wait. It returns the bytes used, or 0 if the request is incomplete.
func (c *client) startCommand(in []byte) (used int) {
	command := &c.worker.command
	*command = wire.Command{}
	if used = c.session.Next(in, command); used == 0 {
		if command.Action == wire.Run {
			c.startPrelude(command)
		}
		return 0
	}
	if !command.NoRequest {
		c.latestVerb, c.latestAt = command.Verb, c.worker.now
		c.home.counts.Commands++
		c.credit.spend(1)
	}
	c.largest = max(c.largest, used)
	if command.Close {
		c.enter(quitting)
	}
	if command.Action == wire.Answer {
		if c.countAnswer(command, used); !command.Silent {
			c.say(command.Frame)
		}
		return used
	}
	size, wide := max(used, len(command.Frame)), 0
	switch keys := len(command.Keys); {
	case command.Action == wire.Forward:
	case keys <= keptKeys:
		size += keys * wordCost
	case c.reserveWords(keys):
		wide = keys
	default:
		return used
	}
	b := c.home.newBatch(single, c)
	if command.Action == wire.Run {
		b.kind = task
		c.recordTask(command, used)
	}
	b.request.received = used
	b.mode, b.writes, b.keys, b.request.wide = command.Mode, command.Write, command.Keys, wide
	c.enqueue(b, size)
	obstacle := b.proceed(command)
	if obstacle != nil && command.Tentative {
		c.session.(wire.Rerouter).Reroute(command)
		b.kind = task
		c.recordTask(command, used)
		obstacle = b.proceed(command)
	}
	if obstacle != nil {
		b.keep(command, true)
		c.stall(b, obstacle)
	}
	return used
}
