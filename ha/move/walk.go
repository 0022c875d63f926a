package move

import (
	"context"
	"errors"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"ringproxy/internal/keyspace"
)

const (
	// stride is how long a walk goes on before the notes are collected.
	stride = 200 * time.Millisecond
	// mostWalkers is how many servers are worked on at once.
	mostWalkers = 8
)

// visitor is given each batch of a walk. It is called for several servers at once.
type visitor func(server keyspace.Server, batch keyspace.Batch) error

// walk is one pass over the keys of some servers, made a stride at a time.
type walk struct {
	fleet    *fleet
	visit    visitor
	reserved bool // list the reserved keys alone
	counted  bool
	legs     []*leg // those not finished
}

// leg is one server's part of a walk.
type leg struct {
	server    keyspace.Server
	databases []int
	listing   keyspace.Listing
	done      bool
}

func (f *fleet) walk(addrs []string, visit visitor) *walk {
	w := &walk{fleet: f, visit: visit}
	for _, addr := range addrs {
		w.legs = append(w.legs, &leg{server: f.servers[addr]})
	}
	return w
}

func (f *fleet) walkReserved(addrs []string, visit visitor) *walk {
	w := f.walk(addrs, visit)
	w.reserved, w.counted = true, true
	return w
}

// finish makes all the strides that are left.
func (w *walk) finish() (err error) {
	for done := false; !done && err == nil; {
		done, err = w.advance()
	}
	return err
}

// advance makes one stride.
func (w *walk) advance() (done bool, err error) {
	if err := w.count(); err != nil {
		return false, err
	}
	var group errgroup.Group
	deadline := time.Now().Add(stride)
	for _, l := range w.legs[:min(len(w.legs), mostWalkers)] {
		group.Go(func() error { return w.follow(l, deadline) })
	}
	err = group.Wait()
	w.legs = slices.DeleteFunc(w.legs, func(l *leg) bool { return l.done })
	return len(w.legs) == 0, err
}

func (w *walk) count() (err error) {
	if w.counted {
		return nil
	}
	var total, keys int64
	for _, l := range w.legs {
		if l.databases, keys, err = w.fleet.census(l.server); err != nil {
			return err
		}
		total += keys
	}
	w.counted = true
	w.fleet.progress.expect(total)
	return nil
}

func (w *walk) list(l *leg) keyspace.Listing {
	switch {
	case !w.reserved:
		return l.server.List(l.databases)
	case l.databases != nil:
		return l.server.(*keyspace.Redis).ListReservedIn(l.databases)
	}
	return l.server.ListReserved()
}

func (w *walk) follow(l *leg, deadline time.Time) error {
	if l.listing == nil {
		l.listing = w.list(l)
		context.AfterFunc(w.fleet.ctx, l.listing.Close)
	}
	for time.Now().Before(deadline) {
		batch, err := l.listing.Next()
		if l.done = errors.Is(err, io.EOF); l.done {
			l.listing.Close()
			return nil
		}
		if err == nil {
			err = w.visit(l.server, batch)
		}
		if err != nil {
			return err
		}
		w.fleet.progress.list(len(batch.Keys))
	}
	return nil
}
