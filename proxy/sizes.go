package proxy

// A server may close a connection over a request that is too large, and on a shared
// link that would fail everyone. So before a large request is sent, its servers are
// asked for their limits on a side connection. They are asked after the request has
// arrived, since a limit can be changed at any time. Only its own client waits for that.

import (
	"errors"
	"sync"
	"time"

	"golang.org/x/time/rate"

	"ringproxy/proxy/internal/wire"
)

const (
	// sideConnLinger is how long a side connection is kept after its last use.
	sideConnLinger = 10 * time.Second
	// A server that does not tell its limits is sent a trial as large as the request.
	// Past trialRate bytes a second, or trialBurst at once, the outcome of a trial
	// within the last trialLife stands in for that.
	trialRate, trialBurst = 8 << 20, 64 << 20
	trialLife             = time.Second
)

// sizes is what is known of one server's limits. The zero value knows nothing.
type sizes struct {
	mu    sync.Mutex
	gauge wire.Gauge
	// conn is the side connection, or nil. idle closes it.
	conn *conn
	idle *time.Timer
	// told is when the question was put to which the server last told its limits,
	// and tried is when the last trial began.
	told, tried instant
	trials      *rate.Limiter
}

// vet returns an error if a request of that size must not be sent to the server. It
// blocks. If the server cannot be asked, it goes by what was last known.
func (s *server) vet(size wire.Size) error {
	arrived, z := clock(), &s.sizes
	if err := s.admit(s.ctx); err != nil {
		return err
	}
	z.mu.Lock()
	defer z.mu.Unlock()
	if z.gauge == nil {
		z.gauge, z.trials = s.pool.protocol.(wire.Sizer).NewGauge(), rate.NewLimiter(trialRate, trialBurst)
		z.idle = time.AfterFunc(sideConnLinger, func() {
			z.mu.Lock()
			defer z.mu.Unlock()
			z.hangUp()
		})
	}
	z.idle.Reset(sideConnLinger)

	var err error
	switch reused := z.conn != nil; {
	case z.told > arrived:
	case clock()-arrived >= s.config.Load().WaitLimit():
		err = errTimeout // those ahead have already waited that long
	default:
		if err = s.inquire(size); reused && err != nil && !errors.Is(err, wire.ErrOverLimit) && !timedOut(err) {
			err = s.inquire(size) // the server may only have closed an idle connection
		}
	}
	known, refusal := z.gauge.Judge(size)
	if !known && timedOut(err) {
		return &outage{s.addr, errTimeout}
	}
	return refusal
}

// inquire brings the gauge up to date for a size. It needs sizes.mu.
func (s *server) inquire(size wire.Size) (err error) {
	z, config, began, fresh := &s.sizes, s.config.Load(), clock(), s.sizes.conn == nil
	if fresh {
		if z.conn, err = s.dial(s.ctx, defaultMode(config)); err != nil {
			return err
		}
	}
	side := pacedConn{z.conn, config.WaitLimit()}
	told, err := z.gauge.Learn(side, fresh)
	if told {
		z.told = began
	} else if err == nil && z.dueForTrial(size) {
		z.tried, err = began, z.gauge.Try(side, size)
	}
	if err != nil {
		z.hangUp()
	}
	return err
}

func (z *sizes) dueForTrial(size wire.Size) bool {
	known, _ := z.gauge.Judge(size)
	affordable := z.trials.AllowN(time.Now(), size.Argument+size.Queue)
	return affordable || !known || clock()-z.tried >= trialLife
}

func (z *sizes) hangUp() {
	if z.conn != nil {
		_ = z.conn.Close()
		z.conn = nil
	}
}

// pacedConn gives each step of a conversation a limit of its own.
type pacedConn struct {
	*conn
	limit time.Duration
}

func (c pacedConn) Send(frame []byte) error {
	_ = c.SetDeadline(time.Now().Add(c.limit))
	return c.conn.Send(frame)
}

