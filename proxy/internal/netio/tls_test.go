package netio_test

import (
	"bytes"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"ringproxy/internal/carrier"
	"ringproxy/proxy/internal/netio"
)

func noise(size int) []byte {
	p := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{2}).Read(p)
	return p
}

func expect(conn io.Reader, want []byte) error {
	got := make([]byte, len(want))
	if n, err := io.ReadFull(conn, got); err != nil || !bytes.Equal(got, want) {
		return fmt.Errorf("got %d bytes, %.20q, and error %v; want %d, %.20q", n, got, err, len(want), want)
	}
	return nil
}

func TestTLSEchoesExactly(t *testing.T) {
	want := noise(1 << 20)
	for _, version := range []uint16{tls.VersionTLS12, tls.VersionTLS13} {
		for _, room := range []int{4 << 10, 50_000, 1 << 20} {
			t.Run(fmt.Sprint(tls.VersionName(version), "/", room), func(t *testing.T) {
				eachTransport(t, func(t *testing.T, r *rig) {
					r.client.MaxVersion = version
					client, e := r.establish()
					e.room, e.echoes = make([]byte, room), true
					go func() {
						for rest, size := want, 1; len(rest) > 0; size = size*3%70_001 + 1 {
							n := min(size, len(rest))
							_, _ = client.Write(rest[:n])
							rest = rest[n:]
						}
						_ = client.CloseWrite()
					}()
					r.beside("the echo", func() error { return expect(client, want) })
					r.until("the end of the input", func() bool { return errors.Is(e.readErr, io.EOF) })
				})
			})
		}
	}
}

// No event announces what is left of a read, and a pause must neither lose nor deliver it.
func TestTLSDeliversLeftoversOnceUnpaused(t *testing.T) {
	r := newRig(t, false)
	client, e := r.establish()
	other, otherEnd := r.establish()
	want := noise(21_000)
	_, err := client.Write(want)
	must(t, err)
	r.until("some input", func() bool { return len(e.got) > 0 })
	e.socket.Pause(true)
	before := e.calls
	go func() { _, _ = other.Write(make([]byte, 100_000)) }()
	r.until("another socket's input", func() bool { return len(otherEnd.got) == 100_000 })
	if e.calls != before {
		t.Errorf("a paused socket was readable %d times", e.calls-before)
	}
	e.socket.Pause(false)
	r.until("the rest", func() bool { return len(e.got) == len(want) })
	if !bytes.Equal(e.got, want) {
		t.Error("the input has changed")
	}
}

func TestTLSWritesManyPiecesToAFastReader(t *testing.T) {
	eachTransport(t, func(t *testing.T, r *rig) {
		client, e := r.establish()
		want := noise(6 << 20)
		for rest, size := want, 1; len(rest) > 0; size = size*3%70_001 + 1 {
			n := min(size, len(rest))
			e.out.Adopt(&e.buffers, e.buffers.Copy(rest[:n]))
			rest = rest[n:]
		}
		e.Writable()
		r.beside("the output", func() error { return expect(client, want) })
		r.until("all to be gone", func() bool { return e.out.Len() == 0 })
		e.socket.CloseWrite()
		if _, err := client.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
			t.Errorf("the client's read ended in %v", err)
		}
		_, err := client.Write([]byte("more"))
		must(t, err)
		r.until("input after the end of the output", func() bool { return string(e.got) == "more" })
	})
}

func TestTLSCloseLosesNothingThatWasReportedGone(t *testing.T) {
	r := newRig(t, false)
	client, e := r.establish()
	want := noise(16 << 20)
	e.gone = 0
	e.send(want)
	for before := -1; e.gone > before; e.Writable() {
		before = e.gone
	}
	if e.gone == len(want) {
		t.Fatal("all is gone to a client that reads nothing")
	}
	e.socket.Close()
	must(t, expect(client, want[:e.gone]))
}

func TestTLSTellsHowTheInputEnded(t *testing.T) {
	for name, tt := range map[string]struct{ last, want string }{
		"between records": {"", "EOF"},
		"inside a record": {"\x17\x03\x03\x00\x20a", "unexpected EOF"},
		"a forged record": {"\x17\x03\x03\x00\x20" + strings.Repeat("a", 32), "local error: tls: bad record MAC"},
	} {
		t.Run(name, func(t *testing.T) {
			eachTransport(t, func(t *testing.T, r *rig) {
				client, e := r.establish()
				_, err := client.Write([]byte("whole"))
				must(t, err)
				_, err = io.WriteString(client.NetConn(), tt.last)
				must(t, errors.Join(err, client.NetConn().Close()))
				r.until("the end", func() bool { return e.readErr != nil })
				if string(e.got) != "whole" || e.readErr.Error() != tt.want {
					t.Errorf("got %q and then %v, want %s", e.got, e.readErr, tt.want)
				}
			})
		})
	}
}

func TestTLSResetIsNoCleanEnd(t *testing.T) {
	eachTransport(t, func(t *testing.T, r *rig) {
		client, e := r.establish()
		e.socket.Reset()
		if _, err := client.Read(make([]byte, 1)); err == nil || errors.Is(err, io.EOF) {
			t.Errorf("the client's read ended in %v", err)
		}
	})
}

