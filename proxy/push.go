package proxy

import (
	"sync"
	"sync/atomic"
)

// parcel is a stretch of pushed frames: bytes of the client's own, and then
// perhaps shared ones.
type parcel struct {
	own    []byte
	shared *sharedBytes
}

// parcelCost is about what a parcel takes beside its bytes.
const parcelCost = 64

// pushes are a client's frames that answer no request, on their way to its output.
type pushes struct {
	// mu guards the mail, which the worker has yet to take.
	mu      sync.Mutex
	mail    []parcel
	largest int // the largest frame in the mail

	// waiting are parcels that the worker has taken, and that stay behind the
	// requests in flight. The client's input is not parsed meanwhile.
	waiting                   []parcel
	waitingOwn, waitingShared int

	// held counts the bytes of the client's calls of Hold.
	held atomic.Int64
}

func (p *peer) Push(parts ...[]byte) {
	c := p.client
	store, box := &c.worker.proxy.shared, &c.pushes
	size, shared := 0, make([]*sharedBytes, 0, 4)
	for _, part := range parts {
		size += len(part)
		shared = append(shared, store.share(part))
	}
	store.mailed.Add(int64(size))

	box.mu.Lock()
	defer box.mu.Unlock()
	if len(box.mail) == 0 {
		box.mail = append(box.mail, parcel{})
		c.worker.loop.Post(c.takeMail)
	}
	box.largest = max(box.largest, size)
	for i, part := range parts {
		if box.mail[len(box.mail)-1].shared != nil {
			box.mail = append(box.mail, parcel{})
		}
		last := &box.mail[len(box.mail)-1]
		if last.shared = shared[i]; last.shared == nil {
			last.own = append(last.own, part...)
		}
	}
}

func (p *peer) Hold(reply []byte) (kept []byte, release func()) {
	proxy, held := p.client.worker.proxy, &p.client.pushes.held
	shared := proxy.shared.share(reply)
	if shared == nil {
		return reply, func() {}
	}
	size := int64(shared.len())
	held.Add(size)
	proxy.makeRoom()
	return shared.Bytes(), func() {
		held.Add(-size)
		shared.Return()
	}
}

// takeMail puts what has been pushed behind the replies to the requests in flight.
func (c *client) takeMail() {
	box := &c.pushes
	box.mu.Lock()
	mail, largest := box.mail, box.largest
	box.mail, box.largest = nil, 0
	box.mu.Unlock()

	size := 0
	for _, p := range mail {
		size += len(p.own) + p.shared.len()
	}
	c.worker.proxy.shared.mailed.Add(int64(-size))
	c.countUsage(0, 0, size)
	largest = max(largest, c.largest) // say would take all the frames for one
	switch {
	case c.closed(), c.parsesNoMore() && c.cancelTask == nil: // a task may push its reply
		returnShared(mail)
		return
	case len(box.waiting) == 0 && mail[0].shared == nil && c.pending < c.window:
		c.say(mail[0].own) // which behind a request takes a place in the window
	default:
		box.waiting = append(box.waiting, mail...)
		for _, p := range mail {
			box.waitingOwn += cap(p.own) + parcelCost
			box.waitingShared += p.shared.len()
		}
		c.passPushes()
	}
	c.largest = largest
	c.markDirty()
	c.countInput()
}

// passPushes moves the waiting parcels to the output, once no request is in flight.
func (c *client) passPushes() {
	box := &c.pushes
	if len(box.waiting) == 0 || c.first != nil {
		return
	}
	for _, p := range box.waiting {
		c.out.Append(&c.worker.buffers, p.own)
		if p.shared != nil {
			c.out.Borrow(&c.worker.buffers, p.shared)
		}
	}
	box.waiting, box.waitingOwn, box.waitingShared = nil, 0, 0
	c.markDirty()
}

// dropPushes lets go of a closed client's waiting parcels.
func (c *client) dropPushes() {
	box := &c.pushes
	returnShared(box.waiting)
	box.waiting, box.waitingOwn, box.waitingShared = nil, 0, 0
}

func returnShared(parcels []parcel) {
	for _, p := range parcels {
		if p.shared != nil {
			p.shared.Return()
		}
	}
}

// ownOutput returns the bytes that wait for this client alone.
func (c *client) ownOutput() int { return c.out.Own() + c.pushes.waitingOwn }

// sharedOutput returns the shared bytes that wait for the client. They count in
// full against its client_buffer, and once for all clients against total_buffer.
func (c *client) sharedOutput() int { return c.out.Borrowed() + c.pushes.waitingShared }
