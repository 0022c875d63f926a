package cluster

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/hashicorp/raft"

	"ringproxy/ha/internal/peer"
	"ringproxy/router"
)

// beat is what the leader sends each member, regularly and after each commit.
type beat struct {
	Serial uint64 `json:"serial"`
	// State is sent only to a member that has just said that it is behind.
	State *state `json:"state,omitempty"`
	// Roster is sent when it has changed.
	Roster []ProxyStatus `json:"roster,omitempty"`
	// Participant may serve the state with Serial until Until, a time on its
	// own clock. A beat that is delayed therefore gives nothing extra.
	Participant string        `json:"participant,omitempty"`
	Until       time.Duration `json:"until,omitempty"`
}

// echo answers a beat.
type echo struct {
	Participant string `json:"participant"`
	// Stamp is the time on the member's clock: how long it has been running.
	Stamp time.Duration `json:"stamp"`
	// Term and LastIndex are Raft's.
	Term      uint64 `json:"term"`
	LastIndex uint64 `json:"last_index"`
	// Serial is of the state that it knows, and Saved of the one on its disk.
	Serial uint64 `json:"serial"`
	Saved  uint64 `json:"saved"`
	// Version is of the topology that it serves, and Error why that is behind.
	Version uint64 `json:"version"`
	Error   string `json:"error,omitempty"`
	Leaving bool   `json:"leaving,omitempty"`
	// Format is the newest that it knows. A release that knows only the first says nothing.
	Format router.Format `json:"format,omitempty"`
}

func (m *member) answerBeat(_ context.Context, b beat) (echo, error) {
	m.shutOutOlder(b.State)
	before := m.local.now()
	if err := m.local.adopt(b.State); err != nil && (before.err == nil || before.err.Error() != err.Error()) {
		m.log.Error("cannot serve the cluster's topology; retrying", "error", err)
	}
	if b.Roster != nil {
		m.roster.Store(&b.Roster)
	}
	if b.Participant == m.participant {
		m.takeLease(b.Serial, m.born.Add(b.Until))
	}
	now := m.local.now()
	e := echo{
		Participant: m.participant, Stamp: time.Since(m.born),
		Term: m.raft.CurrentTerm(), LastIndex: m.raft.LastIndex(),
		Serial: now.known.serial(), Saved: m.dir.read().State.serial(),
		Leaving: m.leaving.Load(), Format: m.newestFormat,
	}
	e.Version, e.Error = now.served()
	return e, nil
}

// drain asks a member to acknowledge a state for one pool.
type drain struct {
	Serial uint64 `json:"serial"`
	Pool   string `json:"pool"`
}

// answerDrain returns this participant once nothing of the pool is in flight
// from before the state, and a restart would not take it back to before either.
func (m *member) answerDrain(ctx context.Context, d drain) (string, error) {
	if err := m.local.changed.until(ctx, func() bool { return m.local.now().known.serial() >= d.Serial }); err != nil {
		return "", err
	}
	now := m.local.now()
	if now.err != nil {
		return "", now.err
	}
	if now.table.Pool(d.Pool) != nil {
		if err := m.config.Proxy.Drain(ctx, d.Pool); err != nil {
			return "", err
		}
	}
	return m.participant, m.dir.written.until(ctx, func() bool { return m.dir.read().State.serial() >= d.Serial })
}

// announcement tells the leader where a member is that has heard no beat.
type announcement struct {
	Member raft.ServerID `json:"member"`
	Addr   string        `json:"addr"`
	// Format is as in an echo.
	Format router.Format `json:"format,omitempty"`
}

// answerAnnounce reports whether the caller has been removed.
func (m *member) answerAnnounce(ctx context.Context, a announcement) (removed bool, err error) {
	if l := m.term.Load(); l != nil {
		return l.hear(ctx, a)
	}
	return false, nil
}

// answerDismiss stops this proxy for good.
func (m *member) answerDismiss(context.Context, struct{}) (struct{}, error) {
	m.stop(errors.Join(ErrRemoved, m.dir.update(func(r *record) { r.Removed = true })))
	return struct{}{}, nil
}

// seekLeader acts when beats stop coming: it calls the election on time, and
// makes itself known in case it has moved or been removed.
func (m *member) seekLeader() {
	const step = 60 * time.Millisecond
	var (
		announced time.Time
		lost      bool
		calls     sync.WaitGroup
	)
	defer calls.Wait()
	for next := time.Duration(0); pause(m.ctx, next, nil); {
		left := m.vouchedFor()
		if next = left - renewBelow; next > 0 {
			if lost {
				m.log.Info("in touch with the leader again", "leader", m.Leader())
				m.rebuffs.Clear()
			}
			next, lost = max(next, step), false
			continue
		}
		next = step/2 + rand.N(step) // jitter, so that voters do not stand at once.
		if left < 0 && !lost && time.Since(m.born) > 2*leaseTime {
			lost = true
			m.log.Warn("no word from a leader; serving the last topology while the markers allow")
		}
		m.hastenElection()
		if time.Since(announced) > leaseTime {
			announced = time.Now()
			for _, server := range m.servers() {
				if server.ID != m.name {
					calls.Go(func() { m.announce(server.Address) })
				}
			}
		}
	}
}

// hastenElection makes Raft notice a silent leader now. Left alone it looks
// every one to two timeouts, which doubles the time without a leader; it looks
// at once when its timeout is shortened.
func (m *member) hastenElection() {
	if m.raft.State() != raft.Follower || time.Since(m.raft.LastContact()) < electionTimeout {
		return
	}
	usual := m.raft.ReloadableConfig()
	longer := usual
	longer.HeartbeatTimeout++
	longer.ElectionTimeout++
	if err := errors.Join(m.raft.ReloadConfig(longer), m.raft.ReloadConfig(usual)); err != nil {
		m.log.Debug("cannot hasten the election", "error", err)
	}
}

func (m *member) announce(to raft.ServerAddress) {
	ctx, cancel := context.WithTimeout(m.ctx, connectWaitLimit)
	defer cancel()
	var removed bool
	err := m.peers.Call(ctx, target(to), methodAnnounce, announcement{m.name, m.advertised(), m.newestFormat}, &removed)
	if errors.Is(err, peer.ErrRefused) || errors.Is(err, peer.ErrSecret) {
		m.rebuffs.Store(to, err)
	} else {
		m.rebuffs.Delete(to)
	}
	if err == nil && removed {
		_, _ = m.answerDismiss(ctx, struct{}{})
	}
}
