package owner

import (
	"context"
	"errors"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
	"time"

	"ringproxy/router"
)

const (
	dialTimeout = time.Second
	// meetTimeout allows for a TLS handshake with a busy proxy.
	meetTimeout = 3 * time.Second
	// missedOnce is how long a record stays unchanged before a refresh is overdue.
	missedOnce = router.OwnerRefresh + time.Second
)

// process is the proxy that wrote a record.
type process struct {
	Host string `json:"host"`
	// Namespaces tells apart the containers that share a host's name.
	Namespaces string `json:"namespaces,omitempty"`
	PID        int    `json:"pid"`
}

var thisProcess = sync.OnceValue(func() process {
	host, _ := os.Hostname()
	pids, _ := os.Readlink("/proc/self/ns/pid") // only Linux has these
	network, _ := os.Readlink("/proc/self/ns/net")
	return process{host, pids + network, os.Getpid()}
})

// local reports whether the process ran where this one does.
func (p process) local() bool {
	return p.Host != "" && p.Host == thisProcess().Host && p.Namespaces == thisProcess().Namespaces
}

func (p process) ended() bool {
	return p.local() && p.PID > 0 && errors.Is(syscall.Kill(p.PID, 0), syscall.ESRCH)
}

// presence is what a call to a peer address shows of a cluster's member.
type presence int

const (
	unreached presence = iota
	absent
	present
)

// probe reports whether one of a record's proxies runs, as they may with no
// leader to refresh it. If none is found, it returns how long the record must
// have been unchanged for its cluster to count as dead.
func (s *Service) probe(ctx context.Context, r *record) (running bool, silence time.Duration) {
	found := make([]presence, len(r.Peers))
	var calls sync.WaitGroup
	for i, addr := range r.Peers {
		calls.Go(func() { found[i] = s.callAt(ctx, addr, r) })
	}
	calls.Wait()
	switch {
	case slices.Contains(found, present):
		return true, 0
	case slices.Contains(found, unreached):
		return false, router.OwnerSilence
	case r.Writer.ended():
		return false, 0
	case len(found) > 0:
		return false, missedOnce // a firewall can refuse connections too
	}
	return false, router.OwnerSilence
}

func (s *Service) callAt(ctx context.Context, addr string, r *record) presence {
	host, _, _ := net.SplitHostPort(addr)
	if (host == "localhost" || net.ParseIP(host).IsLoopback()) && !r.Writer.local() {
		return unreached // it is another host's loopback
	}
	conn, err := (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, "tcp", addr)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return absent
	} else if err != nil {
		return unreached
	}
	_ = conn.Close()
	ctx, cancel := context.WithTimeout(ctx, meetTimeout)
	defer cancel()
	// What listens there but cannot be asked may be frozen, or have another secret.
	if member, err := s.cluster.MemberAt(ctx, addr, r.Cluster); member || err != nil {
		return present
	}
	return absent
}
