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

	"ringproxy/proxy/internal/netio"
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
func (c privateConn) Vet(frame []byte) error { return c.server.vetFrame(frame) }

// vetSizes returns an error if a task's requests must not be sent. It blocks if one is large.
func (p *permit) vetSizes(requests []wire.Request) error {
	var d demands
	for _, request := range requests {
		if len(request.Frame) >= wire.LargeRequest {
			d.addFrame(p.servers[p.routes.Pool.Nodes[request.Node].Addr], request.Frame)
		}
	}
	return d.vet()
}

// sizeStep is how far the check of a client's large request has come.
type sizeStep int

const (
	// sizePending: the request must stall. Its client is woken when the servers have answered.
	sizePending sizeStep = iota
	// sizeAccepted: it may be sent under the worker's present table.
	sizeAccepted
	// sizeRefused: it has been answered with an error.
	sizeRefused
)

// sizeCheck is the check of one request under one table. Only the worker touches it.
type sizeCheck struct {
	table   *poolTable
	step    sizeStep
	refusal error
}

// vetSize is vet for a worker, which calls it again until the check is no longer pending.
func (r *request) vetSize(command *wire.Command) sizeStep {
	c := r.client
	if table := c.home.table.poolTable; r.sizeCheck == nil || r.sizeCheck.table != table {
		d := table.demandsOf(command)
		if len(d) == 0 {
			return sizeAccepted
		}
		check := &sizeCheck{table: table, step: sizePending}
		r.sizeCheck = check
		go func() {
			refusal := d.vet()
			c.worker.loop.Post(func() {
				if check.step, check.refusal = sizeAccepted, refusal; refusal != nil {
					check.step = sizeRefused
				}
				c.markDirty()
			})
		}()
	}
	check := r.sizeCheck
	if check.step == sizeRefused {
		r.refuse(command, check.refusal)
	}
	return check.step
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

// mostBehindWait is how many bytes a link writes behind an unanswered question about
// replicas. The question blocks the connection, and Redis holds all that follows it
// against its limit on input, which may be as low as twice this.
const mostBehindWait = 512 << 10

// write writes once what the link has queued, as far as its server has room for it.
// It reports whether the socket took less than it was offered.
func (l *link) write() (n int, congested bool, err error) {
	offered, socket := l.out.Len(), l.socket
	if state := &l.replication; state.asking {
		if room := int(state.askedUpTo + mostBehindWait - l.written); room <= 0 {
			return 0, false, nil
		} else if room < offered {
			offered, socket = room, cappedSocket{socket, room}
		}
	}
	n, err = l.out.Flush(&l.worker.buffers, socket)
	return n, n < offered, err
}

// cappedSocket writes no more than room bytes at a time.
type cappedSocket struct {
	netio.Socket
	room int
}

func (s cappedSocket) Write(pieces [][]byte) (int, error) {
	var capped [][]byte
	for i := 0; i < len(pieces) && s.room > 0; i++ {
		n := min(len(pieces[i]), s.room)
		capped, s.room = append(capped, pieces[i][:n]), s.room-n
	}
	return s.Socket.Write(capped)
}
