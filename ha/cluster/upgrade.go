package cluster

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/hashicorp/raft"

	"ringproxy/ha/internal/peer"
	"ringproxy/router"
)

// ErrOldFormat means that a change must wait until every proxy is upgraded.
var ErrOldFormat = errors.New("not every proxy of the cluster runs a release that knows it")

// raiseFormat commits the newest format as soon as every member knows it.
func (l *leader) raiseFormat() {
	for l.current().format() < l.m.newestFormat && l.until(l.ctx, l.allKnowNewest) == nil {
		if l.commitFormat() != nil && !pause(l.ctx, beatInterval, nil) {
			return
		}
	}
}

// allKnowNewest takes no silent member's earlier word, since it may have been
// stopped to be rolled back. l.mu must be held.
func (l *leader) allKnowNewest() bool {
	return !slices.ContainsFunc(l.m.servers(), func(s raft.Server) bool {
		f := l.followers[s.ID]
		return f == nil || !f.inTouch() || f.echo.Format < l.m.newestFormat
	})
}

func (l *leader) commitFormat() error {
	l.reshape.Lock() // so that no older release is admitted meanwhile
	defer l.reshape.Unlock()
	raised, err := l.advance(l.ctx, func(base *state) (*state, error) {
		l.mu.Lock()
		defer l.mu.Unlock()
		if !l.allKnowNewest() {
			return nil, nil
		}
		// A member may be rolled back at this very moment. It will hear from no
		// leader again, and the new epochs deny it a lease from the markers.
		next := base.inFormat(l.m.newestFormat)
		for i := range next.Topology.Pools {
			pool := &next.Topology.Pools[i]
			pool.Epoch++
			next.TopEpoch = max(next.TopEpoch, pool.Epoch)
		}
		return next, nil
	})
	if raised != nil {
		l.m.log.Info("every proxy is upgraded; older releases can no longer take part", "format", raised.format())
	}
	return err
}

// shutOutOlder ends all calls to and from releases that would drop fields of a
// committed state. It must come before that state is sent to anyone.
func (c *Cluster) shutOutOlder(s *state) {
	if s.format() >= router.FormatStamps {
		c.peers.Require(peer.VersionStamps)
	}
}

// CheckFormat refuses, with ErrOldFormat, a topology that has a setting which
// the cluster's format lacks. Every commit is checked so.
func (c *Cluster) CheckFormat(t router.Topology) error {
	// A leader's own state may be a moment behind the state that t was made from.
	format := max(c.local.now().known.format(), t.Format)
	for _, pool := range t.Pools {
		if setting, needs := pool.NewestSetting(); needs > format {
			return fmt.Errorf("pool %q cannot have %s yet: %w; %s", pool.Name, setting, ErrOldFormat, FormatAwaits(c.Leader(), c.Status().Proxies))
		}
	}
	return nil
}

// FormatAwaits says what must happen to the proxies in a leader's Status before
// the cluster can rise to the newest format.
func FormatAwaits(leader string, proxies []ProxyStatus) string {
	if slices.ContainsFunc(proxies, func(p ProxyStatus) bool { return p.ID == leader && p.Format == 0 }) {
		return fmt.Sprintf("upgrade the leader, %s, and any other that runs an older release", leader)
	}
	var older, silent, steps []string
	for _, p := range proxies {
		if !p.InTouch {
			silent = append(silent, p.ID)
		} else if p.Format < router.NewestFormat {
			older = append(older, p.ID)
		}
	}
	if older != nil {
		steps = append(steps, "upgrade "+strings.Join(older, ", "))
	}
	if silent != nil {
		steps = append(steps, "start "+strings.Join(silent, ", ")+" on this release, or use proxyctl remove-proxy")
	}
	if steps == nil {
		return "wait a moment, as the last proxy has just been upgraded"
	}
	return strings.Join(steps, "; ")
}
