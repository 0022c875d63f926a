package swap

import (
	"net"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

func TestAddressesAndNamesMeanWhatTheyDoToTwemproxy(t *testing.T) {
	forBoth(t, func(t *testing.T, program string) {
		servers, listen := testbed.StartServers(t, testbed.Redis, 2), testbed.FreeAddr(t)
		file := strings.ReplaceAll(pool("my pool", "0.0.0.0:"+testbed.Port(listen), servers), "127.0.0.1", "127.0.01")
		p := startProxy(t, program, file, "-a", "0.0.0.0")
		sets, gets, values := traffic("v")
		dial(t, listen).Exchange(sets+gets, strings.Repeat("+OK\r\n", 300)+values)
		for _, addr := range []string{listen, p.stats} {
			if conn, err := net.Dial("tcp", "[::1]:"+testbed.Port(addr)); err == nil {
				_ = conn.Close()
				t.Errorf("0.0.0.0:%s is open on IPv6 too", testbed.Port(addr))
			}
		}
	})
}

func TestAPoolWithASpaceInItsNameMovesAndIsQuotedInRemedies(t *testing.T) {
	t.Parallel()
	servers, listen := testbed.StartServers(t, testbed.Redis, 3), testbed.FreeAddr(t)
	p := testbed.StartProxy(t, pool("my pool", listen, servers[:2]), "--data-dir", t.TempDir())
	sets, gets, values := traffic("v")
	dial(t, listen).Exchange(sets, strings.Repeat("+OK\r\n", 300))
	p.MustCtl("add-node", "third", servers[2].Addr, "--pool", "my pool", "--max-pause=5s")
	dial(t, listen).Exchange(gets, values)
	servers[2].Kill()
	p.AwaitOutput("status", "replace-node third NEW_ADDR --cold --pool 'my pool'")
}
