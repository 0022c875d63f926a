package proxy

// Crossed counts a request that took locks, by the prefixes of its keys.
func (p *peer) Crossed(keys [][]byte) {}
