package fillguard

import (
	"maps"
	"net/netip"
	"slices"
	"time"
)

// A process with more readers than connections can jam: waiting reads take every
// connection, and the loader's write queues in the process behind the other reads. A miss
// would free a connection, at the cost of a load. So would an error that the client's library
// answers by queueing the read again, behind that write, and that costs none.
//
// A claim that runs out with such a client's readers waiting is therefore kept for a few
// clearings, in which those readers are turned away. None is turned away twice in one
// clearing, since a clearing is over before it is back. The figures are wire.Resender's.
const (
	mostClearings = 3
	clearingTime  = 8 * time.Millisecond
)

// clearingInterval returns the time from one clearing to the next, or to the claim's end.
func clearingInterval(life time.Duration) time.Duration { return min(life/10, 100*time.Millisecond) }

// jam is what a claim knows of the readers that may share a pool with its client.
type jam struct {
	// resends and host are as route.Connection.Resends gives them for the claim's client.
	resends bool
	host    netip.Addr
	// guards has the workers on which such readers wait. onHolder says that one of them is on
	// the claim's connection, as one must be in a jam, and onOther that one is not.
	guards            map[*Guard]struct{}
	onHolder, onOther bool
	// clearedAt is when the last clearing began, or 0.
	clearedAt time.Duration
}

// turnsAway takes note of a read that is waiting on a worker, and reports whether a
// clearing applies to it.
func (c *Claims) turnsAway(r *read, g *Guard) bool {
	client := r.request.Client
	host, resends := client.Resends()
	if !resends || !r.alone() {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	held := c.byName[r.contested.name]
	if held == nil || !held.jam.resends || held.jam.host != host {
		return false
	}
	j := &held.jam
	if j.guards == nil {
		j.guards = make(map[*Guard]struct{})
	}
	j.guards[g] = struct{}{}
	j.onHolder, j.onOther = j.onHolder || held.client == client.ID, j.onOther || held.client != client.ID
	return j.clearedAt != 0 && r.arrived < j.clearedAt+clearingTime
}

// beginClearing follows the end of a claim's time. It returns the workers that are to turn
// readers away, or none if the claim is to end.
func (c *Claims) beginClearing(name string, held *claim, now time.Duration) []*Guard {
	c.mu.Lock()
	defer c.mu.Unlock()
	crowd, j := c.crowds[name], &held.jam
	if c.byName[name] != held || crowd == nil || crowd.clearings == mostClearings || !j.onHolder || !j.onOther {
		return nil
	}
	crowd.clearings++
	j.clearedAt = now
	return slices.Collect(maps.Keys(j.guards))
}
