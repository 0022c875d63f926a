package cluster

import (
	"errors"
	"fmt"
	"io"
	"sync/atomic"

	"github.com/hashicorp/raft"
)

// entry is one command in Raft's log: a whole state, so that applying it takes
// no logic on which releases could differ.
type entry struct {
	// Base is the serial of the state that it was made from. An entry that
	// comes to be applied on any other changes nothing.
	Base  uint64 `json:"base"`
	State *state `json:"state"`
	// History, in an entry with no State, is added to the history.
	History []HistoryEntry `json:"history,omitempty"`
}

// machine is Raft's state machine. It has no side effects, so replaying the log
// repeats none: a proxy serves what the leader sends it, and reads its own
// machine only on becoming the leader.
type machine struct {
	state   atomic.Pointer[state]
	history atomic.Pointer[history]
	// failed is told of an entry that cannot be read.
	failed func(error)
}

// Apply returns an error for an entry that changed nothing.
func (m *machine) Apply(log *raft.Log) any {
	var e entry
	if err := unseal(log.Data, &e); err != nil {
		err = fmt.Errorf("read entry %d of the Raft log: %w", log.Index, err)
		m.failed(err)
		return err
	}
	if e.History != nil {
		m.history.Store(new(m.entries().with(e.History)))
		return nil
	}
	if e.State == nil || e.Base != m.state.Load().serial() {
		return ErrNotLeader
	}
	m.state.Store(e.State)
	return nil
}

func (m *machine) entries() history {
	if h := m.history.Load(); h != nil {
		return *h
	}
	return nil
}

// Snapshot captures the state and the history.
func (m *machine) Snapshot() (raft.FSMSnapshot, error) {
	if s := m.state.Load(); s != nil {
		return snapshot{&contents{*s, m.entries()}}, nil
	}
	return snapshot{}, nil
}

// Restore replaces both with a snapshot's.
func (m *machine) Restore(from io.ReadCloser) error {
	sealed, err := io.ReadAll(from)
	if err = errors.Join(err, from.Close()); err != nil {
		return err
	}
	var restored *contents
	if err := unseal(sealed, &restored); err != nil {
		return fmt.Errorf("read a snapshot: %w", err)
	}
	m.state.Store(restored.stateOrNil())
	if restored != nil {
		m.history.Store(&restored.History)
	}
	return nil
}

// contents is what a snapshot holds. Without a history it is stored just as a state is.
type contents struct {
	state
	History history `json:"history,omitempty"`
}

func (c *contents) stateOrNil() *state {
	if c == nil {
		return nil
	}
	return &c.state
}

type snapshot struct{ contents *contents }

// Persist writes the snapshot. Raft closes or cancels the sink.
func (s snapshot) Persist(sink raft.SnapshotSink) error {
	sealed, err := seal(s.contents.stateOrNil().format(), s.contents)
	if err == nil {
		_, err = sink.Write(sealed)
	}
	return err
}

// Release has nothing to free.
func (snapshot) Release() {}
