package cluster

import (
	"context"
	"log/slog"
	"net"
	"strings"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/raft"

	"ringproxy/ha/internal/peer"
)

// address returns what Raft knows as a member's address. It includes the name,
// so that a connection is refused by any other proxy that is there by now.
func address(name raft.ServerID, addr string) raft.ServerAddress {
	return raft.ServerAddress(string(name) + "@" + addr)
}

func target(address raft.ServerAddress) peer.Target {
	name, addr, _ := strings.Cut(string(address), "@")
	return peer.Target{Addr: addr, Member: name}
}

// streams is Raft's share of the peer port.
type streams struct {
	peers *peer.Node
	self  raft.ServerAddress
	// persist says whether to keep trying an address that does not answer.
	persist func(raft.ServerAddress) bool

	ctx  context.Context
	stop context.CancelFunc
}

// Dial keeps a leader trying for as long as a follower is away. Raft would back
// off for up to ten seconds, and lack that follower's vote for as long after
// its return.
func (s *streams) Dial(address raft.ServerAddress, _ time.Duration) (net.Conn, error) {
	for {
		conn, err := s.peers.DialStream(s.ctx, target(address))
		if err == nil || !s.persist(address) || !pause(s.ctx, beatInterval, nil) {
			return conn, err
		}
	}
}

func (s *streams) Accept() (net.Conn, error) { return s.peers.AcceptStream(s.ctx) }
func (s *streams) Addr() net.Addr            { return streamAddr(s.self) }

func (s *streams) Close() error {
	s.stop()
	return nil
}

type streamAddr string

func (streamAddr) Network() string  { return "peer" }
func (a streamAddr) String() string { return string(a) }

// raftLogger shows Raft's own messages at the debug level only: it reports
// every missed heartbeat as an error.
func raftLogger(log *slog.Logger) hclog.Logger {
	if !log.Enabled(context.Background(), slog.LevelDebug) {
		return hclog.NewNullLogger()
	}
	return hclog.FromStandardLogger(slog.NewLogLogger(log.Handler(), slog.LevelDebug), &hclog.LoggerOptions{Name: "raft"})
}
