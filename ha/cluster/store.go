package cluster

import (
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"
	raftboltdb "github.com/hashicorp/raft-boltdb/v2"
	"go.etcd.io/bbolt"
	bolterrors "go.etcd.io/bbolt/errors"
)

const (
	keptSnapshots = 2
	snapshotsDir  = "snapshots"
	// lockWaitLimit bounds the wait for a file that some other program has open.
	lockWaitLimit = time.Second
)

// store is Raft's log, votes and snapshots.
type store struct {
	*raftboltdb.BoltStore
	snapshots raft.SnapshotStore
}

func (d *dataDir) openLog(readOnly bool) (*raftboltdb.BoltStore, error) {
	log, err := raftboltdb.New(raftboltdb.Options{
		Path:        d.file(raftFile),
		BoltOptions: &bbolt.Options{Timeout: lockWaitLimit, ReadOnly: readOnly, PreLoadFreelist: true},
	})
	if errors.Is(err, bolterrors.ErrTimeout) {
		return nil, errLogLocked
	}
	return log, err
}

var errLogLocked = errors.New("another process has it locked")

func (d *dataDir) openSnapshots() (raft.SnapshotStore, error) {
	return raft.NewFileSnapshotStoreWithLogger(d.path, keptSnapshots, hclog.NewNullLogger())
}

// openStore opens Raft's files, and creates those that are missing.
func (d *dataDir) openStore() (*store, error) {
	snapshots, err := d.openSnapshots()
	if err != nil {
		return nil, fmt.Errorf("data directory %s: %w", d.path, err)
	}
	log, err := d.openLog(false)
	if err != nil {
		return nil, fmt.Errorf("data directory %s: open %s: %w", d.path, raftFile, err)
	}
	return &store{log, snapshots}, nil
}

// checkRaft reads all that Raft will, without writing. Raft itself would panic
// on a damaged log, and only after it had changed the file.
func (d *dataDir) checkRaft() error {
	first, err := d.checkLog()
	if errors.Is(err, errLogLocked) {
		return fmt.Errorf("data directory %s: %s: %w", d.path, raftFile, err)
	} else if err != nil {
		return d.unreadable(raftFile, err)
	}
	if err := d.checkSnapshots(first); err != nil {
		return d.unreadable(snapshotsDir, err)
	}
	return nil
}

// checkLog returns the index of the log's first entry.
func (d *dataDir) checkLog() (first uint64, err error) {
	// bbolt maps the file, and panics or faults on pages that make no sense.
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if problem := recover(); problem != nil {
			err = fmt.Errorf("its pages are corrupt (%v)", problem)
		}
	}()
	if info, err := os.Stat(d.file(raftFile)); err != nil {
		return 0, err
	} else if info.Size() == 0 {
		return 0, errors.New("the file is empty")
	}
	log, err := d.openLog(true)
	if err != nil {
		return 0, err
	}
	defer func() { _ = log.Close() }()
	if _, err := log.GetUint64([]byte("CurrentTerm")); err != nil && !errors.Is(err, raftboltdb.ErrKeyNotFound) {
		return 0, err
	}
	first, firstErr := log.FirstIndex()
	last, lastErr := log.LastIndex()
	if err := errors.Join(firstErr, lastErr); err != nil || last == 0 {
		return 0, err
	}
	// Entries before a gap were overtaken by a snapshot from the leader.
	for index := last; index >= first; index-- {
		if err := checkEntry(log, index); errors.Is(err, raft.ErrLogNotFound) {
			return index + 1, nil
		} else if err != nil {
			return 0, fmt.Errorf("entry %d: %w", index, err)
		}
	}
	return first, nil
}

func checkEntry(log raft.LogStore, index uint64) error {
	var stored raft.Log
	if err := log.GetLog(index, &stored); err != nil {
		return err
	}
	switch stored.Type { // the other types carry no data
	case raft.LogCommand:
		return unseal(stored.Data, new(entry))
	case raft.LogConfiguration:
		raft.DecodeConfiguration(stored.Data) // panics if it cannot
	}
	return nil
}

// checkSnapshots makes sure that a readable snapshot covers what comes before
// the log's first entry.
func (d *dataDir) checkSnapshots(first uint64) error {
	missing := errors.New("the snapshot that the log follows is missing")
	if first <= 1 {
		missing = nil
	}
	if !d.has(snapshotsDir) {
		return missing
	}
	snapshots, err := d.openSnapshots()
	if err != nil {
		return err
	}
	list, err := snapshots.List()
	if err != nil {
		return err
	}
	if len(list) == 0 || list[0].Index+1 < first {
		return missing
	}
	_, contents, err := snapshots.Open(list[0].ID)
	if err != nil {
		return err
	}
	return new(machine).Restore(contents)
}
