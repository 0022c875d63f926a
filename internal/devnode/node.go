// Package devnode is a small cache server that speaks Redis or memcached, so that
// ringproxy can be tried with nothing else installed. It keeps strings,
// counters and TTLs under a byte limit, and answers what the proxy and its key
// mover ask of a real server. Commands take effect one at a time.
//
//	n, err := node.Start(node.Config{Protocol: router.Redis, Listen: "127.0.0.1:0"})
//	defer n.Close()
//
// It has no passwords, persistence or replication.
package devnode

import (
	"bufio"
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"ringproxy/internal/store"
	"ringproxy/router"
)

// DefaultMemory is the Memory of a Config that states none.
const DefaultMemory = 64 << 20

const (
	minMemory   = 1 << 10
	maxClients  = 10000
	flushAt     = 64 << 10
	acceptPause = 50 * time.Millisecond
)

// Config describes a node.
type Config struct {
	Protocol router.Protocol
	// Listen is host:port, or the path of a Unix socket.
	Listen string
	// Memory is the most bytes of items.
	Memory int64
	// Eviction names the policy; the default is "lru".
	Eviction string
}

// Validate reports what is wrong with a Config. Start calls it.
func (c Config) Validate() error {
	switch {
	case c.Protocol != router.Redis && c.Protocol != router.Memcached:
		return fmt.Errorf("the protocol is %q; use redis or memcached", c.Protocol)
	case c.Listen == "":
		return errors.New("there is no address to listen on; give one such as 127.0.0.1:7001")
	case c.Memory != 0 && c.Memory < minMemory:
		return fmt.Errorf("%d bytes of memory is too little; give a size such as 64MiB", c.Memory)
	}
	_, err := store.NewPolicy(c.Eviction)
	return err
}

// Node is a running server.
type Node struct {
	listener net.Listener
	protocol router.Protocol
	memory   int64
	runID    string
	started  time.Time
	running  sync.WaitGroup

	mu       sync.Mutex // held for the length of a command
	store    *store.Store
	clients  map[uint64]*client
	lastID   uint64
	watchers map[store.Key]map[*redisSession]bool
	closed   bool
}

// Start listens, and serves until Close.
func Start(config Config) (*Node, error) {
	n, err := newNode(config)
	if err != nil {
		return nil, err
	}
	if n.listener, err = net.Listen(router.ListenNetwork(config.Listen), config.Listen); err != nil {
		return nil, err
	}
	n.running.Go(n.accept)
	return n, nil
}

func newNode(config Config) (*Node, error) {
	if err := config.Validate(); err != nil {
		return nil, err
	}
	memory := cmp.Or(config.Memory, DefaultMemory)
	policy, _ := store.NewPolicy(config.Eviction) // it is valid
	var id [20]byte
	_, _ = rand.Read(id[:])
	n := &Node{
		protocol: config.Protocol, memory: memory, runID: fmt.Sprintf("%x", id), started: time.Now(),
		store:   store.New(memory, policy, time.Now),
		clients: map[uint64]*client{}, watchers: map[store.Key]map[*redisSession]bool{},
	}
	n.store.Changed = n.spoilWatches
	return n, nil
}

// Addr returns the address that the node listens on.
func (n *Node) Addr() string { return n.listener.Addr().String() }

// Close stops the node and hangs up on its clients.
func (n *Node) Close() error {
	err := n.listener.Close()
	n.mu.Lock()
	n.closed = true
	for _, c := range n.clients {
		c.kill()
	}
	n.mu.Unlock()
	n.running.Wait()
	return err
}

func (n *Node) accept() {
	for {
		conn, err := n.listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // out of descriptors, until a client leaves
			time.Sleep(acceptPause)
		default:
			n.running.Go(func() { n.serve(conn, conn.RemoteAddr().String()) })
		}
	}
}

// session is one protocol's side of a client.
type session interface {
	// next reads and runs one command. An error ends the connection.
	next() error
	// end is called with the node locked.
	end()
}

func (n *Node) serve(conn io.ReadWriteCloser, addr string) {
	defer func() { _ = conn.Close() }()
	c := &client{node: n, conn: conn, addr: addr}
	c.in = bufio.NewReaderSize(c, 16<<10)
	var s session = &redisSession{client: c}
	refusal := "-ERR max number of clients reached\r\n"
	if n.protocol == router.Memcached {
		s, refusal = &memcachedSession{client: c}, "ERROR Too many open connections\r\n"
	}
	if !n.admit(c) {
		_, _ = io.WriteString(conn, refusal)
		return
	}
	for s.next() == nil {
		if len(c.out) >= flushAt && c.flush() != nil {
			break
		}
	}
	_ = c.flush()
	n.mu.Lock()
	defer n.mu.Unlock()
	s.end()
	delete(n.clients, c.id)
}

func (n *Node) admit(c *client) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.closed || len(n.clients) >= maxClients {
		return false
	}
	n.lastID++
	c.id, n.clients[n.lastID] = n.lastID, c
	return true
}
