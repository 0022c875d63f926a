package netio_test

import (
	"crypto/tls"
	"crypto/x509"
	"net"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/proxy/internal/netio"
)

// rig is a loop that the test's goroutine turns, with a listener for TLS clients.
type rig struct {
	t              *testing.T
	loop           *netio.Loop
	ln             net.Listener
	server, client *tls.Config
	shaker         *netio.Handshaker
	failures       chan error
}

func newRig(t *testing.T, portable bool) *rig {
	id := testbed.NewIdentity(t, "proxy", nil)
	r := &rig{t: t, failures: make(chan error, 100)}
	r.server = &tls.Config{Certificates: []tls.Certificate{id.Certificate}, DynamicRecordSizingDisabled: true}
	r.client = &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1", DynamicRecordSizingDisabled: true}
	r.client.RootCAs.AddCert(id.Leaf)
	var err error
	r.loop, err = netio.NewLoop(portable)
	must(t, err)
	t.Cleanup(r.loop.Close)
	r.ln, err = net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = r.ln.Close() })
	r.limit(func(*netio.HandshakeLimits) {})
	return r
}

func eachTransport(t *testing.T, test func(*testing.T, *rig)) {
	for name, portable := range map[string]bool{"native": false, "goroutines": true} {
		t.Run(name, func(t *testing.T) { test(t, newRig(t, portable)) })
	}
}

// limit changes the limits of later handshakes, which by default no slow machine reaches.
func (r *rig) limit(change func(*netio.HandshakeLimits)) {
	limits := netio.DefaultHandshakeLimits()
	limits.Timeout = time.Hour
	change(&limits)
	r.shaker = netio.NewHandshaker(limits, func(_ net.Addr, err error) { r.failures <- err })
}

func (r *rig) until(what string, done func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(testbed.Patience); !done(); r.loop.Dispatch() {
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up waiting for %s", what)
		}
		r.loop.Wait(10 * time.Millisecond)
	}
}

// beside turns the loop while another goroutine does something that blocks.
func (r *rig) beside(what string, do func() error) {
	r.t.Helper()
	var err error
	done := false
	go func() {
		outcome := do()
		r.loop.Post(func() { err, done = outcome, true })
	}()
	r.until(what, func() bool { return done })
	if err != nil {
		r.t.Fatalf("%s: %v", what, err)
	}
}

// pair returns the two ends of a new connection.
func (r *rig) pair() (dialled, accepted net.Conn) {
	dialled, err := net.Dial(r.ln.Addr().Network(), r.ln.Addr().String())
	must(r.t, err)
	accepted, err = r.ln.Accept()
	must(r.t, err)
	r.t.Cleanup(func() { _, _ = dialled.Close(), accepted.Close() })
	return dialled, accepted
}

// accept returns a client that has sent nothing, and the loop's end of it.
func (r *rig) accept() (net.Conn, *end) {
	dialled, accepted := r.pair()
	e := &end{room: make([]byte, 4<<10)}
	e.socket = r.loop.AdoptTLS(netio.IncomingConn(accepted), r.shaker, r.server, e)
	r.t.Cleanup(func() {
		if e.socket != nil {
			e.socket.Close()
		}
	})
	return dialled, e
}

// establish is accept with a handshake, which both sides have finished.
func (r *rig) establish() (*tls.Conn, *end) {
	r.t.Helper()
	conn, e := r.accept()
	client := tls.Client(conn, r.client)
	e.send([]byte("!"))
	r.beside("the handshake", func() error {
		_, err := client.Read(make([]byte, 1))
		return err
	})
	r.until("the greeting to be gone", func() bool { return e.out.Len() == 0 })
	return client, e
}

// end reads once for each Readable, and keeps its input or echoes it.
type end struct {
	socket  netio.Socket
	room    []byte
	echoes  bool
	got     []byte
	buffers netio.Buffers
	out     netio.Queue
	gone    int
	calls   int
	// readErr pauses the socket.
	readErr, writeErr error
}

func (e *end) Readable() {
	e.calls++
	var n int
	if n, e.readErr = e.socket.Read(e.room); e.readErr != nil {
		e.socket.Pause(true)
	} else if e.echoes {
		e.send(e.room[:n])
	} else {
		e.got = append(e.got, e.room[:n]...)
	}
}

func (e *end) send(p []byte) {
	e.out.Append(&e.buffers, p)
	e.Writable()
}

func (e *end) Writable() {
	var n int
	n, e.writeErr = e.out.Flush(&e.buffers, e.socket)
	if e.gone += n; e.echoes {
		e.socket.Pause(e.out.Len() > 0)
	}
}
