package testbed

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"

	"ringproxy/router"
)

// Host says where and how processes run. The zero Host is loopback.
type Host struct {
	// IP is the address that they listen on.
	IP string
	// Prefix goes before each command, such as {"ip", "netns", "exec", "a"} or
	// {"taskset", "-c", "0"}. It must exec the command, not fork it.
	Prefix []string
	// Env is added to their environment.
	Env []string
	// Flavour is that of the Redis servers. By default they are redis-server,
	// or the program that RINGPROXY_TEST_REDIS names.
	Flavour Flavour
	// DialContext reaches the host, where a plain dial would not.
	DialContext func(ctx context.Context, network, addr string) (net.Conn, error)
}

// Ports come from below the range that the kernel gives to outgoing
// connections, so that a stopped server finds its port free on restarting.
const (
	firstPort = 12000
	portCount = 20000
)

// FreeAddr returns a loopback address that is the test's own until it ends.
func FreeAddr(t T) string {
	t.Helper()
	return Host{}.FreeAddr(t)
}

// FreeAddr returns an address on h that is the test's own until it ends.
func (h Host) FreeAddr(t T) string {
	t.Helper()
	var port string
	Retry(t, "a free port", func() error {
		port = strconv.Itoa(firstPort + rand.IntN(portCount))
		return reserve(t, net.JoinHostPort("127.0.0.1", port))
	})
	return net.JoinHostPort(cmp.Or(h.IP, "127.0.0.1"), port)
}

// reserve claims a TCP port among all test processes by holding its UDP twin.
func reserve(t T, addr string) error {
	claim, err := net.ListenPacket("udp", addr)
	if err != nil {
		return err
	}
	t.Cleanup(func() { claim.Close() })
	// A listener would be a surer check, but a concurrent fork could keep it
	// open past its Close.
	conn, err := net.Dial("tcp", addr)
	if err == nil {
		conn.Close()
		return os.ErrExist
	}
	return nil
}

// Port returns the port of a host:port address.
func Port(addr string) string {
	_, port, _ := net.SplitHostPort(addr)
	return port
}

// raceOptions are those of make test, which says what they are for.
const raceOptions = "GORACE=atexit_sleep_ms=0 clear_shadow_mmap_threshold=67108864"

func (h Host) command(ctx context.Context, argv []string) *exec.Cmd {
	argv = slices.Concat(h.Prefix, argv)
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = slices.Concat(os.Environ(), []string{raceOptions}, h.Env)
	return cmd
}

func (h Host) dialContext(ctx context.Context, network, addr string) (net.Conn, error) {
	if h.DialContext != nil {
		return h.DialContext(ctx, network, addr)
	}
	return new(net.Dialer).DialContext(ctx, network, addr)
}

func (h Host) dial(addr string) (net.Conn, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	return h.dialContext(ctx, router.Network(addr), addr)
}
