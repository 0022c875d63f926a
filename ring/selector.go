package ring

import (
	"fmt"
	"net"
	"slices"
)

// Selector is a gomemcache ServerSelector, for an app that shards by itself
// and wants its keys where a proxy with the same Config would put them:
//
//	selector, err := ring.NewSelector(config, addrs)
//	client := memcache.NewFromSelector(selector)
type Selector struct {
	ring  *Ring
	addrs []net.Addr
}

// NewSelector builds a Selector in which addrs[i] is the server of c.Nodes[i].
func NewSelector(c Config, addrs []net.Addr) (*Selector, error) {
	if len(addrs) != len(c.Nodes) {
		return nil, fmt.Errorf("%d addresses for %d nodes; give one for each", len(addrs), len(c.Nodes))
	}
	r, err := New(c)
	if err != nil {
		return nil, err
	}
	return &Selector{r, slices.Clone(addrs)}, nil
}

// PickServer returns the address of the key's node. It never fails.
func (s *Selector) PickServer(key string) (net.Addr, error) {
	return s.addrs[s.ring.Owner([]byte(key))], nil
}

// Each calls f with every node's address, and stops at the first error.
func (s *Selector) Each(f func(net.Addr) error) error {
	for _, addr := range s.addrs {
		if err := f(addr); err != nil {
			return err
		}
	}
	return nil
}
