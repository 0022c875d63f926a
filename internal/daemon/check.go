package daemon

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"syscall"

	"ringproxy/internal/certs"
	"ringproxy/internal/cli"
	"ringproxy/internal/secret"
	"ringproxy/router"
)

// checkStarted checks what only the topology being served can show.
func (d *Daemon) checkStarted() error {
	t := d.cluster.Topology()
	for name := range d.config.Listen {
		switch {
		case t.Pool(name) != nil:
		case d.config.fileIsTruth():
			return cli.Misconfigured(fmt.Errorf("--listen names pool %q, which %s does not have", name, d.config.File))
		default: // the pool may have been removed, or be about to be added
			d.log.Warn("--listen names a pool that the cluster does not have", "pool", name)
		}
	}
	return d.canServe(t)
}

// canServe says what this host lacks to serve a topology: a password, a
// certificate or an address.
func (d *Daemon) canServe(t router.Topology) error {
	var open []string
	for _, pool := range d.cluster.Topology().Pools {
		open = append(open, d.listenAddr(&pool))
	}
	for _, pool := range t.Pools {
		err := checkCredentials(&pool.Settings)
		if addr := d.listenAddr(&pool); err == nil && !slices.Contains(open, addr) && !onVIP(addr, t.VIP) {
			// The port of one of this proxy's own listeners is free once that has closed.
			if err = checkListen(addr); errors.Is(err, syscall.EADDRINUSE) && slices.ContainsFunc(open, func(own string) bool { return overlaps(own, addr) }) {
				err = nil
			}
		}
		if err != nil {
			return fmt.Errorf("pool %q: %w", pool.Name, err)
		}
	}
	return d.checkVIP(t.VIP)
}

func (d *Daemon) listenAddr(pool *router.Pool) string {
	return cmp.Or(d.config.Listen[pool.Name], pool.Listen)
}

func checkCredentials(s *router.Settings) (err error) {
	if _, err := secret.Resolve(s.Password); err != nil {
		return fmt.Errorf("password: %w", err)
	}
	for _, user := range s.Users {
		if _, err := secret.Resolve(user.Password); err != nil {
			return fmt.Errorf("the password of user %q: %w", user.Name, err)
		}
	}
	if _, err := secret.Resolve(s.BackendPassword); err != nil {
		return fmt.Errorf("backend_password: %w", err)
	}
	if s.TLS != nil {
		_, err = certs.Server(s.TLS)
	}
	if s.BackendTLS != nil && err == nil {
		_, err = certs.Client(s.BackendTLS)
	}
	return err
}

// overlaps reports whether two TCP addresses have one port, and either is on every interface.
func overlaps(a, b string) bool {
	hostA, portA, errA := net.SplitHostPort(a)
	hostB, portB, errB := net.SplitHostPort(b)
	everywhere := func(host string) bool { return host == "" || net.ParseIP(host).IsUnspecified() }
	return errA == nil && errB == nil && portA == portB && (everywhere(hostA) || everywhere(hostB))
}

func checkListen(addr string) error {
	network := router.ListenNetwork(addr)
	if network == "unix" {
		// A socket that nobody answers on is left over, and will be replaced.
		if info, err := os.Lstat(addr); err == nil && info.Mode().Type() == os.ModeSocket {
			conn, err := net.DialTimeout(network, addr, router.DefaultTimeout)
			if err != nil {
				return nil
			}
			return errors.Join(fmt.Errorf("another program listens on %s", addr), conn.Close())
		}
	}
	listener, err := net.Listen(network, addr)
	if err != nil {
		return err
	}
	return listener.Close()
}
