package proxy_test

import (
	"net"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func TestAnIPv4AddressIsNotOpenOnIPv6(t *testing.T) {
	t.Parallel()
	probe, err := net.Listen("tcp6", "[::1]:0")
	if err != nil {
		t.Skip("this host has no IPv6 on loopback: ", err)
	}
	testbed.Must(t, probe.Close())
	r := newRig(t, router.Redis, 1)
	r.pool.Password = "the port is on every address"
	r.pool.Listen = "0.0.0.0:0"
	r.apply()
	port := testbed.Port(r.Addr("p"))
	expect := func(ipv6 bool) {
		t.Helper()
		testbed.Dial(t, "127.0.0.1:"+port).Exchange(testbed.RESP("AUTH", r.pool.Password), "+OK\r\n")
		conn, err := net.Dial("tcp", "[::1]:"+port)
		if err == nil {
			defer conn.Close()
		}
		if (err == nil) != ipv6 {
			t.Fatalf("listening on %s, IPv6 gave %v", r.Addr("p"), err)
		}
	}
	expect(false)

	// The pool can change between the two on one port.
	port = testbed.Port(testbed.FreeAddr(t))
	r.pool.Listen = "0.0.0.0:" + port
	r.apply()
	earlier := testbed.Dial(t, "127.0.0.1:"+port)
	expect(false)
	r.pool.Listen = ":" + port
	taken := r.pool
	taken.Name, taken.Listen = "taken", r.servers[0].Addr
	if r.tryApply(r.pool, taken) == nil {
		t.Fatal("listened on a server's address")
	}
	expect(false)
	r.apply()
	expect(true)
	earlier.Exchange(testbed.RESP("AUTH", r.pool.Password), "+OK\r\n")
}
