package cluster

import (
	"errors"
	"fmt"
	"os"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"ringproxy/router"
)

// recoveryLeap carries versions and epochs past any that the lost proxies may
// have reached without this one, and so past their markers.
const recoveryLeap = 1_000_000

// Recover makes the stopped proxy that owns a data directory the only member of
// its cluster, and returns the topology that it will serve. That is the newest
// in its log, even if it was never committed. The other proxies are shut out
// until they join again with empty directories.
func Recover(dataDir string) (_ router.Topology, err error) {
	if _, err := os.Stat(dataDir); err != nil {
		return router.Topology{}, fmt.Errorf("data directory: %w", err)
	}
	dir, err := openDataDir(dataDir)
	if err != nil {
		return router.Topology{}, err
	}
	defer func() { err = errors.Join(err, dir.close()) }()
	stored := dir.read()
	if stored.Lineage == "" || stored.State == nil {
		return router.Topology{}, fmt.Errorf("data directory %s holds no cluster to recover", dataDir)
	}
	if dir.has(raftFile) {
		if err := dir.checkRaft(); err != nil {
			return router.Topology{}, fmt.Errorf("%w; to recover from %s alone, move %s and %s out of it", err, recordFile, raftFile, snapshotsDir)
		}
	}
	// The new lineage comes first. A crash must not leave a sole voter that the
	// old members would still talk to.
	if err := dir.update(func(r *record) { r.Lineage, r.Founder, r.Removed = nonce(), true, false }); err != nil {
		return router.Topology{}, err
	}
	newest, err := dir.keepSoleVoter(raft.ServerID(stored.Member))
	if err != nil {
		return router.Topology{}, fmt.Errorf("recover the Raft log in %s: %w", dataDir, err)
	}
	if newest.serial() < stored.State.Serial {
		newest = stored.State
	}
	recovered := newest.leap()
	// The log may end in entries of a deposed leader, from before the format rose.
	recovered.Topology.Format = max(recovered.Topology.Format, stored.State.Topology.Format)
	return recovered.Topology.Clone(), dir.update(func(r *record) { r.State = recovered })
}

// keepSoleVoter returns the last state in the log, if there is a log.
func (d *dataDir) keepSoleVoter(name raft.ServerID) (_ *state, err error) {
	store, err := d.openStore()
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, store.Close()) }()
	if exists, err := raft.HasExistingState(store, store, store.snapshots); err != nil || !exists {
		return nil, err
	}
	config := raftConfig(name)
	config.Logger = hclog.NewNullLogger()
	var unreadable error
	replay := &machine{failed: func(err error) { unreadable = err }}
	// The proxy records its address when it next leads.
	at, transport := raft.NewInmemTransport(address(name, ""))
	err = raft.RecoverCluster(config, replay, store, store, store.snapshots, transport, soleVoter(name, at))
	return replay.state.Load(), errors.Join(err, unreadable)
}

func (s *state) leap() *state {
	next := *s
	next.Topology = s.Topology.Clone()
	next.Serial += recoveryLeap
	next.TopEpoch += recoveryLeap
	next.Topology.Version += recoveryLeap
	for i := range next.Topology.Pools {
		next.Topology.Pools[i].Epoch += recoveryLeap
	}
	return &next
}
