package proxy

import (
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"ringproxy/proxy/internal/netio"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

const (
	// readSize is the most that one read takes from a socket.
	readSize = 256 << 10
	// How often a worker looks for timeouts, with and without work under way.
	busySweep = 10 * time.Millisecond
	idleSweep = 250 * time.Millisecond
)

// worker is one goroutine's share of the proxy. Other goroutines reach it only
// through loop.Post.
type worker struct {
	proxy  *Proxy
	loop   *netio.Loop
	now    instant // read once a turn
	limits router.Limits

	pools   map[*pool]*workerPool
	clients map[*client]struct{}
	links   map[linkKey]*link
	// waiting are the clients that only time, a table or a lease can move on.
	waiting map[*client]struct{}
	// strangers are the clients that had yet to log in at strangersSeen, and since when.
	strangers     map[*client]instant
	strangersSeen instant

	// The links and clients that the end of this turn must attend to.
	dirtyLinks   []*link
	dirtyClients []*client
	spareClients []*client

	memory
	// Scratch space:
	input    []byte // what was last read
	text     []byte // a short frame or reply that is being put together
	plain    [longestRun]wire.Plain
	command  wire.Command
	nodes    []int32
	grouping *grouping
	merge    wire.Merge
	tailings []tailing
	// lent is the buffer of the reply that is passing through the wrappers, if it has one.
	lent []byte

	runners taskRunners
	// wokeTask says that this turn has started a task, or given one its replies.
	wokeTask bool
	unused   *batch
	taps     []*tap
	tails    []*tailFeed

	// serving is false only between turns, and only if no client's batch is in flight.
	serving  atomic.Bool
	inFlight int

	pace      pace
	swept     instant
	active    bool // something has happened, or was waiting, since the last sweep
	finishing bool
	stopped   chan struct{} // closed when the worker has ended
	complaint rate.Sometimes
}

func newWorker(p *Proxy, loop *netio.Loop) *worker {
	return &worker{
		proxy: p, loop: loop, input: make([]byte, readSize),
		pools: make(map[*pool]*workerPool), clients: make(map[*client]struct{}),
		links: make(map[linkKey]*link), waiting: make(map[*client]struct{}), strangers: make(map[*client]instant),
		runners: make(taskRunners), stopped: make(chan struct{}), complaint: rate.Sometimes{Interval: complaintInterval},
	}
}

func (w *worker) run() {
	var began instant // the last turn
	for !w.finishing || len(w.clients) > 0 {
		if w.wokeTask {
			// A busy worker keeps its processor, so the task would have to wait for another thread.
			w.wokeTask = false
			runtime.Gosched()
		}
		if w.pace.turn > 0 && !w.pace.behind && len(w.dirtyClients) == 0 {
			w.loop.Rest(began + w.pace.turn - clock())
		}
		w.pace.behind = false
		w.pace.events += w.loop.Wait(w.longestWait())
		if w.inFlight == 0 {
			w.serving.Store(true)
		}
		w.now = clock()
		began = w.now
		// A sweep comes after the sockets are read, since they may hold replies.
		due := w.now >= w.nextSweep()
		w.loop.Dispatch()
		if due {
			w.sweep()
		}
		w.flush()
		if w.inFlight == 0 {
			w.serving.Store(false)
		}
	}
	w.loop.Close()
	for _, l := range w.links {
		l.fail(errStopping)
	}
	close(w.stopped)
}

func (w *worker) longestWait() time.Duration {
	if len(w.dirtyClients) > 0 {
		return 0
	}
	return w.nextSweep() - w.now
}

func (w *worker) nextSweep() instant {
	if w.active {
		return w.swept + busySweep
	}
	return w.swept + idleSweep
}

// flush ends a turn. Links go first, so that the servers work meanwhile.
func (w *worker) flush() {
	w.flushLinks()
	clients := w.dirtyClients
	w.dirtyClients = w.spareClients[:0]
	for i, c := range clients {
		clients[i] = nil
		c.settle()
	}
	w.spareClients = clients
	w.flushLinks()
}

func (w *worker) flushLinks() {
	for i := 0; i < len(w.dirtyLinks); i++ {
		l := w.dirtyLinks[i]
		w.dirtyLinks[i] = nil
		l.flush()
		w.active = w.active || l.exchanges.len() > 0
	}
	w.dirtyLinks = w.dirtyLinks[:0]
}

// sweep does all that depends on the passing of time.
func (w *worker) sweep() {
	if !w.proxy.options.LowLatency {
		w.pace.adjust(w.now - w.swept)
	}
	late := w.now-w.swept > 2*busySweep
	w.swept, w.active = w.now, len(w.waiting) > 0
	for _, l := range w.links {
		l.check(late)
	}
	for _, s := range w.pools {
		s.sweep()
	}
	w.reconsider()
	w.closeStrangers()
	w.limitMemory()
}

// reconsider moves on whatever was waiting for a table, a lease or a timeout.
func (w *worker) reconsider() {
	for c := range w.waiting {
		delete(w.waiting, c)
		c.waiting, c.due = false, c.out.Len()+c.stashed > 0
		c.markDirty()
	}
}

// apply starts serving each poolTable, and drops every other pool's clients.
func (w *worker) apply(tables []*poolTable, limits router.Limits) {
	w.limits = limits
	before := w.pools
	w.pools = make(map[*pool]*workerPool, len(tables))
	for _, table := range tables {
		h := before[table.pool]
		if h == nil {
			h = newWorkerPool(w, table)
		} else {
			h.advance(table)
		}
		w.pools[table.pool] = h
		delete(before, table.pool)
	}
	if len(before) > 0 {
		for c := range w.clients {
			if before[c.home.pool] != nil {
				c.close()
			}
		}
	}
	w.sweep()
}

func (w *worker) welcome(in netio.Incoming, to *entrance) {
	s := w.pools[to.pool]
	if s == nil || w.finishing {
		w.turnAway(in)
		return
	}
	c := newClient(s, in.Addr)
	c.peer.internal = to.internal
	if c.localAddr, c.descriptor = in.Local(); to.tls != nil {
		c.descriptor = -1
	}
	var err error
	if c.socket, err = w.adopt(in, to.tls, c); err != nil {
		w.proxy.admission.leave()
		w.complain("cannot serve a new client", "error", err)
		return
	}
	c.session = s.codec.NewSession(&c.peer)
	w.clients[c] = struct{}{}
	s.clients++
	s.counts.Connections++
	c.expectLogin()
}

// invite is welcome for any goroutine.
func (w *worker) invite(in netio.Incoming, to *entrance) {
	if !w.loop.Post(func() { w.welcome(in, to) }) {
		w.turnAway(in)
	}
}

func (w *worker) turnAway(in netio.Incoming) {
	in.Refuse(nil)
	w.proxy.admission.leave()
}

// finish lets the worker end once it has answered what has arrived.
func (w *worker) finish() {
	w.finishing = true
	for c := range w.clients {
		c.finish()
	}
}

// call runs f on the worker and waits for it. It reports false, without
// running f, if the worker has ended.
func (w *worker) call(f func()) bool {
	done := make(chan struct{})
	if !w.loop.Post(func() { f(); close(done) }) {
		return false
	}
	<-done
	return true
}

func (w *worker) complain(message string, args ...any) {
	w.complaint.Do(func() { w.proxy.log.Warn(message, args...) })
}
