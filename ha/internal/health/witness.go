package health

import (
	"context"
	"sync/atomic"
	"time"

	"ringproxy/internal/backend"
)

// witness tells a Redis that runs one slow command after another from one that is
// frozen. Between two commands, Redis serves the requests that are waiting, but a
// probe gives up too soon to be among them. So the connection of the first probe that
// times out is kept, and always has a request waiting until the witness is dismissed.
type witness struct {
	heard atomic.Pointer[time.Time]
	// stop is nil unless the witness has a connection.
	stop context.CancelFunc
}

// question is what a probe asks over an inspector's connection.
type question func(context.Context, *inspector) (Info, error)

// ask puts a question. If ctx ends first, the witness takes the connection from in.
func (w *witness) ask(ctx context.Context, in *inspector, q question) (Info, error) {
	if w.stop != nil {
		return q(ctx, in)
	}
	type answer struct {
		info Info
		err  error
	}
	lasting, stop := context.WithCancel(context.WithoutCancel(ctx))
	lent, answers := *in, make(chan answer)
	go func() {
		info, err := q(lasting, &lent)
		select {
		case answers <- answer{info, err}:
		case <-ctx.Done():
			w.listen(lasting, lent.conn, err)
		}
	}()
	select {
	case a := <-answers:
		stop()
		*in = lent
		return a.info, a.err
	case <-ctx.Done():
		*in, w.stop = inspector{}, stop
		return Info{}, ctx.Err()
	}
}

// listen notes each answer of the server, starting from the outcome of the late question.
func (w *witness) listen(ctx context.Context, conn *backend.Conn, err error) {
	defer conn.Close()
	for ; err == nil || backend.Refused(err); _, err = conn.Do(ctx, "PING") {
		w.heard.Store(new(time.Now()))
		time.Sleep(recheck)
	}
}

// lastHeard returns when the server last answered the witness, or the zero time.
func (w *witness) lastHeard() time.Time {
	if heard := w.heard.Load(); heard != nil {
		return *heard
	}
	return time.Time{}
}

// dismiss closes the witness's connection, if it has one.
func (w *witness) dismiss() {
	if w.stop != nil {
		w.stop()
		w.stop = nil
	}
}
