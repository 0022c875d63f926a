package proxy

import "ringproxy/proxy/internal/wire"

// path is the way that a client's requests in flight have taken. Two requests
// for one key on one path share a link, which keeps them in order, so a request
// that needs another path waits until the earlier ones are answered.
type path struct {
	table *workerTable
	mode  wire.ConnMode
	// replicas is set if the requests are reads that replicas may serve.
	replicas bool
	// guarded is set if some are reads that the fill guard may send again. A
	// write must not overtake those.
	guarded bool
}

// start gives a command, which took size bytes of input, its place in the
// client's order, and sends it unless it must wait.
func (c *client) start(command *wire.Command, size int) {
	w := c.worker
	if command.Action != wire.Forward {
		switch keys := len(command.Keys); {
		case command.Action == wire.Answer:
			c.say(command.Frame)
			return
		case keys <= keptKeys:
			size += keys * wordCost
			c.largest = max(c.largest, size)
		case !c.reserveWords(keys):
			return
		}
	}
	r := c.enqueue()
	r.size = size
	c.forwarded += size
	if proceeded, obstacle := c.proceed(r, command); !proceeded {
		r.keep(command, true)
		c.markDirty()
		c.stalled, r.since = r, w.now
		if c.overdue > 0 {
			r.since -= c.home.env.Routes.Pool.WaitLimit()
		} else {
			r.behind = obstacle == nil
		}
	}
}

// proceed sends the last request, or starts its task, if nothing is in the way.
// It returns the obstacle if that is more than the client's earlier requests.
func (c *client) proceed(r *request, command *wire.Command) (proceeded bool, obstacle error) {
	alone := c.first == r
	if command.Action == wire.Run {
		if alone {
			c.run(r, command.Task, command.TaskArgs)
		}
		return alone, nil
	}
	if max(r.size, len(command.Frame)) >= wire.LargeRequest {
		if step := r.vetSize(command); step != sizeAccepted {
			return step == sizeRefused, nil
		}
	}
	v := c.home.table
	if v.pool.cluster != nil {
		return c.proceedInCluster(r, command)
	}
	next := path{v, command.Mode, v.routes.Pool.ReadFromReplicas && !command.Write && !command.Pinned, false}
	if !alone {
		// A read may follow a write to the primary, and need not wait for it.
		next.replicas = next.replicas && c.path.replicas
		next.guarded = c.path.guarded && !command.Write
		if next != c.path {
			return false, nil
		}
	}
	if err := v.obstacle(c.worker.now, command.Keys, command.Write); err != nil {
		return false, err
	}
	shielded, guarded := v.shielded(command)
	r.shielded, next.guarded = shielded, next.guarded || guarded
	c.path = next
	r.send(v, command, next.replicas)
	return true, nil
}

// retryStalled sends the stalled request, or fails it if it has waited too long.
func (c *client) retryStalled() {
	r := c.stalled
	c.stalled = nil
	proceeded, obstacle := c.proceed(r, &r.command)
	switch {
	case proceeded:
	case obstacle == nil:
		c.stalled = r
	case r.behind: // the earlier requests may have outlasted the timeout, waiting for a replica
		c.stalled, r.since, r.behind = r, c.worker.now, false
		c.wait()
	case c.worker.now-r.since >= c.home.env.Routes.Pool.WaitLimit():
		if c.overdue == 0 {
			c.overdue = c.unparsed()
		}
		r.answer(&reply{err: obstacle})
	default:
		c.stalled = r
		c.wait()
	}
}

// say sends the client a frame after the replies to its earlier requests.
func (c *client) say(frame []byte) {
	switch {
	case len(frame) == 0:
	case c.first == nil:
		c.out.Append(&c.worker.buffers, frame)
		c.largest = max(c.largest, len(frame))
		c.markDirty()
	default:
		c.deliver(c.enqueue(), frame, false)
	}
}

func (c *client) enqueue() *request {
	r := c.worker.newRequest(c)
	if c.first == nil {
		c.first = r
	} else {
		c.last.next = r
	}
	c.last = r
	c.pending++
	return r
}

// deliver takes a request's final bytes, and passes on all that are next in
// order. If owned, they came from the worker's buffers and are the client's now.
func (c *client) deliver(r *request, final []byte, owned bool) {
	w := c.worker
	if c.closed {
		w.drop(reply{bytes: final, owned: owned})
		w.recycle(r)
		return
	}
	size := len(final)
	c.home.observe(r, size)
	c.forwarded -= r.size
	c.largest = max(c.largest, size)
	if c.window = min(c.window+1, widestWindow); size*c.window > windowBudget {
		c.window = max(windowBudget/size, 1)
	}
	c.markDirty()
	if r != c.first {
		if !owned && size > 0 {
			final, owned = w.buffers.Copy(final), true
		}
		r.reply.bytes, r.reply.owned, r.answered = final, owned, true
		c.stashed += size
		return
	}
	for {
		if owned {
			c.out.Adopt(&w.buffers, final)
		} else {
			c.out.Append(&w.buffers, final)
		}
		c.first, c.due = r.next, c.due || r.endsBatch
		c.pending--
		w.recycle(r)
		if r = c.first; r == nil {
			c.last, c.path = nil, path{}
			return
		}
		if !r.answered {
			return
		}
		final, owned = r.reply.bytes, r.reply.owned
		c.stashed -= len(final)
	}
}

// abandonRequests lets go of a closed client's requests. Those in flight are
// recycled when their replies come.
func (c *client) abandonRequests() {
	for r := c.first; r != nil; {
		next := r.next
		if r.next = nil; r.answered || r == c.stalled {
			c.worker.drop(r.reply)
			c.worker.recycle(r)
		}
		r = next
	}
	c.first, c.last, c.stalled = nil, nil, nil
}

// overtaken reports whether the client has sent a write since this request.
func (r *request) overtaken() bool {
	for later := r.next; later != nil && later != r.client.stalled; later = later.next {
		if later.command.Write {
			return true
		}
	}
	return false
}
