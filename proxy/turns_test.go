package proxy

import (
	"log/slog"
	"net/netip"
	"path/filepath"
	"strconv"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/proxy/internal/netio"
	"ringproxy/proxy/internal/wire"
	"ringproxy/ring"
	"ringproxy/router"
)

// fakeSocket gives what the test has put in it, and records each write.
type fakeSocket struct {
	netio.Socket
	input  string
	writes []string
	closed bool
	// full makes it take nothing, like the socket of a client that does not read.
	full bool
}

func (s *fakeSocket) Read(p []byte) (int, error) {
	n := copy(p, s.input)
	s.input = s.input[n:]
	return n, nil
}

func (s *fakeSocket) Write(pieces [][]byte) (int, error) {
	if s.full {
		return 0, nil
	}
	var all []byte
	for _, p := range pieces {
		all = append(all, p...)
	}
	s.writes = append(s.writes, string(all))
	return len(all), nil
}

func (s *fakeSocket) Pause(bool) {}
func (s *fakeSocket) Close()     { s.closed = true }
func (s *fakeSocket) Reset()     { s.closed = true }

// turns is a worker with one client and two nodes, whose turns and clock the
// test drives. So the test decides exactly what each read finds.
type turns struct {
	*worker
	home   *workerPool
	client *client
	nodes  [2]*link
	keys   [2]string // one on each node
}

const turnsTimeout = 200 * time.Millisecond

// newTurns has links in one dialect only.
func newTurns(t *testing.T, protocol router.Protocol, dialect uint8, limits router.Limits) *turns {
	t.Helper()
	config := router.Pool{Name: "p", Protocol: protocol}
	config.Distribution, config.Timeout = ring.Modulo, turnsTimeout
	for _, name := range []string{"a", "b"} {
		config.Nodes = append(config.Nodes, router.Node{Name: name, Addr: filepath.Join(t.TempDir(), "absent"), Weight: 1})
	}
	table, err := router.Compile(router.Topology{Pools: []router.Pool{config}}, router.Options{})
	testbed.Must(t, err)
	routes := table.Pools[0]
	loop, err := netio.NewLoop(true)
	testbed.Must(t, err)
	p := &Proxy{log: slog.New(slog.DiscardHandler)}
	w := newWorker(p, loop)
	p.workers, w.limits = []*worker{w}, limits.Effective()
	pool, err := newPool(p, routes.Pool)
	testbed.Must(t, err)
	s := newWorkerPool(w, pool.advance(routes))
	t.Cleanup(pool.close)
	w.pools[pool] = s

	b := &turns{worker: w, home: s}
	b.newcomer()
	for i, primary := range s.table.primaries {
		key := linkKey{primary.server, defaultMode(routes.Pool)}
		key.mode.Dialect = dialect
		b.nodes[i] = &link{linkKey: key, worker: w, home: s, counters: primary.counters,
			state: linkOpen, socket: new(fakeSocket), scanner: pool.protocol.NewScanner(key.mode)}
		b.nodes[i].joiner, _ = b.nodes[i].scanner.(wire.Joiner)
		w.links[key] = b.nodes[i]
	}
	for i := 0; b.keys[0] == "" || b.keys[1] == ""; i++ {
		key := "key" + strconv.Itoa(i)
		b.keys[routes.Owner([]byte(key))] = key
	}
	return b
}

// newcomer replaces the client, and leaves the last one as it is.
func (b *turns) newcomer() *client {
	b.client = newClient(b.home, netip.AddrPort{})
	b.client.socket, b.client.session = new(fakeSocket), b.home.codec.NewSession(&b.client.peer)
	return b.client
}

// request has the client's bytes arrive, and runs turns until they are read.
func (b *turns) request(bytes string) { b.arrive(b.client.socket, b.client, bytes) }

// reply does the same for a node's bytes.
func (b *turns) reply(node int, bytes string) { b.arrive(b.nodes[node].socket, b.nodes[node], bytes) }

func (b *turns) arrive(socket netio.Socket, h netio.Handler, bytes string) {
	s := socket.(*fakeSocket)
	for s.input += bytes; s.input != "" && !s.closed; b.flush() {
		h.Readable()
		if c, ok := h.(*client); ok && c.queuedAt != 0 {
			panic("the client waits for room; use connect and readAll")
		}
	}
}

// pass runs a turn in which time has passed and no socket is ready.
func (b *turns) pass(d time.Duration) {
	b.now += d
	b.sweep()
	b.flush()
}

// written returns the writes to the client since the last call.
func (b *turns) written() (writes []string) {
	s := b.client.socket.(*fakeSocket)
	writes, s.writes = s.writes, nil
	return writes
}
