package cluster

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"ringproxy/internal/certs"
	"ringproxy/router"
)

// spreadWait is how long a change of Access waits for members that answer but lag.
const spreadWait = 2 * time.Second

// Access is who may use the admin API besides the holders of the secret. It is
// committed beside the topology, whose version it leaves alone.
type Access struct {
	Tokens []Token `json:"tokens,omitempty"`
	// Exposures are oldest first.
	Exposures []Exposure `json:"exposures,omitempty"`
}

// Token is what the cluster keeps of a token.
type Token struct {
	Name string `json:"name"`
	Role string `json:"role"`
	certs.Verifier
	Created   time.Time `json:"created"`
	CreatedBy string    `json:"created_by"`
	Expires   time.Time `json:"expires,omitzero"`
}

// Exposure says that a secret or a token has reached a proxy unencrypted.
type Exposure struct {
	// Credential is the name of its certs.Verifier.
	Credential string    `json:"credential"`
	At         time.Time `json:"at"`
	From       string    `json:"from"`
	Proxy      string    `json:"proxy"`
}

// keeper is a Leader that also commits what lies outside the topology.
type keeper interface {
	commitAccess(ctx context.Context, follow func(*state) (*state, error)) (behind []string, err error)
	commitHistory(ctx context.Context, entries []HistoryEntry) error
}

// Access returns the newest that this proxy has heard of. Nobody may change it.
func (c *Cluster) Access() Access {
	if known := c.local.now().known; known != nil {
		return known.Access
	}
	return Access{}
}

// ChangeAccess, on the leader, commits what change makes of a copy of the newest
// Access. It returns once the members have that, and names those that do not.
func (c *Cluster) ChangeAccess(ctx context.Context, change func(*Access) error) (behind []string, err error) {
	k, err := c.keeper()
	if err != nil {
		return nil, err
	}
	return k.commitAccess(ctx, func(base *state) (*state, error) {
		next := *base
		next.Serial++
		next.Access = Access{slices.Clone(base.Access.Tokens), slices.Clone(base.Access.Exposures)}
		return &next, change(&next.Access)
	})
}

func (c *Cluster) keeper() (keeper, error) {
	leading := c.leading()
	if leading == nil {
		return nil, ErrNotLeader
	} else if c.Upgrading() {
		return nil, fmt.Errorf("%w; %s", ErrOldFormat, FormatAwaits(c.Leader(), c.Status().Proxies))
	}
	return leading.Leader.(keeper), nil
}

// Upgrading reports whether the cluster cannot keep tokens or a history yet,
// because a member of the first release would drop them.
func (c *Cluster) Upgrading() bool {
	known := c.local.now().known
	return known != nil && known.format() < router.FormatStamps
}

// Unconfirmed returns for how long this proxy may have been missing commits.
func (c *Cluster) Unconfirmed() time.Duration {
	if c.peers == nil {
		return 0
	}
	m := c.member.Load()
	if m == nil {
		return math.MaxInt64
	}
	m.leasing.Lock()
	defer m.leasing.Unlock()
	if m.vouched.Equal(m.born) { // it has heard from no leader since it started
		return math.MaxInt64
	}
	return max(time.Since(m.vouched), 0)
}

func (l *leader) commitAccess(ctx context.Context, follow func(*state) (*state, error)) (behind []string, err error) {
	committed, err := l.advance(ctx, follow)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, spreadWait)
	defer cancel()
	_ = l.until(ctx, func() bool { // whoever lags at the end is named below
		return l.everyFollower(func(f *follower) bool { return f.echo.Serial >= committed.Serial || f.failure != nil })
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range l.followers {
		if f.echo.Serial < committed.Serial {
			behind = append(behind, ProxyID(string(f.name)))
		}
	}
	slices.Sort(behind)
	return behind, nil
}

func (a *alone) commitAccess(ctx context.Context, follow func(*state) (*state, error)) ([]string, error) {
	done, err := takeTurn(ctx, a.ctx, a.turn)
	if err != nil {
		return nil, err
	}
	defer done()
	next, err := follow(a.local.now().known)
	if err == nil {
		err = a.save(next)
	}
	if err != nil {
		return nil, err
	}
	return nil, a.local.adopt(next)
}
