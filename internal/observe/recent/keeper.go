package recent

import (
	"errors"
	"log/slog"
	"net/url"
	"os"
	"path/filepath"
	"sync"
	"time"

	"ringproxy/internal/admin/api"
	"ringproxy/proxy/stats"
	"ringproxy/router"
)

// saveEvery is how much of a record a crash can lose.
const saveEvery = time.Minute

// Tap has a proxy pass each use of a pool's keys to see, until stop is called.
type Tap func(pool string, see func(stats.Use)) (stop func())

// Keeper has a Record for each pool that sets recent_keys.
type Keeper struct {
	tap Tap
	dir string
	log *slog.Logger

	mu   sync.Mutex
	kept map[string]*kept // by pool; only run changes it

	stop, stopped chan struct{}
}

type kept struct {
	*Record
	untap func()
}

// Keep follows the tables that watch gives, until Close. Without a dir, the
// records are only in memory.
func Keep(tap Tap, watch func() (*router.Table, <-chan struct{}), dir string, log *slog.Logger) *Keeper {
	k := &Keeper{tap: tap, dir: dir, log: log, kept: map[string]*kept{}, stop: make(chan struct{}), stopped: make(chan struct{})}
	go k.run(watch)
	return k
}

// Close saves the records.
func (k *Keeper) Close() {
	close(k.stop)
	<-k.stopped
}

// Lasting reports whether the records survive a restart.
func (k *Keeper) Lasting() bool { return k.dir != "" }

// Record returns a pool's record if it has that size, and otherwise nil.
func (k *Keeper) Record(pool string, size int) *Record {
	k.mu.Lock()
	defer k.mu.Unlock()
	if r := k.kept[pool]; r != nil && r.size == size {
		return r.Record
	}
	return nil
}

func (k *Keeper) run(watch func() (*router.Table, <-chan struct{})) {
	defer close(k.stopped)
	ticker := time.NewTicker(saveEvery)
	defer ticker.Stop()
	for {
		table, changed := watch()
		if table != nil {
			k.follow(&table.Topology)
		}
		select {
		case <-changed:
		case <-ticker.C:
			k.save()
		case <-k.stop:
			k.save()
			return
		}
	}
}

func (k *Keeper) path(pool string) string {
	return filepath.Join(k.dir, "recent-"+url.QueryEscape(pool)+".jsonl")
}

func (k *Keeper) follow(t *router.Topology) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for name, old := range k.kept {
		if pool := t.Pool(name); pool == nil || pool.RecentKeys == 0 {
			old.untap()
			delete(k.kept, name)
			k.forget(name)
		}
	}
	for _, pool := range t.Pools {
		old := k.kept[pool.Name]
		if pool.RecentKeys == 0 || old != nil && old.size == pool.RecentKeys {
			continue
		}
		r := New(pool.RecentKeys)
		if old != nil {
			old.untap()
		}
		k.kept[pool.Name] = &kept{r, k.tap(pool.Name, func(use stats.Use) {
			if use.Read {
				r.Add(api.RecentKey{Key: use.Key, Database: use.Database, Reads: 1, Last: time.Now().Unix()})
			}
		})}
		k.restore(pool.Name, r, old)
	}
}

// restore fills a new record from the one that it replaces, or else from disk.
func (k *Keeper) restore(pool string, r *Record, old *kept) {
	switch {
	case old != nil:
		for i := range old.parts {
			for _, e := range old.Part(i, 0) {
				r.Add(e)
			}
		}
	case !k.Lasting():
		k.log.Warn("the record of recent keys will not survive a restart without --data-dir", "pool", pool)
	default:
		if err := r.load(k.path(pool)); err != nil {
			k.log.Warn("cannot read the record of recent keys, which will be replaced", "pool", pool, "error", err)
		}
	}
}

func (k *Keeper) forget(pool string) {
	if !k.Lasting() {
		return
	}
	if err := os.Remove(k.path(pool)); err != nil && !errors.Is(err, os.ErrNotExist) {
		k.log.Warn("cannot delete the record of recent keys", "pool", pool, "error", err)
	}
}

func (k *Keeper) save() {
	if !k.Lasting() {
		return
	}
	for pool, r := range k.kept {
		if err := r.save(k.path(pool)); err != nil {
			k.log.Warn("cannot save the record of recent keys", "pool", pool, "error", err)
		}
	}
}
