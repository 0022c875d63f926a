package proxy

import (
	"container/list"
	"net"
	"sync"
)

// gate bounds the buffers into which one server's private connections read large
// replies. Each server has its own, so one that stalls holds up no other.
//
// Readers are served in order. The first may always have what it asks for, so
// the buffers take at most the gate's width and one reply, and readers that each
// need more never wait for one another. The zero value is ready.
type gate struct {
	mu     sync.Mutex
	width  int
	used   int
	places list.List // of *gatePlace
}

// gatePlace is one reply's claim on a gate.
type gatePlace struct {
	gate         *gate
	element      *list.Element
	held, wanted int
	granted      chan struct{}
}

// enter gives a reply the last place, and sets the gate's width.
func (g *gate) enter(width int) *gatePlace {
	g.mu.Lock()
	defer g.mu.Unlock()
	p := &gatePlace{gate: g, granted: make(chan struct{}, 1)}
	p.element, g.width = g.places.PushBack(p), width
	return p
}

// grow waits until the place holds size bytes, which is more than it does. It fails
// if the channel is closed first.
func (p *gatePlace) grow(size int, closed <-chan struct{}) error {
	g := p.gate
	g.mu.Lock()
	p.wanted = size
	g.grant()
	g.mu.Unlock()
	select {
	case <-p.granted:
		return nil
	case <-closed:
		return net.ErrClosed
	}
}

// leave gives the place up.
func (p *gatePlace) leave() {
	g := p.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	g.places.Remove(p.element)
	g.used -= p.held
	g.grant()
}

// grant needs the lock.
func (g *gate) grant() {
	for e := g.places.Front(); e != nil; e = e.Next() {
		p := e.Value.(*gatePlace)
		more := p.wanted - p.held
		if more == 0 {
			continue
		}
		if g.used+more > g.width && e != g.places.Front() {
			return
		}
		g.used, p.held = g.used+more, p.wanted
		p.granted <- struct{}{}
	}
}
