// Package carrier is the connection under a tls.Conn. It starts on a socket, for
// the handshake and a login, and can then leave the socket for two byte slices,
// so that an event loop does the I/O and crypto/tls never blocks. No byte is
// lost in the change:
//
//	under := &carrier.Conn{Conn: socket}
//	secure := tls.Client(under, config)
//	err := secure.Handshake()
//	socket = under.Detach()
//	under.In = received
//	n, err := secure.Read(plaintext)
package carrier

import "net"

// headerSize is the length of a TLS record's header, whose last two bytes give
// the length of the rest.
const headerSize = 5

// ErrEmpty ends a read for which In has too little. It is a temporary net.Error,
// the only kind after which a tls.Conn can be read again.
var ErrEmpty net.Error = emptyError{}

type emptyError struct{}

func (emptyError) Error() string   { return "no more input has arrived" }
func (emptyError) Timeout() bool   { return true }
func (emptyError) Temporary() bool { return true }

// nowhere answers a detached connection's calls for deadlines and addresses.
var nowhere = func() net.Conn {
	conn, _ := net.Pipe()
	_ = conn.Close()
	return conn
}()

type stage uint8

const (
	// onSocket passes reads and writes to the socket.
	onSocket stage = iota
	// justDetached lasts while crypto/tls may hold records that it read ahead from the socket.
	justDetached
	// inStep means that crypto/tls holds one record at most.
	inStep
)

// Conn carries the records of one tls.Conn. Once detached, it is for one goroutine.
type Conn struct {
	net.Conn
	// In is the input that a detached connection has yet to read, and Out is
	// where it appends its output.
	In, Out []byte

	stage    stage
	position position
}

// Detach returns the socket, which now belongs to the caller. No other call may be under way.
func (c *Conn) Detach() net.Conn {
	socket := c.Conn
	c.Conn, c.stage = nowhere, justDetached
	return socket
}

// Pending reports whether a record may still be waiting to be decrypted.
func (c *Conn) Pending() bool { return len(c.In) > 0 || c.stage == justDetached }

// MidRecord reports whether the input read so far ends inside a record.
func (c *Conn) MidRecord() bool { return c.position != position{} }

// Read stops at the end of a record once detached. That keeps crypto/tls's
// buffer, which never shrinks, near the size of the largest record.
func (c *Conn) Read(p []byte) (int, error) {
	if c.stage == onSocket {
		n, err := c.Conn.Read(p)
		for passed := 0; passed < n; {
			passed += c.position.advance(p[passed:n])
		}
		return n, err
	}
	if len(c.In) == 0 {
		c.stage = inStep
		return 0, ErrEmpty
	}
	n := c.position.advance(c.In[:min(len(p), len(c.In))])
	copy(p, c.In[:n])
	c.In = c.In[n:]
	return n, nil
}

func (c *Conn) Write(p []byte) (int, error) {
	if c.stage == onSocket {
		return c.Conn.Write(p)
	}
	c.Out = append(c.Out, p...)
	return len(p), nil
}

// position is a place in a stream of records. The zero value is between two.
type position struct {
	// header is how many bytes of the header have passed.
	header uint8
	// left is how many bytes follow the header, once all of that has passed.
	left uint16
}

// advance moves over the bytes of p that belong to one record, and returns their number.
func (at *position) advance(p []byte) (n int) {
	for ; at.header < headerSize; at.header, n = at.header+1, n+1 {
		if n == len(p) {
			return n
		}
		at.left = at.left<<8 | uint16(p[n]) // Only the last two bytes stay.
	}
	body := min(int(at.left), len(p)-n)
	if at.left -= uint16(body); at.left == 0 {
		at.header = 0
	}
	return n + body
}
