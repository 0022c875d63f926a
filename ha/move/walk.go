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
	keys      int64 // about how many those have
	listing   keyspace.Listing
	// ahead has the batches that were listed for a sample, and aheadKeys their number of keys.
	ahead     []keyspace.Batch
	aheadKeys int
	// listed means that the listing is at its end, and done that all of it was visited.
	sampled, listed, done bool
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
	var total int64
	for _, l := range w.legs {
		if l.databases, l.keys, err = w.fleet.census(l.server); err != nil {
			return err
		}
		total += l.keys
	}
	w.counted = true
	w.fleet.progress.expect(total)
	return nil
}

// next returns a leg's next batch, which is empty once the leg is listed.
func (w *walk) next(l *leg) (keyspace.Batch, error) {
	if l.listing == nil {
		if w.reserved {
			l.listing = l.server.ListReserved()
		} else {
			l.listing = l.server.List(l.databases)
		}
		context.AfterFunc(w.fleet.ctx, l.listing.Close)
	}
	batch, err := l.listing.Next()
	if l.listed = errors.Is(err, io.EOF); l.listed {
		l.listing.Close()
		return keyspace.Batch{}, nil
	}
	return batch, err
}

func (w *walk) follow(l *leg, deadline time.Time) (err error) {
	for time.Now().Before(deadline) {
		var batch keyspace.Batch
		if len(l.ahead) > 0 {
			batch, l.ahead = l.ahead[0], l.ahead[1:]
		} else if l.done = l.listed; l.done {
			return nil
		} else if batch, err = w.next(l); err != nil {
			return err
		}
		if len(batch.Keys)+len(batch.Reserved) == 0 {
			continue
		}
		if err := w.visit(l.server, batch); err != nil {
			return err
		}
		w.fleet.progress.list(len(batch.Keys))
	}
	return nil
}

// lookAhead makes one stride of showing the first keys of each server, with how
// many keys each stands for. The walk still visits them later.
func (w *walk) lookAhead(keys int, show func(keyspace.Server, keyspace.Batch, float64) error) (done bool, err error) {
	if err := w.count(); err != nil {
		return false, err
	}
	var group errgroup.Group
	deadline := time.Now().Add(stride)
	waiting := slices.DeleteFunc(slices.Clone(w.legs), func(l *leg) bool { return l.sampled })
	for _, l := range waiting[:min(len(waiting), mostWalkers)] {
		group.Go(func() error {
			for l.aheadKeys < keys && !l.listed {
				batch, err := w.next(l)
				if l.ahead, l.aheadKeys = append(l.ahead, batch), l.aheadKeys+len(batch.Keys); err != nil || time.Now().After(deadline) {
					return err
				}
			}
			times := 1.0
			if l.sampled = true; !l.listed {
				times = max(float64(l.keys)/float64(l.aheadKeys), 1)
			}
			for _, batch := range l.ahead {
				if err := show(l.server, batch, times); err != nil {
					return err
				}
			}
			return nil
		})
	}
	err = group.Wait()
	return !slices.ContainsFunc(waiting, func(l *leg) bool { return !l.sampled }), err
}
