package proxy

func (p *peer) Push(frame []byte) {
	c := p.client
	c.worker.loop.Post(func() {
		if !c.quitting {
			c.say(frame)
		}
	})
}
