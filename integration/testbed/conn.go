package testbed

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/tidwall/redcon"
)

// Conn is a client that sends and expects exact bytes.
type Conn struct {
	net.Conn
	t  T
	in *bufio.Reader
}

// Dial connects to host:port or a Unix socket.
func Dial(t T, addr string) *Conn {
	t.Helper()
	return Host{}.Dial(t, addr)
}

// Dial connects through h.DialContext.
func (h Host) Dial(t T, addr string) *Conn {
	t.Helper()
	conn, err := h.dial(addr)
	Must(t, err)
	return NewConn(t, conn)
}

// NewConn takes over a connection, and closes it when the test ends.
func NewConn(t T, conn net.Conn) *Conn {
	t.Cleanup(func() { conn.Close() })
	c := &Conn{Conn: conn, t: t}
	c.in = bufio.NewReader(patientReader{conn})
	return c
}

// patientReader gives each read a fresh deadline.
type patientReader struct{ conn net.Conn }

func (r patientReader) Read(p []byte) (int, error) {
	_ = r.conn.SetReadDeadline(time.Now().Add(Patience))
	return r.conn.Read(p)
}

// RESP encodes one Redis command.
func RESP(args ...string) string {
	parts := []string{"*", strconv.Itoa(len(args)), "\r\n"}
	for _, arg := range args {
		parts = append(parts, "$", strconv.Itoa(len(arg)), "\r\n", arg, "\r\n")
	}
	return strings.Join(parts, "") // one copy, which counts for large values under the race detector
}

// Bulk encodes a Redis bulk string.
func Bulk(value string) string { return string(redcon.AppendBulkString(nil, value)) }

// Read returns its error in place of ending the test, so any goroutine may call it.
func (c *Conn) Read(p []byte) (int, error) { return c.in.Read(p) }

// Write returns its error in place of ending the test, so any goroutine may call it.
func (c *Conn) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(Patience))
	return c.Conn.Write(p)
}

// Send writes text in one piece.
func (c *Conn) Send(text string) {
	c.t.Helper()
	if _, err := c.Write([]byte(text)); err != nil {
		c.t.Fatalf("send %s: %v", excerpt(text), err)
	}
}

// Expect reads exactly want, and fails as soon as a byte differs.
func (c *Conn) Expect(want string) {
	c.t.Helper()
	buf := make([]byte, min(len(want), 64<<10))
	for at := 0; at < len(want); {
		n, err := c.in.Read(buf[:min(len(buf), len(want)-at)])
		if n == 0 && err != nil { // TLS may return its last bytes together with io.EOF.
			c.t.Fatalf("after %d bytes: %v\nwant %s", at, err, excerpt(want[at:]))
		}
		if string(buf[:n]) != want[at:at+n] {
			same := 0
			for buf[same] == want[at+same] {
				same++
			}
			from := max(0, same-40)
			more, _ := c.in.Peek(c.in.Buffered())
			c.t.Fatalf("reply differs at byte %d\n got %s\nwant %s",
				at+same, excerpt(string(buf[from:n])+string(more)), excerpt(want[at+from:]))
		}
		at += n
	}
}

// Exchange sends one text and expects another.
func (c *Conn) Exchange(send, want string) {
	c.t.Helper()
	c.Send(send)
	c.Expect(want)
}

// ExpectLine reads a line that must begin with prefix, and returns it.
func (c *Conn) ExpectLine(prefix string) string {
	c.t.Helper()
	line := c.ReadLine()
	if !strings.HasPrefix(line, prefix) {
		c.t.Fatalf("got %s, want a line that begins %q", excerpt(line), prefix)
	}
	return line
}

// ExpectEOF waits for the other side to close or reset, with nothing more sent.
func (c *Conn) ExpectEOF() {
	c.t.Helper()
	rest, err := io.ReadAll(c.in)
	if len(rest) > 0 || err != nil && !errors.Is(err, syscall.ECONNRESET) {
		c.t.Fatalf("got %s and error %v, want the connection closed", excerpt(string(rest)), err)
	}
}

// CloseWrite shuts the sending side only.
func (c *Conn) CloseWrite() {
	c.t.Helper()
	Must(c.t, c.Conn.(interface{ CloseWrite() error }).CloseWrite())
}

// ReadLine returns the next line with its ending.
func (c *Conn) ReadLine() string {
	c.t.Helper()
	line, err := c.in.ReadString('\n')
	if err != nil {
		c.t.Fatalf("read a line: got %s, then %v", excerpt(line), err)
	}
	return line
}

// ReadThrough returns lines up to and including one that equals last.
func (c *Conn) ReadThrough(last string) string {
	c.t.Helper()
	var text strings.Builder
	for line := ""; line != last; text.WriteString(line) {
		line = c.ReadLine()
	}
	return text.String()
}

// ReadN returns the next n bytes.
func (c *Conn) ReadN(n int) string {
	c.t.Helper()
	buf := make([]byte, n)
	if got, err := io.ReadFull(c.in, buf); err != nil {
		c.t.Fatalf("read %d bytes: got %s, then %v", n, excerpt(string(buf[:got])), err)
	}
	return string(buf)
}

// Do sends one Redis command and returns the raw reply.
func (c *Conn) Do(args ...string) string {
	c.t.Helper()
	c.Send(RESP(args...))
	return c.ReadRESP()
}

// ReadRESP returns the raw bytes of one RESP2 or RESP3 reply.
func (c *Conn) ReadRESP() string {
	c.t.Helper()
	var reply strings.Builder
	for pending := 1; pending > 0; pending-- {
		line := c.ReadLine()
		reply.WriteString(line)
		n, err := strconv.Atoi(strings.TrimSpace(line[1:]))
		if err != nil || n < 0 {
			continue
		}
		switch line[0] {
		case '$', '=', '!':
			reply.WriteString(c.ReadN(n + 2))
		case '*', '~', '>':
			pending += n
		case '%':
			pending += 2 * n
		case '|':
			pending += 2*n + 1
		}
	}
	return reply.String()
}

func excerpt(text string) string {
	const most = 300
	if len(text) > most {
		return fmt.Sprintf("%q... (%d bytes)", text[:most], len(text))
	}
	return strconv.Quote(text)
}
