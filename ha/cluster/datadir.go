package cluster

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"ringproxy/router"
)

// The files of a data directory, beside Raft's folder of snapshots.
const (
	recordFile = "proxy.json"
	raftFile   = "raft.db"
)

// record is what a proxy stores about itself.
type record struct {
	ID string `json:"id"`
	// Member is the proxy's name in Raft: its id and a nonce, so that one whose
	// directory was emptied is not taken for the voter that it once was.
	Member string `json:"member,omitempty"`
	// Lineage names the Raft cluster. It changes with a recovery, which shuts
	// out the proxies left behind, and is empty for one that stands alone.
	Lineage string `json:"lineage,omitempty"`
	// Founder means that an empty Raft log starts with this proxy as its voter.
	Founder bool `json:"founder,omitempty"`
	Removed bool `json:"removed,omitempty"`
	// State is kept here because Raft replays no log without a leader.
	State *state `json:"state,omitempty"`
}

// dataDir is a data directory that this process has locked.
type dataDir struct {
	path string
	lock *os.File

	writing sync.Mutex
	record  atomic.Pointer[record]
	drafted atomic.Bool // the record is not on the disk yet
	written signal
}

// openDataDir locks and checks a directory, and changes nothing in it.
func openDataDir(path string) (_ *dataDir, err error) {
	d := &dataDir{path: path}
	if err := os.MkdirAll(path, 0o700); err != nil {
		return nil, fmt.Errorf("create the data directory: %w", err)
	}
	if d.lock, err = os.Open(path); err != nil {
		return nil, fmt.Errorf("open the data directory: %w", err)
	}
	defer func() {
		if err != nil {
			_ = d.close()
		}
	}()
	if err := unix.Flock(int(d.lock.Fd()), unix.LOCK_EX|unix.LOCK_NB); errors.Is(err, unix.EWOULDBLOCK) {
		return nil, fmt.Errorf("data directory %s is locked: it is in use by another process; stop that one, or give each proxy its own --data-dir", path)
	} else if err != nil {
		return nil, fmt.Errorf("lock data directory %s: %w", path, err)
	}
	stored, err := d.load()
	if err != nil {
		return nil, d.unreadable(recordFile, err)
	}
	d.record.Store(stored)
	return d, nil
}

func (d *dataDir) load() (*record, error) {
	stored := new(record)
	sealed, err := os.ReadFile(d.file(recordFile))
	if errors.Is(err, fs.ErrNotExist) && !d.has(raftFile) {
		return stored, nil
	} else if err != nil {
		return nil, err
	}
	return stored, unseal(sealed, stored)
}

func (d *dataDir) file(name string) string { return filepath.Join(d.path, name) }

func (d *dataDir) has(name string) bool {
	_, err := os.Stat(d.file(name))
	return !errors.Is(err, fs.ErrNotExist)
}

func (d *dataDir) unreadable(name string, err error) error {
	if errors.Is(err, errNewerFormat) || errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("data directory %s: cannot read %s: %w", d.path, name, err)
	}
	return fmt.Errorf("data directory %s is damaged and was left as it is: %s: %w; "+
		"restore it, or start with an empty directory and --join (or --config, for a proxy that stands alone)", d.path, name, err)
}

// suits reports flags that contradict what is stored, and a damaged Raft log.
func (d *dataDir) suits(config *Config) error {
	stored := d.read()
	switch {
	case stored.Removed:
		return fmt.Errorf("data directory %s: %w", d.path, ErrRemoved)
	case stored.Lineage == "" && stored.State != nil && len(config.Join) > 0:
		return fmt.Errorf("data directory %s holds the topology of a proxy that stood alone; "+
			"drop --join to found a cluster with it, or join with an empty directory", d.path)
	case stored.Lineage == "":
		return nil
	case config.Peer == "":
		return fmt.Errorf("data directory %s belongs to a member of a cluster; start it with --peer", d.path)
	case config.ID != "" && config.ID != stored.ID:
		return fmt.Errorf("data directory %s belongs to proxy %q, not %q; correct --id or --data-dir", d.path, stored.ID, config.ID)
	}
	return d.checkRaft()
}

// read returns what is on the disk, or a draft. The caller must not change it.
func (d *dataDir) read() *record { return d.record.Load() }

// draft changes the record in memory alone, so that a proxy that is then refused
// has stored nothing. The next update or saveDraft writes it.
func (d *dataDir) draft(change func(*record)) {
	d.writing.Lock()
	defer d.writing.Unlock()
	next := *d.read()
	change(&next)
	d.record.Store(&next)
	d.drafted.Store(true)
}

func (d *dataDir) saveDraft() error {
	if !d.drafted.Load() {
		return nil
	}
	return d.update(func(*record) {})
}

// update changes the record, and returns once the change would survive a
// power cut.
func (d *dataDir) update(change func(*record)) error {
	d.writing.Lock()
	defer d.writing.Unlock()
	next := *d.read()
	change(&next)
	if err := d.write(recordFile, next.State.format(), next); err != nil {
		return err
	}
	d.record.Store(&next)
	d.drafted.Store(false)
	d.written.fire()
	return nil
}

// write replaces a file, whole or not at all.
func (d *dataDir) write(name string, format router.Format, v any) error {
	sealed, err := seal(format, v)
	if err == nil {
		err = renameio.WriteFile(d.file(name), append(sealed, '\n'), 0o600, renameio.WithTempDir(d.path))
	}
	if err == nil {
		err = d.lock.Sync()
	}
	if err != nil {
		return fmt.Errorf("write to data directory %s: %w", d.path, err)
	}
	return nil
}

func (d *dataDir) close() error { return d.lock.Close() }
