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
// clearings, in which that host's readers are turned away, whatever their keys. None is
// turned away twice in one clearing, since a clearing is over before it is back. The figures
// are wire.Resender's.
const (
	mostClearings = 3
	clearingTime  = 8 * time.Millisecond
	// jamMemory is far longer than a read that was turned away takes to come back. Once no
	// read has waited for so long, none is left that has used up its retries.
	jamMemory = 250 * time.Millisecond
)

// clearingInterval returns the time from one clearing to the next, or to the claim's end.
func clearingInterval(life time.Duration) time.Duration { return min(life/10, 100*time.Millisecond) }

// jam is one host's readers that may share a pool of connections, for as long as some are waiting.
type jam struct {
	// waited has when a read last waited on each connection, and seen is the latest of those.
	waited map[uint64]time.Duration
	seen   time.Duration
	// guards has the workers of those connections.
	guards map[*Guard]struct{}
	// clearedAt has when the latest clearings began, newest first, or 0.
	clearedAt [mostClearings]time.Duration
}

// turnsAway takes note of a read that is waiting on a worker, and reports whether a
// clearing applies to it.
func (c *Claims) turnsAway(r *read, g *Guard) bool {
	client, now := r.request.Client, g.host.Now()
	host, resends := client.Resends()
	if !resends || !r.alone() {
		return false
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	j := c.jams[host]
	if j == nil {
		if c.jams == nil {
			c.jams = make(map[netip.Addr]*jam)
		}
		j = &jam{waited: make(map[uint64]time.Duration), guards: make(map[*Guard]struct{})}
		c.jams[host] = j
		c.forgetJamLater(host, g)
	}
	j.waited[client.ID], j.seen, j.guards[g] = now, now, struct{}{}
	return j.clearedAt[0] != 0 && r.arrived < j.clearedAt[0]+clearingTime
}

// forgetJamLater removes a jam once it is over.
func (c *Claims) forgetJamLater(host netip.Addr, g *Guard) {
	g.host.After(jamMemory, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		j, now := c.jams[host], g.host.Now()
		if now-j.seen >= jamMemory {
			delete(c.jams, host)
			return
		}
		maps.DeleteFunc(j.waited, func(_ uint64, at time.Duration) bool { return now-at >= 2*jamMemory })
		c.forgetJamLater(host, g)
	})
}

// mayBeJammed follows the end of a claim's time, and reports whether the claim is to be kept
// for a clearing. If that is a new one, it returns the workers that are to turn readers away.
// In a jam, reads wait on the claim's own connection and on others.
func (c *Claims) mayBeJammed(t target, held *claim, now time.Duration) (jammed bool, guards []*Guard) {
	c.mu.Lock()
	defer c.mu.Unlock()
	j := c.jams[held.host]
	if c.byName[t.name] != held || !held.resends || held.clearings == mostClearings || j == nil {
		return false, nil
	}
	if _, onHolder := j.waited[held.client]; !onHolder || len(j.waited) == 1 {
		return false, nil
	}
	switch newest, oldest := j.clearedAt[0], j.clearedAt[mostClearings-1]; {
	case newest != 0 && now-newest < clearingInterval(t.life): // another claim's serves this one too
	case oldest != 0 && now-oldest < patience(t.life): // the key of a read that all three turned away is not open yet
		return false, nil
	default:
		copy(j.clearedAt[1:], j.clearedAt[:])
		j.clearedAt[0], guards = now, slices.Collect(maps.Keys(j.guards))
	}
	held.clearings++
	return true, guards
}
