package proxy

import "time"

// AllowForLogin replaces loginTime. It must come before Apply.
func (p *Proxy) AllowForLogin(d time.Duration) { p.logins.allowed = d }

// PollRecords counts the claims that the workers remember readers waiting for.
func (p *Proxy) PollRecords() (n int) {
	for _, w := range p.workers {
		w.call(func() {
			for _, s := range w.pools {
				n += s.guard.Awaited()
			}
		})
	}
	return n
}
