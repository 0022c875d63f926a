// Package peer connects the proxies of a cluster. One port carries Raft's
// streams and calls between proxies, under mutual TLS derived from the shared
// secret. A connection is used only once both ends have agreed on a version of
// the protocol, on the cluster, and on who was meant to answer:
//
//	node, err := peer.Listen(peer.Options{Addr: "127.0.0.1:7401"})
//	node.Handle("ping", ping)
//	node.Serve()
//	err = node.Call(ctx, peer.Target{Addr: other}, "ping", request, &response)
package peer

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"ringproxy/ha"
	"ringproxy/router"
)

const (
	// handshakeTimeout bounds connecting, TLS and the greeting together.
	handshakeTimeout = 5 * time.Second
	// connectTimeout is shorter, since the kernel's own retries slow down.
	connectTimeout = 2 * time.Second
	// maxHandshakes is how many callers may be unauthenticated at once. The
	// oldest makes room for a new one, so silent callers cannot shut peers out.
	maxHandshakes = 128
	// maxConnections is how many connections may be open at once.
	maxConnections = 4096
)

// Options describe this end.
type Options struct {
	// Addr is the address to listen on.
	Addr string
	// SecretFile holds one secret a line, and is reread when it changes. Two
	// proxies connect if they share any. Without it Addr must be on loopback.
	SecretFile string
	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

// Target is whom to reach.
type Target struct {
	Addr string
	// Member must be the one that answers at Addr. If it is empty, the caller
	// comes as a stranger, and whoever answers will do.
	Member string
}

// identity is who this end is.
type identity struct{ cluster, member string }

// Node is one proxy's end of all connections to its peers.
type Node struct {
	listener net.Listener
	keys     *keyring
	log      *slog.Logger
	refusals rate.Sometimes
	identity atomic.Pointer[identity]
	required atomic.Int64 // the oldest version that members may speak
	methods  map[string]method
	streams  chan net.Conn // accepted for Raft
	// leaderStream is nil unless HandleLeaderStream was called.
	leaderStream func(net.Conn)

	ctx     context.Context // ends at Close
	stop    context.CancelFunc
	running sync.WaitGroup

	mu         sync.Mutex
	handshakes []net.Conn // oldest first
	open       map[*conn]struct{}
	idle       map[Target][]*conn
}

type method struct {
	handler   ha.Handler
	strangers bool
}

// Listen opens the port. Nobody is answered before Serve.
func Listen(opts Options) (*Node, error) {
	n := &Node{
		keys:     &keyring{file: opts.SecretFile},
		log:      opts.Logger,
		refusals: rate.Sometimes{Interval: 10 * time.Second},
		methods:  make(map[string]method),
		streams:  make(chan net.Conn),
		open:     make(map[*conn]struct{}),
		idle:     make(map[Target][]*conn),
	}
	if n.log == nil {
		n.log = slog.Default()
	}
	if _, err := n.keys.current(); err != nil {
		return nil, err
	}
	addr, err := net.ResolveTCPAddr("tcp", opts.Addr)
	if err != nil {
		return nil, fmt.Errorf("peer address: %w", err)
	}
	if opts.SecretFile == "" && !addr.IP.IsLoopback() {
		return nil, fmt.Errorf("peer address %s is not on loopback; pass --secret-file with the same secret on every proxy", opts.Addr)
	}
	if n.listener, err = net.ListenTCP(router.ListenNetwork(addr.String()), addr); err != nil {
		return nil, fmt.Errorf("peer address: %w", err)
	}
	n.identity.Store(new(identity))
	n.ctx, n.stop = context.WithCancel(context.Background())
	return n, nil
}

// Addr returns the address that the node listens on.
func (n *Node) Addr() string { return n.listener.Addr().String() }

// Identify makes this end a member of a cluster, and closes the connections
// that it made or accepted as any other member. Until then it can only call
// and be called as a stranger.
func (n *Node) Identify(cluster, member string) {
	if old := n.identity.Swap(&identity{cluster, member}); *old != (identity{}) {
		n.closeWhere(func(*conn) bool { return true })
	}
}

// Handle answers a method for the members of this end's cluster. It must be
// called before Serve.
func (n *Node) Handle(name string, h ha.Handler) { n.methods[name] = method{handler: h} }

// HandleStrangers answers a method for anyone who has the secret. It must be
// called before Serve.
func (n *Node) HandleStrangers(name string, h ha.Handler) { n.methods[name] = method{h, true} }

// Serve starts answering, in the background.
func (n *Node) Serve() {
	n.running.Go(n.accept)
	if n.keys.file != "" {
		n.running.Go(n.dropRetired)
	}
}

// Close ends every connection and waits for the handlers to return.
func (n *Node) Close() {
	n.stop()
	_ = n.listener.Close()
	n.closeWhere(func(*conn) bool { return true })
	n.running.Wait()
}

// dropRetired closes connections made with a secret that has left the file.
func (n *Node) dropRetired() {
	tick := time.NewTicker(time.Second)
	defer tick.Stop()
	for {
		select {
		case <-n.ctx.Done():
			return
		case <-tick.C:
		}
		if keys, err := n.keys.current(); err == nil {
			n.closeWhere(func(c *conn) bool { return keys.named(c.key) == nil })
		}
	}
}

func (n *Node) closeWhere(doomed func(*conn) bool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	for c := range n.open {
		if doomed(c) {
			_ = c.socket.Close()
			delete(n.open, c)
		}
	}
}

// conn is an authenticated connection.
type conn struct {
	net.Conn
	socket    net.Conn // under the TLS
	key       string   // the name of the key that authenticated it
	node      *Node
	idleSince time.Time
	// version is the one agreed on, or 0 where Require does not apply. Node.mu guards it.
	version int
}

func (n *Node) track(c *conn) error {
	n.mu.Lock()
	defer n.mu.Unlock()
	switch {
	case n.ctx.Err() != nil:
		return net.ErrClosed
	case len(n.open) >= maxConnections:
		return errors.New("too many connections between proxies")
	}
	n.open[c] = struct{}{}
	return nil
}

// Close skips TLS's closing alert, which can block on a peer that is frozen.
func (c *conn) Close() error {
	c.node.mu.Lock()
	delete(c.node.open, c)
	c.node.mu.Unlock()
	return c.socket.Close()
}
