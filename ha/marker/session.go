package marker

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"strings"

	"ringproxy/internal/backend"
	"ringproxy/router"
)

// maxLine bounds a line of a reply. A marker's value is one short line too.
const maxLine = 1 << 10

// dialect is how one protocol reads a marker and replaces it conditionally.
type dialect interface {
	greet(settings *router.Settings) error
	read(key string) (reading, error)
	// swap writes the epoch unless the marker has changed since it was seen.
	swap(key string, seen reading, epoch uint64) (swapped bool, err error)
}

// reading is a marker as a server reported it.
type reading struct {
	epoch uint64
	found bool
	cas   string // memcached only
}

// session is a connection on which every reply is a few lines.
type session struct {
	conn    net.Conn
	replies *bufio.Reader
}

func dial(ctx context.Context, settings *router.Settings, addr string) (*session, error) {
	conn, err := backend.Dial(ctx, settings, addr)
	if err != nil {
		return nil, err
	}
	return &session{conn, bufio.NewReaderSize(conn, maxLine)}, nil
}

// ask sends a request and returns the first line of its reply.
func (s *session) ask(request []byte) (string, error) {
	if _, err := s.conn.Write(request); err != nil {
		return "", err
	}
	return s.line()
}

func (s *session) line() (string, error) {
	line, err := s.replies.ReadSlice('\n')
	return strings.TrimSuffix(string(line), "\r\n"), err
}

// value reads the line that holds a marker.
func (s *session) value() (reading, error) {
	line, err := s.line()
	if err != nil {
		return reading{}, err
	}
	epoch, err := Parse(line)
	return reading{epoch: epoch, found: err == nil}, err
}

// expect reads a line that must be want.
func (s *session) expect(want string) error {
	line, err := s.line()
	if err == nil && line != want {
		return unexpected(line)
	}
	return err
}

func unexpected(line string) error { return fmt.Errorf("the server answered %.120q", line) }
