package move

import "fmt"

// vetFlushes ends an attempt during which a server was flushed without the proxies'
// knowledge: a receiver would lack its copies, and those of a giver would bring
// old values back. Its first call only takes the servers' counts.
func (c *copier) vetFlushes() error {
	if c.options.Cold {
		return nil
	}
	return onEach(union(c.givers, c.receivers), func(addr string) error {
		count, err := c.servers[addr].Flushes()
		c.mu.Lock()
		defer c.mu.Unlock()
		before, counted := c.flushes[addr]
		if c.flushes[addr] = count; err == nil && counted && count > before {
			return interruption{fmt.Errorf("server %s was flushed", addr)}
		}
		return err
	})
}
