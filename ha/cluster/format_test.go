package cluster

import (
	"bytes"
	"errors"
	"io"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/hashicorp/raft"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func fixture(t testing.TB, name string) []byte {
	data, err := os.ReadFile(filepath.Join("testdata", "format1", name))
	testbed.Must(t, err)
	return data
}

// The fixtures are what format 1 wrote, and every later release must read them.
func TestFormat1StaysReadable(t *testing.T) {
	p := newProxy(t, Config{DataDir: t.TempDir()})
	testbed.Must(t, os.WriteFile(filepath.Join(p.config.DataDir, recordFile), fixture(t, recordFile), 0o600))
	if got := p.start().Topology(); p.ID() != "p1" || got.Version != 8 || got.Format != router.NewestFormat || got.Cluster != "fixture" || p.epoch() != 4 {
		t.Errorf("%s read %+v", p.ID(), got)
	}

	m := &machine{failed: func(err error) { t.Error(err) }}
	testbed.Must(t, m.Restore(io.NopCloser(bytes.NewReader(fixture(t, "snapshot.json")))))
	log := &raft.Log{Data: fixture(t, "entry.json")}
	if first, again := m.Apply(log), m.Apply(log); first != nil || again == nil {
		t.Errorf("applying an entry gave %v, and on another base %v", first, again)
	}
	if got := m.state.Load(); got.Serial != 9 || got.TopEpoch != 5 || got.Former["cache"][0].Addrs[0] != "127.0.0.1:7001" {
		t.Errorf("the log gave %+v", got)
	}
}

func TestEntryFromANewerReleaseStopsTheProxy(t *testing.T) {
	var failure error
	m := &machine{failed: func(err error) { failure = err }}
	m.Apply(&raft.Log{Data: []byte(`{"format":3,"data":{}}`)})
	if !errors.Is(failure, errNewerFormat) {
		t.Errorf("got %v", failure)
	}
}

func TestEpochsNeverFall(t *testing.T) {
	s := founding(*topologyOf("127.0.0.1:1"), router.NewestFormat)
	for _, step := range []struct {
		name   string
		change func(*router.Topology)
		want   uint64
	}{
		{"raised", func(t *router.Topology) { t.Pools[0].Epoch = 9 }, 9},
		{"lowered", func(t *router.Topology) { t.Pools[0].Epoch = 0 }, 9},
		{"new replica", func(t *router.Topology) { t.Pools[0].Nodes[0].Replicas = []string{"127.0.0.1:2"} }, 10},
		{"new database", func(t *router.Topology) { t.Pools[0].Database = 1 }, 11},
		{"renamed", func(t *router.Topology) { t.Pools[0].Name, t.Pools[0].Epoch = "other", 0 }, 12},
		{"back under its old name", func(t *router.Topology) { *t = *topologyOf("127.0.0.1:1") }, 13},
	} {
		s, _ = s.changed(func(t *router.Topology) error { step.change(t); return nil })
		if got := s.Topology.Pools[0].Epoch; got != step.want || s.Topology.Cluster == "" {
			t.Errorf("%s: epoch %d of cluster %q, want %d", step.name, got, s.Topology.Cluster, step.want)
		}
	}
}

func TestUnusableDirectoryIsRefusedAndLeftAsItIs(t *testing.T) {
	t.Parallel()
	sound := startPeers(t, 1, unreachable(t))[0]
	settleChange(t, []*proxy{sound}, raiseEpoch)
	testbed.Must(t, sound.member.Load().raft.Snapshot().Error())
	if _, err := New(sound.config); err == nil || !strings.Contains(err.Error(), "in use by another process") {
		t.Errorf("a locked directory: %v", err)
	}
	sound.halt()

	replace := func(old, with string) func([]byte) []byte {
		return func(data []byte) []byte { return bytes.ReplaceAll(data, []byte(old), []byte(with)) }
	}
	tests := []struct {
		name, file string
		spoil      func([]byte) []byte // nil deletes the file
		want       string
	}{
		{"record cut short", recordFile, func(b []byte) []byte { return b[:len(b)/2] }, "damaged"},
		{"record altered", recordFile, replace(`"weight":1`, `"weight":3`), "checksum"},
		{"record missing", recordFile, nil, "damaged"},
		{"record from a newer release", recordFile, replace(`{"format":2`, `{"format":3`), "newer release"},
		{"log missing", raftFile, nil, "damaged"},
		{"log empty", raftFile, func([]byte) []byte { return nil }, "damaged"},
		{"log is not one", raftFile, func(b []byte) []byte { return bytes.Repeat([]byte("x"), len(b)) }, "damaged"},
		{"log cut short", raftFile, func(b []byte) []byte { return b[:3*os.Getpagesize()] }, "damaged"},
		{"log's pages zeroed", raftFile, func(b []byte) []byte { clear(b[2*os.Getpagesize():]); return b }, "damaged"},
		{"log's entry altered", raftFile, replace(`"weight":1`, `"weight":3`), "checksum"},
		{"snapshot altered", "snapshots/*/state.bin", replace(`"weight":1`, `"weight":3`), "damaged"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			p := newPeer(t, "p1", nil)
			testbed.Must(t, os.CopyFS(p.config.DataDir, os.DirFS(sound.config.DataDir)))
			paths, err := filepath.Glob(filepath.Join(p.config.DataDir, tt.file))
			testbed.Must(t, err)
			if tt.spoil == nil {
				testbed.Must(t, os.Remove(paths[0]))
			} else {
				testbed.Must(t, os.WriteFile(paths[0], tt.spoil([]byte(testbed.Contents(t, p.config.DataDir)[paths[0]])), 0o600))
			}
			before := testbed.Contents(t, p.config.DataDir)
			if err := p.try(); err == nil || !strings.Contains(err.Error(), tt.want) || !strings.Contains(err.Error(), p.config.DataDir) {
				t.Errorf("got %v, want %q", err, tt.want)
			}
			if !maps.Equal(before, testbed.Contents(t, p.config.DataDir)) {
				t.Error("the directory was changed")
			}
		})
	}

	sound.config.ID = "other"
	if err := sound.open(); err == nil || !strings.Contains(err.Error(), `belongs to proxy "p1"`) {
		t.Errorf("another id: %v", err)
	}
	sound.config.Peer = ""
	if err := sound.open(); err == nil || !strings.Contains(err.Error(), "start it with --peer") {
		t.Errorf("no peer address: %v", err)
	}
}

func TestRecoverFromTheRecordAlone(t *testing.T) {
	t.Parallel()
	p := startPeers(t, 1, unreachable(t))[0]
	epoch, _ := settleChange(t, []*proxy{p}, raiseEpoch)
	p.halt()
	testbed.Must(t, os.Remove(filepath.Join(p.config.DataDir, raftFile)))
	_, err := Recover(p.config.DataDir)
	testbed.Must(t, err)
	if got, _ := settleChange(t, []*proxy{p.start()}, raiseEpoch); got <= epoch+recoveryLeap {
		t.Errorf("epoch %d after recovering from %d", got, epoch)
	}
}

func FuzzUnseal(f *testing.F) {
	f.Add(fixture(f, recordFile))
	f.Add([]byte(`{"format":1,"crc32":0,"data":null}`))
	f.Fuzz(func(t *testing.T, sealed []byte) {
		var first, second record
		if unseal(sealed, &first) != nil {
			return
		}
		again, err := seal(firstFormat, first)
		testbed.Must(t, err)
		if err := unseal(again, &second); err != nil || second.ID != first.ID || second.State.serial() != first.State.serial() {
			t.Errorf("%+v came back as %+v: %v", first, second, err)
		}
	})
}
