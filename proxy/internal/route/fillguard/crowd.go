package fillguard

import (
	"time"

	"ringproxy/proxy/internal/route"
)

// crowd is one proxy's readers of a key who have found its claim taken, from the first of
// them until the key is written or they stop coming. Once that has lasted as long as a
// read may wait, the key is open: nobody is filling it, so nobody waits for it. That also
// serves the readers who are queued in their own process for a connection.
type crowd struct {
	// since is when the first of them arrived, and seen when one last missed the key.
	since, seen time.Duration
	// passed has the clients that were given the miss without the claim.
	passed    map[uint64]bool
	stopTimer func()
}

// patience returns how long a read may wait under a rule. That allows for a second loader
// if the first dies, and leaves time to answer within twice the rule's.
func patience(life time.Duration) time.Duration { return life * 9 / 5 }

// crowdLives is how many times the rule's time a crowd lasts at most, since its key may
// be written and deleted unseen, through another proxy.
const crowdLives = 10

// crowdMemory returns how long a crowd outlasts its last reader.
func crowdMemory(life time.Duration) time.Duration { return max(life, pollMemory) }

func (c *crowd) over(life, now time.Duration) bool {
	return now-c.seen >= crowdMemory(life) || now-c.since >= crowdLives*life
}

// isOpen reports whether a reader who has just missed a key may have that miss at once.
func (c *Claims) isOpen(t target, now time.Duration) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	crowd := c.crowds[t.name]
	if crowd == nil || crowd.over(t.life, now) {
		return false
	}
	crowd.seen = now
	return now-crowd.since >= patience(t.life)
}

// excuses reports whether a read that has found its claim taken is to get the miss anyway.
//
// A client that holds a claim may be one thread, which reads the key again or reads another
// before it fills any. It may also be many. So each crowd has one spare miss for such a
// client. A pipeline is not acted on until all its replies have come, so two that each hold
// a claim could wait for each other. Those get one miss each.
func (c *Claims) excuses(r *read, host route.Host) bool {
	t, client, now, pipelined := r.contested, r.request.Client.ID, host.Now(), !r.alone()
	c.mu.Lock()
	defer c.mu.Unlock()
	crowd := c.join(t, r.arrived, host)
	if now-crowd.since >= patience(t.life) {
		return true
	}
	held := c.byName[t.name]
	holdsThis := held != nil && held.client == client
	if c.counts[client] == 0 || len(crowd.passed) > 0 && (holdsThis || !pipelined || crowd.passed[client]) {
		return false
	}
	if crowd.passed == nil {
		crowd.passed = make(map[uint64]bool)
	}
	crowd.passed[client] = true
	return true
}

// join returns a key's crowd, which it starts if there is none. The caller holds mu.
func (c *Claims) join(t target, arrived time.Duration, host route.Host) *crowd {
	now, found := host.Now(), c.crowds[t.name]
	if found == nil || found.over(t.life, now) {
		if found != nil {
			found.stopTimer()
		} else if c.crowds == nil {
			c.crowds = make(map[string]*crowd)
		}
		found = &crowd{since: arrived}
		c.crowds[t.name] = found
		c.forgetLater(t, found, host)
	}
	found.seen = now
	return found
}

// forgetLater removes a crowd once it is over. The caller holds mu.
func (c *Claims) forgetLater(t target, crowd *crowd, host route.Host) {
	crowd.stopTimer = host.After(crowdMemory(t.life), func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		switch {
		case c.crowds[t.name] != crowd:
		case crowd.over(t.life, host.Now()):
			delete(c.crowds, t.name)
		default:
			c.forgetLater(t, crowd, host)
		}
	})
}

// disperse ends the crowd of a key that has been written.
func (c *Claims) disperse(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if crowd := c.crowds[name]; crowd != nil {
		crowd.stopTimer()
		delete(c.crowds, name)
	}
}
