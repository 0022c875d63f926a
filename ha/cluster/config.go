package cluster

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"regexp"

	"ringproxy/ha"
	"ringproxy/router"
)

const (
	maxProxies = 64
	maxVoters  = 5
)

// Config describes one proxy. Its fields follow the flags of "ringproxy serve",
// which errors name.
type Config struct {
	// Proxy is the local request path.
	Proxy ha.Proxy
	// Topology is the one from the file. It is used only where none is stored,
	// and may be nil for a proxy that has one stored or that joins.
	Topology *router.Topology
	// Vet, unless nil, may refuse Topology, postpone it or add records to it. It is called
	// only if that is about to be used, and before anything is stored or served.
	Vet func(context.Context, *router.Topology) error

	// ID names the proxy. It defaults to the stored one, then the advertised
	// address, then the host's name.
	ID string
	// DataDir keeps the topology across restarts. It is created if missing.
	DataDir string
	// Peer is the address to listen on for other proxies. It needs DataDir.
	Peer string
	// Advertise is where the others reach Peer, if that is not Peer itself.
	Advertise string
	// Join lists peer addresses of the cluster to join. With Expect, a cluster
	// is founded once that many proxies have met and none of them has one.
	// Both are ignored by a proxy that is already in a cluster.
	Join   []string
	Expect int
	// SecretFile holds the shared secrets, one a line. It is required unless
	// Peer is on loopback.
	SecretFile string

	// Logger defaults to slog.Default.
	Logger *slog.Logger
}

var validID = regexp.MustCompile(`^[\w.:\[\]%-]{1,255}$`)

// Validate reports fields that are malformed or do not go together. New calls it.
func (c *Config) Validate() error {
	switch {
	case c.ID != "" && !validID.MatchString(c.ID):
		return fmt.Errorf("--id %q: use up to 255 letters, digits, dots, colons, hyphens and underscores", c.ID)
	case c.Peer != "" && c.DataDir == "":
		return errors.New("--peer needs --data-dir, where the proxy keeps its Raft log")
	case c.Peer == "" && (c.Advertise != "" || len(c.Join) > 0 || c.Expect != 0):
		return errors.New("--advertise, --join and --expect need --peer, the address for other proxies")
	case c.Expect < 0 || c.Expect > maxProxies || len(c.Join) > maxProxies:
		return fmt.Errorf("--expect and --join take 1 to %d proxies", maxProxies)
	case c.Expect > len(c.Join)+1:
		return fmt.Errorf("--expect %d needs --join with the peer addresses of that many proxies", c.Expect)
	case c.Peer == "":
		return nil
	}
	host, _, err := net.SplitHostPort(c.Peer)
	if err != nil {
		return fmt.Errorf("--peer %q is not HOST:PORT", c.Peer)
	}
	if c.Advertise == "" && unspecified(host) {
		return fmt.Errorf("--peer %s listens on every interface; add --advertise with the HOST:PORT that other proxies reach", c.Peer)
	}
	if c.Advertise != "" && !dialable(c.Advertise) {
		return fmt.Errorf("--advertise %q is not a HOST:PORT that other proxies can reach", c.Advertise)
	}
	for _, addr := range c.Join {
		if !dialable(addr) {
			return fmt.Errorf("--join %q is not the HOST:PORT of a proxy", addr)
		}
	}
	return nil
}

func unspecified(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }

func dialable(addr string) bool {
	host, port, err := net.SplitHostPort(addr)
	if err != nil || unspecified(host) || !validID.MatchString(addr) {
		return false
	}
	number, err := net.LookupPort("tcp", port)
	return err == nil && number != 0
}
