package peer

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"strings"
)

// ErrRefused means that the other end has the secret but will not talk.
var ErrRefused = errors.New("it refused the connection")

// ErrOtherCluster is the ErrRefused of a member of some other cluster.
var ErrOtherCluster = fmt.Errorf("%w: %s", ErrRefused, otherCluster)

// otherCluster is part of the protocol, since callers recognise it.
const otherCluster = "the proxy at that address belongs to another cluster"

// greeting is a caller's first frame.
type greeting struct {
	Oldest int `json:"oldest"`
	Newest int `json:"newest"`
	// Cluster and Member say who should answer. A stranger gives neither.
	Cluster string `json:"cluster,omitempty"`
	Member  string `json:"member,omitempty"`
	// Raft hands the rest of the connection to Raft.
	Raft bool `json:"raft,omitempty"`
	// Leader hands it to the handler of the leader's stream. It came with VersionStamps.
	Leader bool `json:"leader,omitempty"`
}

// welcome answers a greeting.
type welcome struct {
	Version int    `json:"version,omitempty"`
	Refusal string `json:"refusal,omitempty"`
}

func (g *greeting) stranger() bool { return g.Cluster == "" && g.Member == "" && !g.Raft && !g.Leader }

func (g *greeting) answer(self *identity, required int) welcome {
	version := min(g.Newest, newestVersion)
	switch {
	case version < max(g.Oldest, oldestVersion):
		return welcome{Refusal: fmt.Sprintf("the caller speaks versions %d to %d of the peer protocol and the answering proxy %d to %d; upgrade one release at a time",
			g.Oldest, g.Newest, oldestVersion, newestVersion)}
	case g.stranger():
	case self.cluster == "":
		return welcome{Refusal: "the proxy at that address is in no cluster yet"}
	case g.Cluster != self.cluster:
		return welcome{Refusal: otherCluster}
	case g.Member != self.member:
		return welcome{Refusal: "another proxy is now at that address"}
	case version < required:
		return welcome{Refusal: callerOutdated}
	}
	return welcome{Version: version}
}

// dial returns a connection that the target has welcomed. hello need only say what it is for.
func (n *Node) dial(ctx context.Context, to Target, hello greeting) (*conn, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	hello.Oldest, hello.Newest, hello.Member = oldestVersion, newestVersion, to.Member
	if to.Member != "" {
		hello.Cluster = n.identity.Load().cluster
	}
	socket, err := (&net.Dialer{Timeout: connectTimeout}).DialContext(ctx, "tcp", to.Addr)
	if err != nil {
		return nil, err
	}
	var answer welcome
	c, err := n.handshake(ctx, socket, tls.Client, func(stream net.Conn) error {
		if err := writeFrame(stream, hello); err != nil {
			return err
		}
		if err := readFrame(stream, maxGreeting, &answer); err != nil {
			return err
		}
		if answer.Refusal == otherCluster {
			return ErrOtherCluster
		} else if answer.Refusal != "" {
			return fmt.Errorf("%w: %s", ErrRefused, answer.Refusal)
		}
		return nil
	})
	// Raft's entries say their format, so one that an older release cannot read
	// stops it with the advice to upgrade. A call would be misread instead.
	if err == nil && !hello.Raft && !hello.stranger() {
		err = n.holdToVersion(c, answer.Version)
	}
	if err != nil {
		return nil, err
	}
	return c, nil
}

// admit authenticates a caller and answers its greeting.
func (n *Node) admit(socket net.Conn) (c *conn, hello greeting, err error) {
	ctx, cancel := context.WithTimeout(n.ctx, handshakeTimeout)
	defer cancel()
	var answer welcome
	c, err = n.handshake(ctx, socket, tls.Server, func(stream net.Conn) error {
		if err := readFrame(stream, maxGreeting, &hello); err != nil {
			return err
		}
		answer = hello.answer(n.identity.Load(), int(n.required.Load()))
		if err := writeFrame(stream, answer); err != nil || answer.Refusal == "" {
			return err
		}
		return fmt.Errorf("%w: %s", ErrRefused, answer.Refusal)
	})
	if err == nil && !hello.stranger() {
		err = n.holdToVersion(c, answer.Version)
	}
	return c, hello, err
}

// handshake runs TLS and then greet. It closes the socket unless both succeed.
func (n *Node) handshake(ctx context.Context, socket net.Conn, side func(net.Conn, *tls.Config) *tls.Conn, greet func(net.Conn) error) (_ *conn, err error) {
	spared := context.AfterFunc(ctx, func() { _ = socket.Close() })
	defer func() {
		if err == nil {
			return
		}
		if !spared() && ctx.Err() != nil {
			err = fmt.Errorf("no handshake: %w", ctx.Err())
		}
		_ = socket.Close()
	}()
	keys, err := n.keys.current()
	if err != nil {
		return nil, err
	}
	stream := side(socket, keys.config())
	if err := stream.HandshakeContext(ctx); err != nil {
		// crypto/tls has no value to compare with for a failure of ALPN.
		if strings.Contains(err.Error(), "application protocol") {
			return nil, ErrSecret
		}
		return nil, err
	}
	if err := greet(stream); err != nil {
		return nil, err
	}
	if !spared() {
		return nil, ctx.Err()
	}
	c := &conn{Conn: stream, socket: socket, key: stream.ConnectionState().NegotiatedProtocol, node: n}
	return c, n.track(c)
}
