package proxy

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
