package cluster

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"ringproxy/ha"
	"ringproxy/integration/testbed"
)

func TestTheHistoryIsBoundedByKind(t *testing.T) {
	var added []HistoryEntry
	for i := range keptEntries + 1 {
		added = append(added, HistoryEntry{ID: fmt.Sprint("change ", i), Revision: 1})
	}
	for i := range 2 * keptMinorEntries {
		added = append(added, HistoryEntry{ID: fmt.Sprint("denied ", i), Minor: true})
	}
	h := history(nil).with(added)
	if len(h) != keptEntries+keptMinorEntries || h[0].ID != "change 1" || h[keptEntries].ID != fmt.Sprint("denied ", keptMinorEntries) {
		t.Fatalf("kept %d, from %s", len(h), h[0].ID)
	}
	next := h.with([]HistoryEntry{{ID: "change 1", Revision: 2}, {ID: "change 2", Revision: 0}})
	if len(next) != len(h) || next[0].Revision != 2 || next[1].Revision != 1 || h[0].Revision != 1 {
		t.Errorf("%+v became %+v", h[:2], next[:2])
	}
}

func TestTokensAndHistoryOutliveEveryChangeOfShape(t *testing.T) {
	t.Parallel()
	p := newProxy(t, Config{ID: "p1", Topology: topologyOf(testbed.StartRedis(t).Addr), DataDir: t.TempDir()}).start()
	var want []string
	add := func(name string) {
		version := p.Topology().Version
		asLeader(t, []*proxy{p}, func(ha.Leader) error {
			if err := p.AddHistory(patient(t), []HistoryEntry{{ID: name, Data: json.RawMessage(`{}`)}}); err != nil {
				return err
			}
			_, err := p.ChangeAccess(patient(t), func(a *Access) error {
				a.Tokens = append(slices.DeleteFunc(a.Tokens, func(t Token) bool { return t.Name == name }), Token{Name: name})
				return nil
			})
			return err
		})
		if want = append(want, name); p.Topology().Version != version {
			t.Errorf("%s: the topology's version has changed", name)
		}
	}
	expect := func(p *proxy) {
		t.Helper()
		testbed.Retry(t, p.ID()+" to have it all", func() error {
			entries, err := p.History()
			tokens := p.Access().Tokens
			if !slices.EqualFunc(entries, want, func(e HistoryEntry, id string) bool { return e.ID == id }) ||
				!slices.EqualFunc(tokens, want, func(t Token, name string) bool { return t.Name == name }) {
				return fmt.Errorf("it has %v and %v (%v)", entries, tokens, err)
			}
			return nil
		})
	}
	add("alone")
	p.halt()
	expect(p.start())

	p.halt()
	p.config.Peer = testbed.FreeAddr(t)
	expect(p.start())
	add("in a snapshot")
	settleChange(t, []*proxy{p}, raiseEpoch)
	testbed.Must(t, p.member.Load().raft.Snapshot().Error())
	add("in the log")
	if stored := testbed.ReadFile(t, filepath.Join(p.config.DataDir, recordFile)); strings.Contains(stored, `"history"`) {
		t.Error("the history is part of the state")
	}
	p.halt()
	expect(p.start())

	joiner := newPeer(t, "p2", nil, p.config.Peer).start()
	expect(joiner)
	p.halt()
	joiner.halt()
	_, err := Recover(joiner.config.DataDir)
	testbed.Must(t, err)
	joiner.config.Join = nil
	expect(joiner.start())
}

func TestADamagedHistoryIsLeftAlone(t *testing.T) {
	t.Parallel()
	p := newProxy(t, Config{ID: "p1", Topology: topologyOf(testbed.FreeAddr(t)), DataDir: t.TempDir()})
	file := filepath.Join(p.config.DataDir, historyFile)
	testbed.WriteFile(t, file, "damaged")
	entries := []HistoryEntry{{ID: "new", Data: json.RawMessage(`{}`)}}
	if err := p.start().AddHistory(t.Context(), entries); err == nil || testbed.ReadFile(t, file) != "damaged" {
		t.Errorf("got %v", err)
	}
	testbed.Must(t, os.Remove(file))
	testbed.Must(t, p.AddHistory(t.Context(), entries))
}