// demands has the most that a request asks of each server that might refuse it.
type demands map[*server]wire.Size

func (d *demands) add(s *server, size wire.Size) {
	if size == (wire.Size{}) {
		return
	} else if *d == nil {
		*d = demands{}
	}
	(*d)[s] = (*d)[s].Max(size)
}

// addFrame costs nothing unless the frame is large.
func (d *demands) addFrame(s *server, frame []byte) {
	if len(frame) < wire.LargeRequest {
		return
	}
	if sizer, ok := s.pool.protocol.(wire.Sizer); ok {
		d.add(s, sizer.Measure(frame))
	}
}

// vet asks all the servers at once. If one refuses, no part of the request may be sent.
func (d demands) vet() (refusal error) {
	if len(d) == 0 {
		return nil
	}
	outcomes := make(chan error, len(d))
	for s, size := range d {
		go func() { outcomes <- s.vet(size) }()
	}
	for range d {
		if err := <-outcomes; err != nil && !errors.Is(refusal, wire.ErrOverLimit) {
			refusal = err
		}
	}
	return refusal
}

// vetFrame returns an error if a frame must not be sent to the server. It blocks if
// the frame is large.
func (s *server) vetFrame(frame []byte) error {
	var d demands
	d.addFrame(s, frame)
	return d.vet()
}

// Vet is for wire.Vetter.
func (c *privateConn) Vet(frame []byte) error { return c.server.vetFrame(frame) }

// vetSizes returns an error if a task's requests must not be sent. It blocks if one is large.
func (p *permit) vetSizes(requests []wire.Request) error {
	var d demands
	for _, request := range requests {
		if len(request.Frame) >= wire.LargeRequest {
			d.addFrame(p.table.servers[p.table.routes.Pool.Nodes[request.Node].Addr], request.Frame)
		}
	}
	return d.vet()
}

// Vet is for route.Host.
func (h *workerPool) Vet(addr string, frame []byte, then func(refusal error)) {
	var d demands
	if s := h.pool.current.Load().servers[addr]; s != nil {
		d.addFrame(s, frame)
	}
	if len(d) == 0 {
		then(nil)
	} else {
		d.vetFor(h.worker, then)
	}
}

// vetFor is vet for a worker, on which it calls then later.
func (d demands) vetFor(w *worker, then func(refusal error)) {
	go func() {
		refusal := d.vet()
		w.loop.Post(func() { then(refusal) })
	}()
}

// sizeCheck is the check of one large request under one table.
type sizeCheck struct {
	table *poolTable
	// obstacle is errBehind until the servers have answered, and then any refusal.
	obstacle error
}

// vetSize is admission's check of a large request. It returns errBehind while the
// servers are being asked, and any other error is final.
func (b *batch) vetSize(command *wire.Command) error {
	if c, table := b.client, b.home.table.poolTable; b.request.sizeCheck == nil || b.request.sizeCheck.table != table {
		d := table.demandsOf(command)
		if len(d) == 0 {
			return nil
		}
		check := &sizeCheck{table, errBehind}
		b.request.sizeCheck = check
		d.vetFor(c.worker, func(refusal error) {
			check.obstacle = refusal
			c.markDirty()
		})
	}
	return b.request.sizeCheck.obstacle
}

func (t *poolTable) demandsOf(command *wire.Command) (d demands) {
	sizer, ok := t.pool.protocol.(wire.Sizer)
	if !ok || t.pool.cluster != nil && !t.routes.Stable() {
		return nil // nothing is sent until a later table has the Redis Cluster's nodes
	}
	owner := func(key int) *server { return t.servers[t.routes.Pool.Nodes[t.routes.Owner(command.Keys[key])].Addr] }
	if command.Action != wire.Split {
		d.addFrame(owner(0), command.Frame)
		return d
	}
	for key := range command.Keys {
		if size := sizer.MeasureKey(command, key); size != (wire.Size{}) {
			d.add(owner(key), size)
		}
	}
	return d
}
