package cluster

import (
	"context"
	"errors"
	"time"

	"ringproxy/router"
)

// vetPoll is the pause after Config.Vet has postponed the founding.
const vetPoll = 250 * time.Millisecond

// ErrPostponed, wrapped in an error of Config.Vet, means that it cannot tell yet.
// Nothing is stored or served, and it is called again.
var ErrPostponed = errors.New("no cluster is founded yet")

// Postponed says why the founding of a cluster waits, if it does. Under Expect
// that may be the reason of the proxy that is to found it.
func (c *Cluster) Postponed() string {
	reason, _ := c.postponed.Load().(string)
	return reason
}

// vet calls Config.Vet, and pauses if that postpones the founding.
func (c *Cluster) vet(ctx context.Context, file *router.Topology) error {
	if c.config.Vet == nil {
		return nil
	}
	err := c.config.Vet(ctx, file)
	if !errors.Is(err, ErrPostponed) {
		c.postponed.Store("")
		return err
	}
	c.postponed.Store(err.Error())
	if !pause(ctx, vetPoll, nil) {
		return ctx.Err()
	}
	return err
}

// awaitFirstState is firstState for a proxy that has no cluster to join meanwhile.
func (c *Cluster) awaitFirstState(ctx context.Context) (*state, error) {
	var remind time.Time
	for {
		first, err := c.firstState(ctx)
		if !errors.Is(err, ErrPostponed) {
			return first, err
		}
		if time.Now().After(remind) {
			remind = time.Now().Add(lobbyReminder)
			c.log.Warn("waiting to found a cluster", "reason", err)
		}
	}
}
