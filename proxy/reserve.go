package proxy

// Reserve keeps a quarter of total_buffer for everything else, so that what is
// reserved is seldom the reason for which a client is closed.
func (p *peer) Reserve(bytes int) bool {
	c, proxy := p.client, p.client.worker.proxy
	room := max(proxy.totalBuffer.Load()/4*3, proxy.largestReply.Load())
	more := int64(bytes) - c.reserved.Load()
	if proxy.reserved.Add(more) > room && more > 0 {
		proxy.reserved.Add(-more)
		return false
	}
	if c.reserved.Store(int64(bytes)); more < 0 {
		c.worker.loop.Post(c.reportFreed)
	}
	return true
}

// reportFreed tells the other workers at once that the client holds less. Until the
// next sweep, they would otherwise close the client that takes up the room.
func (c *client) reportFreed() {
	if !c.closed() {
		c.recount()
	}
	c.worker.report()
}
