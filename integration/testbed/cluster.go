package testbed

import (
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// mostVoters is how many proxies of a cluster vote.
const mostVoters = 5

// Cluster is a Raft cluster of proxies, with the ids p1, p2 and so on. Each
// serves every pool on a free port of its own.
type Cluster struct {
	Proxies    []*Proxy
	SecretFile string

	t        T
	topology string
}

// StartCluster starts three proxies on loopback, each with the extra arguments.
func StartCluster(t T, topology string, args ...string) *Cluster {
	t.Helper()
	c := NewCluster(t, topology, Host{}, Host{}, Host{})
	for _, p := range c.Proxies {
		p.Args = append(p.Args, args...)
	}
	c.Start()
	return c
}

// NewCluster prepares a proxy on each host, so that a test can change their
// Args or Listen addresses before Start.
func NewCluster(t T, topology string, hosts ...Host) *Cluster {
	t.Helper()
	c := &Cluster{SecretFile: filepath.Join(t.TempDir(), "secret"), t: t, topology: topology}
	Must(t, os.WriteFile(c.SecretFile, []byte(rand.Text()+rand.Text()+"\n"), 0o600))
	for _, h := range hosts {
		c.addMember(h, topology)
	}
	for _, p := range c.Proxies {
		p.Args = append(p.Args, "--join", c.peers(), "--expect", strconv.Itoa(len(hosts)))
	}
	return c
}

// Start launches all proxies, and waits until they are ready and have a leader
// and all their voters.
func (c *Cluster) Start() {
	c.t.Helper()
	for _, p := range c.Proxies {
		p.Launch()
	}
	for _, p := range c.Proxies {
		p.AwaitReady()
	}
	Retry(c.t, "the cluster to form", func() error {
		status, err := c.Proxies[0].TryStatus()
		if err == nil && (status.Leader == "" || status.Voters() < min(len(c.Proxies), mostVoters)) {
			return fmt.Errorf("status is %+v", status)
		}
		return err
	})
}

// StartWithoutRace is Start after Proxy.WithoutRace on each proxy.
func (c *Cluster) StartWithoutRace() {
	c.t.Helper()
	for _, p := range c.Proxies {
		p.WithoutRace()
	}
	c.Start()
}

// Join starts one more proxy, which has no topology file, and waits for /ready.
func (c *Cluster) Join(h Host, args ...string) *Proxy {
	c.t.Helper()
	peers := c.peers()
	p := c.addMember(h, "")
	p.Args = slices.Concat(p.Args, []string{"--join", peers}, args)
	p.Start()
	return p
}

func (c *Cluster) addMember(h Host, file string) *Proxy {
	c.t.Helper()
	p := h.NewProxy(c.t, file)
	p.ID = fmt.Sprint("p", len(c.Proxies)+1)
	p.Name = "ringproxy " + p.ID
	p.Peer, p.DataDir, p.SecretFile = h.FreeAddr(c.t), filepath.Join(p.Dir, "data"), c.SecretFile
	p.Args = append(p.Args, "--id", p.ID, "--peer", p.Peer, "--data-dir", p.DataDir, "--secret-file", p.SecretFile)
	for pool := range listenAddrs(c.t, c.topology) {
		p.Listen(pool, h.FreeAddr(c.t))
	}
	c.Proxies = append(c.Proxies, p)
	return p
}

func (c *Cluster) peers() string {
	return strings.Join(c.each(func(p *Proxy) string { return p.Peer }), ",")
}

func (c *Cluster) each(field func(*Proxy) string) []string {
	values := make([]string, len(c.Proxies))
	for i, p := range c.Proxies {
		values[i] = field(p)
	}
	return values
}

// Addrs returns each proxy's address for a pool.
func (c *Cluster) Addrs(pool string) []string {
	return c.each(func(p *Proxy) string { return p.Addr(pool) })
}

// Logs returns what all the proxies have logged, for a line that whoever led has written.
func (c *Cluster) Logs() string { return strings.Join(c.each((*Proxy).Log), "") }

// Leader waits until a proxy that is neither dead nor frozen says that it leads.
func (c *Cluster) Leader() (leader *Proxy) {
	c.t.Helper()
	Eventually(c.t, "a leader", func() bool {
		for _, leader = range c.Proxies {
			if !leader.Running() || frozen(leader.PID()) {
				continue
			}
			if status, err := leader.TryStatus(); err == nil && status.Leader == leader.ID {
				return true
			}
		}
		return false
	})
	return leader
}

// Others returns all proxies but one.
func (c *Cluster) Others(but *Proxy) []*Proxy {
	return slices.DeleteFunc(slices.Clone(c.Proxies), func(p *Proxy) bool { return p == but })
}

// Ctl runs proxyctl on the first proxy's host, with the addresses of all. Any
// goroutine may call it.
func (c *Cluster) Ctl(args ...string) Result {
	c.t.Helper()
	admins := strings.Join(c.each(func(p *Proxy) string { return p.Admin }), ",")
	return c.Proxies[0].Host.Ctl(c.t, slices.Concat(ctlFlags(admins, c.SecretFile), args)...)
}

// MustCtl is Ctl for a command that must succeed. It returns standard output.
func (c *Cluster) MustCtl(args ...string) string {
	c.t.Helper()
	return c.Ctl(args...).Must(c.t)
}

// Status returns what `proxyctl status` says of the cluster.
func (c *Cluster) Status() Status {
	c.t.Helper()
	status, err := parseStatus(c.Ctl("--json", "status"))
	Must(c.t, err)
	return status
}

// AwaitWhole is Proxy.AwaitWhole for every proxy.
func (c *Cluster) AwaitWhole() {
	c.t.Helper()
	for _, p := range c.Proxies {
		p.AwaitWhole()
	}
}

// Owners returns the node of each key, as `proxyctl locate` says. The cluster
// must have only one pool.
func (c *Cluster) Owners(keys []string) map[string]string {
	c.t.Helper()
	owners := map[string]string{}
	for line := range strings.Lines(c.MustCtl(append([]string{"locate"}, keys...)...)) {
		node, key, _ := strings.Cut(strings.TrimSpace(line), "\t")
		owners[key] = node
	}
	return owners
}
