// Package memcached speaks memcached's text, meta and binary protocols for the
// proxy. As with memcached itself, a client's first byte picks text (which
// includes meta) or binary.
//
// Many clients share a link, and memcached answers a malformed request with no
// reply, two replies or a closed connection. So a request is forwarded only if
// it is well formed, and never in a quiet form: the node sends one reply to
// each, and the proxy drops those that the client asked not to see.
package memcached

import (
	"bytes"
	"errors"
	"fmt"
	"time"

	"ringproxy/internal/backend"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// Protocol serves memcached pools.
var Protocol wire.Protocol = protocol{}

// version is what clients are told. They parse the number, and choose features
// by it, so it is that of the memcached whose behaviour the proxy follows.
const version = "1.6.18-ringproxy"

// The modes. memcached fixes a connection's dialect at its first byte.
var (
	textMode   = wire.ConnMode{}
	binaryMode = wire.ConnMode{Dialect: 1}
)

var (
	textProbe   = []byte("version\r\n")
	binaryProbe = packet{magic: magicRequest, opcode: opNoop}.appendTo(nil)
)

type protocol struct{}

func (protocol) NewCodec(env *wire.Env) wire.Codec { return &codec{env: env} }

func (protocol) NewScanner(mode wire.ConnMode) wire.Scanner {
	if mode.Dialect == binaryMode.Dialect {
		return new(binaryScanner)
	}
	return new(joiner)
}

func (p protocol) Handshake(conn wire.Conn, pool *router.Pool, mode wire.ConnMode) (string, error) {
	ask := func(request []byte) ([]byte, error) { return exchange(conn, request, shapeLine) }
	if err := backend.LoginFor(pool).Run(ask); err != nil {
		return "", err
	}
	frame, shape := p.Probe(mode)
	reply, err := exchange(conn, frame, shape)
	if err != nil {
		return "", err
	}
	return "", p.Unfit(reply)
}

// Evict can do nothing: memcached has no command that closes a connection.
func (protocol) Evict(wire.Conn, string) bool { return false }

func (protocol) Probe(mode wire.ConnMode) ([]byte, wire.Shape) {
	if mode.Dialect == binaryMode.Dialect {
		return binaryProbe, binaryShape(opNoop)
	}
	return textProbe, shapeLine
}

func (protocol) Unfit(reply []byte) error {
	switch {
	case hasPrefix(reply, "VERSION "):
		return nil
	case len(reply) >= headerSize && reply[0] == magicReply:
		if status := header(reply).status(); status != statusOK {
			return fmt.Errorf("server answered a probe with status %#x", status)
		}
		return nil
	case hasPrefix(reply, replyUnauthenticated):
		return errors.New("server asks for a password; set backend_user and backend_password")
	}
	return fmt.Errorf("server answered a probe with %.80q", bytes.TrimSpace(reply))
}

func (protocol) Claim(key string, life time.Duration) ([]byte, wire.Shape) {
	return fmt.Appendf(nil, "add %s 0 %d 0\r\n\r\n", key, life/time.Second), shapeStatus
}

func (protocol) Taken(reply []byte) bool { return string(reply) == "NOT_STORED\r\n" }

func (protocol) Release(key string) ([]byte, wire.Shape) {
	return fmt.Appendf(nil, "delete %s\r\n", key), shapeStatus
}

// Repeatable is false for an item that is stale or being fetched: W makes one
// reader of mg its loader, and X and Z tell the others to come back.
func (protocol) Repeatable(reply []byte) bool {
	line, _ := cutLine(reply)
	if !bytes.HasPrefix(line, []byte("VA ")) && !bytes.HasPrefix(line, []byte("HD ")) {
		return true
	}
	for word, rest := nextWord(line); len(word) > 0; word, rest = nextWord(rest) {
		if flag := string(word); flag == "W" || flag == "X" || flag == "Z" {
			return false
		}
	}
	return true
}

func (protocol) TooManyClients() []byte { return []byte("ERROR Too many open connections\r\n") }

func exchange(conn wire.Conn, frame []byte, shape wire.Shape) ([]byte, error) {
	if err := conn.Send(frame); err != nil {
		return nil, err
	}
	return conn.Receive(shape)
}
