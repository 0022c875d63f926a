package proxy

import (
	"hash/maphash"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"ringproxy/internal/secret"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// A worker checks its clients' passwords, and closes the clients that are no user.

const (
	// loginTime is how long a client may stay without logging in.
	loginTime = 30 * time.Second
	// strangerChecks is how often in that time a worker looks for those that have.
	strangerChecks = 30
)

// logins is what the workers share for that.
type logins struct {
	guesses guessLimit
	seed    maphash.Seed
	// allowed is loginTime, unless a test has shortened it.
	allowed time.Duration

	wrong                         atomic.Uint64 // since the last line of the log
	wrongComplaint, lateComplaint rate.Sometimes
}

func (l *logins) init() {
	l.seed, l.allowed = maphash.MakeSeed(), loginTime
	l.wrongComplaint.Interval, l.lateComplaint.Interval = complaintInterval, complaintInterval
}

// loginTurn is a client's place among those who try passwords.
type loginTurn struct {
	// waiting is the attempt at the start of its input, while that must wait.
	waiting *attempt
	// come says that the wait is over.
	come bool
}

// Internal is for wire.Peer.
func (p *peer) Internal() bool { return p.internal }

// CheckPassword is for wire.Peer.
func (p *peer) CheckPassword(account *router.Account, password []byte) wire.Verdict {
	c := p.client
	w, logins := c.worker, &c.worker.proxy.logins
	var user router.User
	if account != nil {
		user = account.User
	}
	right := secret.Matches(user.Password, password) || account != nil && user.Password == ""
	if !c.login.come {
		a := &attempt{right: right, digest: maphash.Bytes(logins.seed, password), proceed: func() { w.loop.Post(c.takeLoginTurn) }}
		if !logins.guesses.try(newGuessSource(c.home.pool.name, user.Name, p.addr.Addr()), a, w.now) {
			c.login.waiting = a
			return wire.Later
		}
	}
	if c.login.come = false; right {
		return wire.Right
	}
	c.home.counts.WrongPasswords++
	logins.wrong.Add(1)
	logins.wrongComplaint.Do(func() {
		// A name that is no user's may be a password in the wrong place, so it stays out.
		w.proxy.log.Warn("a client gave a wrong name or password",
			"pool", c.home.pool.name, "client", p.Addr(), "user", user.Name, "times", logins.wrong.Swap(0))
	})
	if c.lateToLogIn() {
		c.noteLateLogin()
		c.enter(quitting)
	}
	return wire.Wrong
}

func (c *client) takeLoginTurn() {
	if c.login.waiting != nil {
		c.login = loginTurn{come: true}
		c.resume()
		c.markDirty()
	}
}

// reviewLoginTurn follows a client that is leaving. It loses its turn if the proxy is stopping,
// or if others wait: connections that hang up at once could make a line of any length.
func (c *client) reviewLoginTurn() {
	if a := c.login.waiting; a != nil && (c.phase != serving || c.worker.proxy.logins.guesses.crowded(a)) {
		c.dropLoginTurn()
		c.enter(quitting)
	}
}

func (c *client) dropLoginTurn() {
	if c.login.waiting != nil {
		c.worker.proxy.logins.guesses.withdraw(c.login.waiting)
		c.login.waiting = nil
	}
}

// user returns the client's account, or nil if it has yet to log in.
func (c *client) user() *router.Account { return c.session.(wire.Accounted).Account() }

// expectLogin starts the client's time to log in, if it has to.
func (c *client) expectLogin() {
	w := c.worker
	if c.home.env.Routes.Anonymous != nil || c.ended || c.user() != nil {
		return
	}
	if _, timed := w.strangers[c]; !timed {
		w.strangers[c] = w.now
	}
}

// closeStrangers closes the clients whose time to log in is over, unless it is the proxy that keeps them waiting.
func (w *worker) closeStrangers() {
	logins := &w.proxy.logins
	if len(w.strangers) == 0 || w.now-w.strangersSeen < logins.allowed/strangerChecks {
		return
	}
	w.strangersSeen = w.now
	for c := range w.strangers {
		switch {
		case c.parsesNoMore() && c.out.Len() == 0 || c.user() != nil:
			delete(w.strangers, c)
		case c.lateToLogIn() && c.login.waiting == nil:
			c.noteLateLogin()
			c.close()
		}
	}
}

func (c *client) lateToLogIn() bool {
	since, timed := c.worker.strangers[c]
	return timed && c.worker.now-since >= c.worker.proxy.logins.allowed && c.user() == nil
}

func (c *client) noteLateLogin() {
	p := c.worker.proxy
	c.home.counts.NeverLoggedIn++
	p.logins.lateComplaint.Do(func() {
		p.log.Warn("closed a client that did not log in", "pool", c.home.pool.name, "client", c.peer.Addr(), "within", p.logins.allowed)
	})
}

// reviseClients follows a change of the pool's users, before any more requests are read.
func (h *workerPool) reviseClients() {
	for c := range h.worker.clients {
		if c.home == h && !c.ended && !c.session.(wire.Reviser).Revise() {
			c.close()
		}
	}
}
