package proxy_test

import (
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/netip"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

const (
	textHeader   = "PROXY TCP4 192.0.2.7 127.0.0.1 4000 1\r\n"
	binaryStart  = "\r\n\r\n\x00\r\nQUIT\n"
	binaryHeader = binaryStart + "\x21\x11\x00\x0c" + "\xc0\x00\x02\x08" + "\x7f\x00\x00\x01" + "\x0f\xa0\x00\x01"
)

// listClients returns what the protocol says of the pool's connections.
func (d door) listClients(c *testbed.Conn) string {
	if d.pool.Protocol == router.Redis {
		return c.Do("CLIENT", "LIST")
	}
	c.Send("stats conns\r\n")
	return c.ReadThrough("END\r\n")
}

func (d door) expectClosed(send string) {
	d.t.Helper()
	c := d.dial()
	c.Send(send)
	// The close may come as a reset, since input is left unread.
	if got, _ := io.ReadAll(c); len(got) > 0 {
		d.t.Errorf("%q got %q, want the connection closed", send, got)
	}
	testbed.Eventually(d.t, "the client to be gone", func() bool { return d.figures().Clients == 0 })
}

func TestABalancersHeaderGivesTheClientsAddress(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		d.behindBalancer()
		d.apply()
		d.expectClosed(d.login("web", "right"))
		d.awaitLog("from an address in proxy_protocol", "does not start with a PROXY header")
		d.expectClosed(textHeader + textHeader + d.login("web", "right"))
		for header, want := range map[string]string{
			textHeader: "192.0.2.7:4000", binaryHeader: "192.0.2.8:4000",
			"PROXY UNKNOWN\r\n": "", binaryStart + "\x20\x00\x00\x00": "",
		} {
			c := d.dial()
			if want == "" {
				want = c.LocalAddr().String()
			}
			c.Exchange(header+d.login("web", "right")+d.get, d.welcome+d.miss)
			testbed.ExpectText(t, d.listClients(c), want)
		}
	})
}

func TestAHeaderFromAnyoneElseClosesTheConnection(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		d.pool.Users = nil
		for _, listed := range [][]netip.Prefix{nil, {netip.MustParsePrefix("192.0.2.0/24")}} {
			d.pool.ProxyProtocol = listed
			d.apply()
			d.expectClosed(textHeader + d.get)
			d.expectClosed(binaryHeader + d.get)
		}
		d.awaitLog("proxy_protocol does not list", "pool=p")
		d.dial().Exchange(d.get, d.miss)

		// In pieces, its first bytes are empty lines.
		c, before := d.dial(), d.figures().BytesIn
		c.Send(binaryHeader[:2])
		testbed.Eventually(t, "the line to be read", func() bool { return d.figures().BytesIn > before })
		c.Send(binaryHeader[2:] + d.get)
		if got, _ := io.ReadAll(c); strings.TrimPrefix(string(got), "ERROR\r\n") != "" {
			t.Errorf("a header in pieces got %q", got)
		}
	})
}

func TestTheHeaderComesBeforeTLS(t *testing.T) {
	t.Parallel()
	d := door{newRig(t, router.Redis, 1), speeches[router.Redis]}
	ca := testbed.NewIdentity(t, "ca", nil)
	id := testbed.NewIdentity(t, "proxy", ca)
	d.pool.TLS = &router.TLS{Cert: id.CertFile, Key: id.KeyFile}
	d.apply()
	d.expectClosed(textHeader)
	d.awaitLog("proxy_protocol does not list")

	d.behindBalancer()
	d.apply()
	raw, err := net.Dial("tcp", d.Addr("p"))
	testbed.Must(t, err)
	_, err = io.WriteString(raw, binaryHeader)
	testbed.Must(t, err)
	config := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "127.0.0.1"}
	config.RootCAs.AddCert(ca.Leaf)
	testbed.ExpectText(t, d.listClients(testbed.NewConn(t, tls.Client(raw, config))), "addr=192.0.2.8:4000")

	unfinished := d.dial()
	unfinished.Send(textHeader[:10])
	unfinished.ExpectEOF()
	d.awaitLog("no whole PROXY header came within 5s")
}
