package testbed

import (
	"errors"
	"io"
	"net"
	"sync"
)

// Relay forwards TCP connections to a target, and imitates a bad network.
type Relay struct {
	Addr string

	t      T
	target string

	mu       sync.Mutex
	resumed  sync.Cond    // signals the end of a stall
	listener net.Listener // nil while cut
	stalled  bool
	flows    map[*flow]bool // true once dropped
	accepted int
}

// flow is one relayed connection.
type flow struct{ client, server *net.TCPConn }

func (f *flow) close() {
	f.client.Close()
	f.server.Close()
}

// StartRelay starts a relay on loopback.
func StartRelay(t T, target string) *Relay {
	t.Helper()
	r := &Relay{Addr: FreeAddr(t), t: t, target: target, flows: map[*flow]bool{}}
	r.resumed.L = &r.mu
	t.Cleanup(r.Cut)
	r.Restore()
	return r
}

// Cut closes every connection and refuses new ones until Restore.
func (r *Relay) Cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.listener != nil {
		r.listener.Close()
		r.listener = nil
	}
	for f := range r.flows {
		f.close()
		r.flows[f] = true
	}
	r.resumed.Broadcast()
}

// Stall holds back the bytes of all connections, old and new, until Restore
// delivers them.
func (r *Relay) Stall() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stalled = true
}

// Drop silently discards all further traffic of the present connections, like
// a firewall that has forgotten them. New connections work.
func (r *Relay) Drop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for f := range r.flows {
		r.flows[f] = true
	}
	r.resumed.Broadcast()
}

// Restore undoes Cut and Stall.
func (r *Relay) Restore() {
	r.t.Helper()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.stalled = false
	r.resumed.Broadcast()
	if r.listener == nil {
		Retry(r.t, "the relay's port", func() (err error) {
			r.listener, err = net.Listen("tcp", r.Addr)
			return err
		})
		go r.accept(r.listener)
	}
}

// Accepted returns how many connections the relay has forwarded in all.
func (r *Relay) Accepted() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.accepted
}

func (r *Relay) accept(listener net.Listener) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return
		}
		go r.serve(client)
	}
}

func (r *Relay) serve(client net.Conn) {
	server, err := net.DialTimeout("tcp", r.target, Patience)
	if err != nil {
		client.Close()
		return
	}
	f := &flow{client.(*net.TCPConn), server.(*net.TCPConn)}
	defer f.close()
	if !r.admit(f) {
		return
	}
	var directions sync.WaitGroup
	directions.Go(func() { r.pump(f, f.server, f.client) })
	directions.Go(func() { r.pump(f, f.client, f.server) })
	directions.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	delete(r.flows, f)
}

func (r *Relay) admit(f *flow) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.listener == nil {
		return false
	}
	r.flows[f] = false
	r.accepted++
	return true
}

// pump copies one direction of a flow, and then its ending.
func (r *Relay) pump(f *flow, to, from *net.TCPConn) {
	buf := make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		if !r.passes(f) {
			if err != nil {
				return
			}
			continue
		}
		if err == nil {
			_, err = to.Write(buf[:n])
		}
		if errors.Is(err, io.EOF) && to.CloseWrite() == nil {
			return
		}
		if err != nil {
			f.close()
			return
		}
	}
}

// passes waits out a stall and reports whether the flow still carries traffic.
func (r *Relay) passes(f *flow) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.stalled && !r.flows[f] {
		r.resumed.Wait()
	}
	return !r.flows[f]
}
