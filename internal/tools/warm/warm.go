// Package warm fills a pool with values from a file, another cache or a web
// service. It keeps to a rate, tries again what may pass, and leaves a value
// that is already there, so running it twice does no harm.
package warm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/time/rate"

	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

const (
	// batchItems and batchBytes bound one request to the pool.
	batchItems = 500
	batchBytes = 2 << 20
	// batchAge is how long an entry waits for others, if they keep coming.
	batchAge = time.Second
	// longestKey is far above real use, and keeps a batch within the API's limit.
	longestKey = 8 << 10
	// hopeless is how many keys in a row the pool or the origin may fail on.
	hopeless = 100
)

// Entry is an item on its way to the pool, or why there is none.
type Entry struct {
	router.Item
	// Since is when the item's TTL began to run, or zero if that is on arrival.
	Since time.Time
	// Line is where a file has it.
	Line int
	// Failure says why it cannot be stored.
	Failure string
}

// Source passes each entry to emit, and returns emit's error if there is one.
type Source func(ctx context.Context, emit func(Entry) error) error

// Pool is where the values go. api.Client is one.
type Pool interface {
	Has(context.Context, api.Has) ([]bool, error)
	Put(context.Context, api.Put) ([]router.PutOutcome, error)
}

// Job is one warm-up.
type Job struct {
	Pool  Pool
	Scope api.Scope
	// Origin, if set, supplies the value for each key of the source.
	Origin    *Origin
	Overwrite bool
	// TTL is for the entries that have none.
	TTL time.Duration
	// Rate is the most keys a second: asked of the Origin, or else stored.
	Rate int
	// Retries is how often a failure that may pass is tried again.
	Retries int
	// Progress hears of the summary after each batch.
	Progress func(Summary)
}

// run is a Job under way.
type run struct {
	Job
	Summary
	limiter   *rate.Limiter
	exhausted int // keys in a row that the pool or the origin failed on
}

// Run returns what became of the entries. An error means that it stopped early.
func (j Job) Run(ctx context.Context, source Source) (Summary, error) {
	most, burst := min(j.Rate/10+1, batchItems), 1
	if j.Origin == nil {
		burst = most
	} else {
		most = min(max(most, j.Origin.Concurrency), 4*j.Origin.Concurrency)
	}
	r := &run{Job: j, limiter: rate.NewLimiter(rate.Limit(j.Rate), burst)}
	var batch []Entry
	var size int
	var begun time.Time
	flush := func() error {
		err := r.load(ctx, batch)
		batch, size = nil, 0
		r.Progress(r.Summary)
		if err == nil && r.exhausted >= hopeless {
			err = fmt.Errorf("gave up after %d keys in a row failed", r.exhausted)
		}
		return err
	}
	err := source(ctx, func(e Entry) error {
		if len(batch) == 0 {
			begun = time.Now()
		}
		switch {
		case e.Failure != "":
			r.fail(e, e.Failure)
		case len(e.Key) > longestKey:
			r.fail(e, fmt.Sprintf("the key is over %d KiB", longestKey>>10))
		case e.Withheld || len(e.Value) > api.MaxValue:
			r.fail(e, tooLarge)
		default:
			batch, size = append(batch, e), size+len(e.Key)+len(e.Value)
		}
		if len(batch) < most && size < batchBytes && time.Since(begun) < batchAge {
			return ctx.Err()
		}
		return flush()
	})
	if len(batch) > 0 && ctx.Err() == nil {
		err = errors.Join(err, flush())
	}
	return r.Summary, err
}

var tooLarge = fmt.Sprintf("the value is over %d MiB, or its server will not give it", api.MaxValue>>20)

func (r *run) load(ctx context.Context, batch []Entry) (err error) {
	if r.Origin != nil {
		if batch, err = r.fetch(ctx, batch); err != nil {
			return err
		}
	}
	for len(batch) > 0 && err == nil {
		n := 0
		for size := 0; n < len(batch) && size < batchBytes; n++ {
			size += len(batch[n].Key) + len(batch[n].Value)
		}
		err = r.store(ctx, batch[:n])
		batch = batch[n:]
	}
	return err
}

// retry waits about 100 ms after the first failure, and twice as long after
// each later one, give or take half.
func retry[T any](ctx context.Context, retries int, try func() (T, error)) (T, error) {
	waits := &backoff.ExponentialBackOff{InitialInterval: 100 * time.Millisecond, RandomizationFactor: 0.5, Multiplier: 2, MaxInterval: 30 * time.Second}
	return backoff.Retry(ctx, try, backoff.WithBackOff(waits), backoff.WithMaxTries(uint(retries)+1), backoff.WithMaxElapsedTime(0))
}

// lasting marks a proxy's refusal of the request itself as not worth retrying.
func lasting(err error) error {
	if refusal, ok := errors.AsType[*api.Error](err); ok && refusal.Code != api.Unavailable && refusal.Code != api.Refused {
		return backoff.Permanent(err)
	}
	return err
}

var errSomeFailed = errors.New("some keys failed")

func (r *run) store(ctx context.Context, todo []Entry) error {
	_, err := retry(ctx, r.Retries, func() (none struct{}, err error) {
		if r.Origin == nil {
			if err := r.limiter.WaitN(ctx, len(todo)); err != nil {
				return none, backoff.Permanent(err)
			}
		}
		put := api.Put{Scope: r.Scope, Overwrite: r.Overwrite}
		todo, put.Items = r.unexpired(todo)
		outcomes, err := r.Pool.Put(ctx, put)
		if err != nil {
			return none, lasting(err)
		}
		if todo = r.count(todo, outcomes); len(todo) > 0 {
			return none, errSomeFailed
		}
		return none, nil
	})
	if !errors.Is(err, errSomeFailed) {
		return err
	}
	for _, e := range todo {
		r.fail(e, e.Failure)
		r.exhausted++
	}
	return nil
}

// unexpired returns the entries that have time left, and their items as of now.
func (r *run) unexpired(entries []Entry) (live []Entry, items []router.Item) {
	for _, e := range entries {
		item := e.Item
		if item.TTL > 0 && !e.Since.IsZero() {
			if item.TTL -= time.Since(e.Since).Milliseconds(); item.TTL <= 0 {
				r.Absent, r.Expired = r.Absent+1, r.Expired+1
				continue
			}
		}
		item.TTL = cmp.Or(item.TTL, r.TTL.Milliseconds())
		live, items = append(live, e), append(items, item)
	}
	return live, items
}

// count returns the entries to try again.
func (r *run) count(entries []Entry, outcomes []router.PutOutcome) (again []Entry) {
	for i, outcome := range outcomes[:min(len(outcomes), len(entries))] {
		switch e := entries[i]; {
		case outcome.Temporary:
			e.Failure = outcome.Error
			again = append(again, e)
		case outcome.Error != "":
			r.fail(e, outcome.Error)
		case outcome.Present:
			r.Present, r.exhausted = r.Present+1, 0
		default:
			r.Stored, r.exhausted = r.Stored+1, 0
		}
	}
	return again
}
