package cluster

import (
	"errors"
	"strings"
	"testing"

	"ringproxy/ha"
	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func promoteAny(t *router.Topology) error {
	t.Pools[0].PromoteAny = true
	return nil
}

func (p *proxy) storesFormat2() bool {
	for _, contents := range testbed.Contents(p.t, p.config.DataDir) {
		if strings.Contains(contents, `"format":2`) {
			return true
		}
	}
	return false
}

func (p *proxy) restartAs(older bool) {
	p.halt()
	p.older = older
	p.start()
}

func TestFormatWaitsForEveryMember(t *testing.T) {
	t.Parallel()
	p1 := newPeer(t, "p1", unreachable(t))
	all := []*proxy{p1, newPeer(t, "p2", nil, p1.config.Peer), newPeer(t, "p3", nil, p1.config.Peer)}
	for _, p := range all {
		p.older = true
		p.start()
	}
	awaitVoters(t, 3, all...)
	refused := func(advice string) {
		t.Helper()
		asLeader(t, all[:2], func(l ha.Leader) error {
			_, err := l.Commit(patient(t), func(t *router.Topology) error { t.Format = router.NewestFormat; return promoteAny(t) })
			if err == nil {
				t.Fatal("a setting of format 2 was committed")
			} else if errors.Is(err, ErrOldFormat) && strings.Contains(err.Error(), advice) {
				return nil
			}
			return err
		})
	}
	all[0].restartAs(false)
	all[1].restartAs(false)
	awaitVoters(t, 3, all...)
	testbed.Must(t, all[2].HandOver(patient(t)))
	refused("; upgrade p3")
	all[2].halt()
	refused("; start p3")
	for _, p := range all[:2] {
		testbed.Retry(t, "a snapshot of the replayed log", func() error { return p.member.Load().raft.Snapshot().Error() })
		if p.storesFormat2() {
			t.Errorf("%s stores format 2 before p3 is upgraded", p.ID())
		}
	}

	before := p1.epoch()
	all[2].restartAs(false)
	for _, p := range all {
		testbed.Eventually(t, "format 2", func() bool { return p.dir.read().State.format() == router.FormatStamps })
	}
	if p1.epoch() <= before || !p1.storesFormat2() {
		t.Errorf("the epoch went from %d to %d, and format 2 is stored: %v", before, p1.epoch(), p1.storesFormat2())
	}
	settleChange(t, all, func(t *router.Topology) error { t.Format = 0; return promoteAny(t) })

	late := newPeer(t, "p4", nil, p1.config.Peer)
	late.older = true
	if err := late.try(); err == nil || !strings.Contains(err.Error(), "upgrade this proxy") {
		t.Errorf("an older release joining: %v", err)
	}
	for _, p := range all {
		p.halt()
	}
	if got, err := Recover(p1.config.DataDir); err != nil || got.Format != router.FormatStamps || !got.Pools[0].PromoteAny {
		t.Errorf("recovered %+v: %v", got, err)
	}
}

func TestFirstTopologyHasTheNewestFormat(t *testing.T) {
	t.Parallel()
	file := unreachable(t)
	testbed.Must(t, promoteAny(file))
	inMemory := newProxy(t, Config{Topology: file}).start()
	testbed.Must(t, inMemory.Replace(patient(t), *file))
	for _, p := range []*proxy{inMemory, newProxy(t, Config{Topology: file, DataDir: t.TempDir()}).start(), newPeer(t, "p1", file).start()} {
		if got := p.Topology(); got.Format != router.NewestFormat || !got.Pools[0].PromoteAny {
			t.Errorf("%+v began with %+v", p.config, got)
		}
	}
}
