package proxy

import "ringproxy/router"

// credit is a client's part of its user's rate. The rate is applied before a request is
// parsed, so one that waits has no batch: it holds up no table or lock, and no timeout runs for it.
type credit struct {
	// bucket is that of account, or nil if the client has no rate.
	account *router.Account
	bucket  *bucket
	// tokens have been taken from the bucket, for the requests that are being parsed.
	tokens int
	// wait is nil unless the client is held.
	wait *rateWait
	// pressed says that its latest tokens had to be waited for.
	pressed bool
	// borrowedAt is what its session held when it last borrowed a token, or 0.
	borrowedAt int
}

// allowance returns how many requests the client may start now. With 0, it has been put in its user's line.
func (c *client) allowance() int {
	k := &c.credit
	if c.home.table.buckets == nil && k.bucket == nil || c.phase != serving {
		return longestRun
	}
	account := c.user()
	if account != k.account {
		c.dropCredit()
		if k.account = account; account != nil {
			k.bucket = c.home.table.buckets[account.Name]
		}
	}
	if k.bucket == nil {
		return longestRun
	}
	if k.tokens == 0 {
		k.tokens = k.bucket.take(c.worker.now)
		switch k.pressed = k.tokens == 0; {
		case !k.pressed:
			k.borrowedAt = 0
		case c.mayBorrow():
			k.bucket.lend()
			k.tokens, k.borrowedAt = 1, c.queuedBytes()
		default:
			c.awaitCredit()
		}
	}
	return k.tokens
}

// mayBorrow reports whether the client is in the middle of a large transaction while others wait
// for room. To hold it would hold them too, so it goes on, and its user waits the longer afterwards.
// The transaction must grow with each request, which bounds what can be borrowed.
func (c *client) mayBorrow() bool {
	return c.worker.proxy.queued.Load() > 0 && c.queuedBytes() > max(smallInput, c.credit.borrowedAt)
}

// queuedBytes is sessionHolds as of the latest request.
func (c *client) queuedBytes() int { return c.session.Buffered() + int(c.reserved.Load()) }

// hurry ends the wait of a held client that may now borrow.
func (c *client) hurry() {
	if k := &c.credit; k.wait != nil && c.mayBorrow() {
		k.bucket.leave(k.wait)
		c.goOnWith(0)
	}
}

func (c *client) goOnWith(tokens int) {
	c.credit.wait, c.credit.tokens, c.credit.borrowedAt = nil, tokens, 0
	c.resume()
	c.returnCredit()
	c.markDirty()
}

func (c *client) awaitCredit() {
	from, wait := c.credit.bucket, new(rateWait)
	wait.grant = func(tokens int) {
		c.worker.loop.Post(func() {
			if c.credit.wait != wait {
				from.giveBack(tokens)
				return
			}
			c.goOnWith(tokens)
		})
	}
	c.credit.wait = wait
	c.overdue = 0 // what is let through later gets its own time to wait for a table or a lease
	from.join(wait)
}

func (k *credit) spend(requests int) { k.tokens = max(k.tokens-requests, 0) }

// returnCredit follows the parsing of input. A request that has partly arrived keeps its
// token, so that a large one waits only once.
func (c *client) returnCredit() {
	k, kept := &c.credit, 0
	if c.incomplete {
		kept = 1
	}
	if k.tokens > kept {
		k.bucket.giveBack(k.tokens - kept)
		k.tokens, k.borrowedAt = kept, 0
	}
}

// dropCredit takes the client out of its user's rate.
func (c *client) dropCredit() {
	k := &c.credit
	if k.wait != nil {
		k.bucket.leave(k.wait)
	}
	if k.tokens > 0 {
		k.bucket.giveBack(k.tokens)
	}
	*k = credit{}
}

// heldBack reports whether the client's next request waits for its user's rate, or for its turn to log in.
func (c *client) heldBack() bool { return c.credit.wait != nil || c.login.waiting != nil }
