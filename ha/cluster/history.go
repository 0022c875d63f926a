package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"

	"ringproxy/router"
)

// The history keeps the newest entries of each kind, so that no number of minor
// ones pushes a change out.
const (
	keptEntries      = 1000
	keptMinorEntries = 200
	// historyFile is where a proxy that stands alone, and so has no Raft, keeps it.
	historyFile = "history.json"
)

// HistoryEntry is one thing that an operator did. It has an entry of its own in Raft's
// log and is no part of the state, so neither makes the other's commits larger.
type HistoryEntry struct {
	// An entry replaces one with the same ID and a lower Revision.
	ID       string          `json:"id"`
	Revision int             `json:"revision"`
	Minor    bool            `json:"minor,omitempty"`
	Data     json.RawMessage `json:"data"`
}

// history is oldest first, and never changes once built.
type history []HistoryEntry

func (h history) with(entries []HistoryEntry) history {
	next := slices.Clone(h)
	for _, e := range entries {
		if i := slices.IndexFunc(next, func(old HistoryEntry) bool { return old.ID == e.ID }); i < 0 {
			next = append(next, e)
		} else if next[i].Revision < e.Revision {
			next[i] = e
		}
	}
	excess := map[bool]int{false: -keptEntries, true: -keptMinorEntries}
	for _, e := range next {
		excess[e.Minor]++
	}
	kept := next[:0]
	for _, e := range next {
		if excess[e.Minor]--; excess[e.Minor] < 0 {
			kept = append(kept, e)
		}
	}
	return kept
}

// AddHistory, on the leader, returns once the entries are committed.
func (c *Cluster) AddHistory(ctx context.Context, entries []HistoryEntry) error {
	k, err := c.keeper()
	if err != nil {
		return err
	}
	return k.commitHistory(ctx, entries)
}

// History returns the entries that this proxy has, oldest first. Only the leader is
// sure to have them all. Nobody may change them.
func (c *Cluster) History() ([]HistoryEntry, error) {
	if m := c.member.Load(); m != nil {
		return m.machine.entries(), nil
	}
	c.solo.Lock()
	defer c.solo.Unlock()
	err := c.solo.load(c.dir)
	return c.solo.entries, err
}

func (l *leader) commitHistory(ctx context.Context, entries []HistoryEntry) error {
	sealed, err := seal(router.FormatStamps, entry{History: entries})
	if err != nil {
		return err
	}
	ctx, cancel := within(ctx, l.ctx)
	defer cancel()
	if err := await(ctx, l.m.raft.Apply(sealed, 0)); err != nil {
		return fmt.Errorf("%w (%s)", ErrNotLeader, err.Error())
	}
	return nil
}

// inheritHistory moves into Raft what this proxy kept while it stood alone.
func (l *leader) inheritHistory() {
	if !l.m.dir.has(historyFile) {
		return
	}
	var solo soloHistory
	err := solo.load(l.m.dir)
	if err == nil {
		err = l.commitHistory(l.ctx, solo.entries)
	}
	if err == nil {
		err = os.Remove(l.m.dir.file(historyFile))
	}
	if err != nil {
		l.m.log.Warn("cannot carry over the history from before the cluster", "error", err)
	}
}

// soloHistory is the history of a proxy that stands alone.
type soloHistory struct {
	sync.Mutex
	loaded  bool
	entries history
}

// load reads the file once. dir is nil for a proxy that keeps everything in memory.
func (s *soloHistory) load(dir *dataDir) error {
	if s.loaded || dir == nil {
		return nil
	}
	sealed, err := os.ReadFile(dir.file(historyFile))
	if err == nil {
		err = unseal(sealed, &s.entries)
	}
	if s.loaded = err == nil || errors.Is(err, fs.ErrNotExist); !s.loaded {
		return fmt.Errorf("cannot read %s, which was left as it is: %w; restore it, or move it away to begin a new history", dir.file(historyFile), err)
	}
	return nil
}

func (a *alone) commitHistory(_ context.Context, entries []HistoryEntry) error {
	a.solo.Lock()
	defer a.solo.Unlock()
	if err := a.solo.load(a.dir); err != nil {
		return err
	}
	next := a.solo.entries.with(entries)
	if a.dir != nil {
		if err := a.dir.write(historyFile, router.FormatStamps, next); err != nil {
			return err
		}
	}
	a.solo.entries = next
	return nil
}
