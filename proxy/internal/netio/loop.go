// Package netio gives one goroutine non-blocking sockets and a mailbox. It has
// two transports with the same behaviour: epoll, and goroutines around a
// net.Conn, which serve systems other than Linux. With epoll, TLS records are
// encrypted and decrypted on the loop's goroutine. Handshakes run elsewhere.
//
// A Loop and its sockets belong to the goroutine that calls Wait and Dispatch,
// and handlers run only inside Dispatch. Other goroutines may call Post alone.
package netio

import (
	"crypto/tls"
	"net"
	"sync"
	"time"

	"ringproxy/internal/carrier"
)

// Handler hears of a socket's readiness. A call may be spurious.
type Handler interface {
	// Readable repeats until the input is read, paused or closed.
	Readable()
	// Writable follows a Write that did not take everything.
	Writable()
}

// Socket is a connection whose calls never block.
type Socket interface {
	// Read returns 0 and no error if nothing has arrived.
	Read(p []byte) (int, error)
	// Write returns how many bytes are gone. The next call must start with the
	// bytes that remain, some of which the other side may have all the same.
	// Pieces past MaxPieces may have to wait for that call.
	Write(pieces [][]byte) (int, error)
	// Pause stops or resumes the calls of Readable.
	Pause(paused bool)
	// CloseWrite ends the output, which must all be gone.
	CloseWrite()
	// Close ends the connection and the calls of its handler.
	Close()
	// Reset is Close that also discards what the kernel has yet to send.
	Reset()
}

// MaxPieces is the most slices that one Write sends.
const MaxPieces = 64

// Loop waits for sockets and for posted functions.
type Loop struct {
	epoll *epoll        // nil if every socket runs on goroutines
	bell  chan struct{} // wakes a loop that has no epoll

	mu     sync.Mutex
	mail   []func()
	closed bool
	// asleep says that Wait has found no mail in this turn, so that the first must wake it.
	asleep bool
	spare  []func()
}

// NewLoop returns a loop that uses epoll where it can, unless portable is set.
func NewLoop(portable bool) (*Loop, error) {
	l := &Loop{bell: make(chan struct{}, 1)}
	if portable || !haveEpoll {
		return l, nil
	}
	var err error
	l.epoll, err = newEpoll()
	return l, err
}

// Post has Dispatch call f, after all that was posted before it. It reports
// false if the loop is closed.
func (l *Loop) Post(f func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed {
		return false
	}
	if l.mail = append(l.mail, f); !l.asleep {
		return true
	}
	if l.asleep = false; l.epoll != nil {
		l.epoll.wake()
		return true
	}
	select {
	case l.bell <- struct{}{}:
	default:
	}
	return true
}

// Wait returns when there is something to dispatch, or by the timeout, with the
// number of descriptors that epoll found ready.
func (l *Loop) Wait(timeout time.Duration) (ready int) {
	l.mu.Lock()
	if l.asleep = len(l.mail) == 0; !l.asleep {
		timeout = 0
	}
	l.mu.Unlock()
	if l.epoll != nil {
		return l.epoll.wait(timeout)
	}
	select {
	case <-l.bell:
	case <-time.After(timeout):
	}
	return 0
}

// Dispatch calls the handlers of the sockets that Wait found ready, and then
// the posted functions.
func (l *Loop) Dispatch() {
	if l.epoll != nil {
		l.epoll.dispatch()
	}
	l.deliverMail()
}

func (l *Loop) deliverMail() {
	l.mu.Lock()
	mail := l.mail
	l.mail, l.asleep = l.spare[:0], false
	l.mu.Unlock()
	for _, f := range mail {
		f()
	}
	clear(mail)
	l.spare = mail
}

// Attach takes over a connection, which it closes on failure. A tls.Conn must
// have finished its handshake, and runs on epoll only if it is over a carrier.Conn.
func (l *Loop) Attach(conn net.Conn, h Handler) (Socket, error) {
	raw, ok := socketUnder(conn).(rawConn)
	if !ok || l.epoll == nil {
		return newPump(l, conn, h), nil
	}
	if secure, ok := conn.(*tls.Conn); ok {
		return l.epoll.attachTLS(secure, h)
	}
	return l.epoll.attach(raw, h)
}

// socketUnder returns what carries a TLS connection, or else conn itself.
func socketUnder(conn net.Conn) net.Conn {
	if secure, ok := conn.(*tls.Conn); ok {
		if under, ok := secure.NetConn().(*carrier.Conn); ok {
			return under.Conn
		}
	}
	return conn
}

// Close calls what has been posted and frees the loop, but not its sockets.
func (l *Loop) Close() {
	l.mu.Lock()
	l.closed = true
	l.mu.Unlock()
	l.deliverMail()
	if l.epoll != nil {
		l.epoll.close()
	}
}