// A login's read leaves crypto/tls with plaintext, whole records and part of one.
func TestAttachKeepsWhatALoginReadAhead(t *testing.T) {
	for _, size := range []int{200, 30_000} {
		eachTransport(t, func(t *testing.T, r *rig) {
			dialled, accepted := r.pair()
			ours, node := tls.Client(&carrier.Conn{Conn: dialled}, r.client), tls.Server(accepted, r.server)
			go func() { _ = ours.Handshake() }()
			want := noise(size)
			for _, record := range [][]byte{want[:50], want[50:100], want[100:150], want[150:]} {
				_, err := node.Write(record)
				must(t, err)
			}
			must(t, expect(ours, want[:10]))
			e := &end{room: make([]byte, 4<<10)}
			var err error
			e.socket, err = r.loop.Attach(ours, e)
			must(t, err)
			defer e.socket.Close()
			r.until("the rest", func() bool { return bytes.Equal(e.got, want[10:]) })
		})
	}
}

func (r *rig) expectFailure(e *end, want string) {
	r.t.Helper()
	r.until("the handshake to fail", func() bool { return e.readErr != nil })
	if err := <-r.failures; !strings.Contains(err.Error(), want) || !errors.Is(e.readErr, err) {
		r.t.Errorf("the handshake failed with %v and the read with %v, want %q", err, e.readErr, want)
	}
}

func TestASilentClientTimesOutAndTakesNoPlace(t *testing.T) {
	eachTransport(t, func(t *testing.T, r *rig) {
		r.limit(func(l *netio.HandshakeLimits) { l.Places, l.Patience = 1, time.Hour })
		r.accept()
		r.establish()
		r.limit(func(l *netio.HandshakeLimits) { l.Timeout = time.Millisecond })
		_, e := r.accept()
		r.expectFailure(e, "in time")
	})
}

func TestAStalledHandshakeYieldsItsPlace(t *testing.T) {
	r := newRig(t, false)
	r.limit(func(l *netio.HandshakeLimits) { l.Places, l.Patience = 1, 20*time.Millisecond })
	var ends [2]*end
	for i := range ends {
		conn, e := r.accept()
		_, err := conn.Write([]byte{0x16})
		must(t, err)
		ends[i] = e
	}
	r.until("one to yield", func() bool { return ends[0].readErr != nil || ends[1].readErr != nil })
	if err := <-r.failures; !strings.Contains(err.Error(), "stalled") {
		t.Errorf("the handshake failed with %v", err)
	}
	r.establish()
}

func TestAHandshakeMayBeOnlySoLong(t *testing.T) {
	r := newRig(t, false)
	r.limit(func(l *netio.HandshakeLimits) { l.Bytes = 100 })
	conn, e := r.accept()
	go func() { _ = tls.Client(conn, r.client).Handshake() }()
	r.expectFailure(e, "longer than 100 bytes")
}

func TestHandshakesTakeTurnsOffTheLoop(t *testing.T) {
	r := newRig(t, false)
	r.limit(func(l *netio.HandshakeLimits) { l.Processors = 1 })
	client, e := r.establish()
	e.echoes = true

	var computing atomic.Int32
	proceed := make(chan struct{})
	r.server = r.server.Clone()
	r.server.GetConfigForClient = func(*tls.ClientHelloInfo) (*tls.Config, error) {
		computing.Add(1)
		<-proceed
		return nil, nil
	}
	var newcomers []*end
	for range 10 {
		conn, e := r.accept()
		newcomers = append(newcomers, e)
		go func() { _, _ = tls.Client(conn, r.client).Write([]byte("first")) }()
	}
	r.until("a handshake to begin", func() bool { return computing.Load() > 0 })
	for range 100 {
		_, err := client.Write([]byte("ping"))
		must(t, err)
		r.beside("an echo", func() error { return expect(client, []byte("ping")) })
	}
	if n := computing.Load(); n != 1 {
		t.Errorf("%d handshakes compute at once", n)
	}
	close(proceed)
	for _, e := range newcomers {
		r.until("a newcomer's request", func() bool { return string(e.got) == "first" })
	}
}

func TestEndingASocketEndsItsHandshake(t *testing.T) {
	for name, finish := range map[string]func(netio.Socket){"Close": netio.Socket.Close, "CloseWrite": netio.Socket.CloseWrite} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, false)
			conn, e := r.accept()
			_, err := conn.Write([]byte{0x16})
			must(t, err)
			finish(e.socket)
			r.beside("the client to be closed", func() error {
				_, _ = io.Copy(io.Discard, conn)
				return nil
			})
			if len(r.failures) > 0 {
				t.Errorf("it was reported as the client's failure: %v", <-r.failures)
			}
			if _, err := e.socket.Read(e.room); !errors.Is(err, io.EOF) && !errors.Is(err, net.ErrClosed) {
				t.Errorf("a read ends in %v", err)
			}
		})
	}
}
