package testbed

import (
	"bufio"
	"bytes"
	"io"
	"net"
	"regexp"
	"strings"
	"testing"

	"ringproxy/internal/protocol"
	"ringproxy/router"
)

// MemcachedRelease returns the release of the memcached that tests start.
func MemcachedRelease(t T) protocol.Release {
	t.Helper()
	program := Host{}.NewServer(t, Memcached, "127.0.0.1:1").Args[0]
	return protocol.ParseRelease(strings.TrimPrefix(Host{}.Exec(t, program, "-V").Must(t), "memcached "))
}

// NeedMemcached skips a test that does not apply before some release, and logs
// what the older one lacks.
func NeedMemcached(t testing.TB, since protocol.Release, what string) {
	t.Helper()
	if release := MemcachedRelease(t); release < since {
		t.Skipf("does not apply: %s needs memcached %v, and this is %v", what, since, release)
	}
}

// NeedCopies skips a test in which a move copies keys, on a memcached for which
// that is refused.
func NeedCopies(t testing.TB, of router.Protocol) {
	t.Helper()
	if of == Memcached {
		NeedMemcached(t, protocol.SinceHashWalk, "a move that copies keys")
	}
}

// NeedLogin skips a test of backend_password on a memcached that takes none.
func NeedLogin(t testing.TB, to router.Protocol) {
	t.Helper()
	if to == Memcached {
		NeedMemcached(t, protocol.SinceLogin, "-Y")
	}
}

// Guise is how a release of memcached differs from 1.6.18 on the wire, as
// recorded from the real one. It lets tests meet releases that are not installed.
type Guise struct {
	Version string
	// needs is the oldest release that can pose as this one.
	needs protocol.Release
	// requests rewrites each line that a client sends.
	requests []rewrite
	// dumpOpening is sent ahead of a metadump.
	dumpOpening string
}

type rewrite struct {
	pattern *regexp.Regexp
	with    string
}

// The guises. A command that is rewritten to "unknown" gets ERROR, and its value
// runs as commands.
var (
	// AsInstalled changes nothing.
	AsInstalled = Guise{Version: "installed"}
	// Memcached15 has no meta commands, and cannot walk its hash table.
	Memcached15 = Guise{Version: "1.5.6", needs: protocol.SinceDumpEnd, requests: []rewrite{
		{regexp.MustCompile(`^m[gsdaen]\b.*`), "unknown\r"},
		{regexp.MustCompile(`^lru_crawler metadump hash`), "lru_crawler metadump none"}, // BADCLASS
	}}
	// Memcached1645 has the stricter parser of the later releases of 1.6.
	Memcached1645 = Guise{Version: "1.6.45", needs: protocol.SinceMetaDeleteCAS, dumpOpening: "OK\r\n", requests: []rewrite{
		{regexp.MustCompile(`^((set|add|replace|append|prepend|cas) \S+ \S+ \S+|ms \S+) (\+|\d{12}).*`), "unknown\r"},
		{regexp.MustCompile(`^((incr|decr|touch) \S+|gats?) \+`), "$1 x"},
		{regexp.MustCompile(`^(m[gsda] .* [NTRFJD])\+`), "${1}x"},
		{regexp.MustCompile(`^delete noreply\r`), "delete noreply noreply\r"},
		{regexp.MustCompile(`^(me \S+) b\r`), "$1\r"},
		{regexp.MustCompile(`^(md \S+ I C\d+) E\d+`), "$1"}, // which the server behind may lack
	}}
	Guises = []Guise{AsInstalled, Memcached15, Memcached1645}
)

// EachGuise runs a test for each of Guises, in parallel.
func EachGuise(t *testing.T, test func(t *testing.T, guise Guise)) {
	t.Parallel()
	for _, guise := range Guises {
		t.Run(guise.Version, func(t *testing.T) {
			t.Parallel()
			NeedMemcached(t, guise.needs, "posing as "+guise.Version)
			test(t, guise)
		})
	}
}

// Release returns the release that a server in this guise reports.
func (g Guise) Release(t T) protocol.Release {
	if g.requests == nil {
		return MemcachedRelease(t)
	}
	return protocol.ParseRelease(g.Version)
}

// Start starts a memcached whose Addr leads through a relay that puts on the
// guise. The relay takes a line of a value for a command, if it looks like one.
func (g Guise) Start(t T, args ...string) *Server {
	t.Helper()
	server := *StartMemcached(t, args...)
	if g.requests == nil {
		return &server
	}
	listener, err := net.Listen("tcp", FreeAddr(t))
	Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func(target string) {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go g.relay(client, target)
		}
	}(server.Addr)
	server.Addr = listener.Addr().String()
	return &server
}

var versionLine = regexp.MustCompile(`^(VERSION|STAT version) [^\r]*`)

func (g Guise) relay(client net.Conn, target string) {
	defer client.Close()
	server, err := net.Dial("tcp", target)
	if err != nil {
		return
	}
	defer server.Close()
	requests := bufio.NewReader(client)
	first, err := requests.Peek(1)
	if err != nil {
		return
	}
	pass := passLines
	if first[0] == 0x80 { // the binary protocol is the same in every release
		pass = func(to io.Writer, from *bufio.Reader, _ func([]byte) []byte) { _, _ = io.Copy(to, from) }
	}
	go func() {
		defer client.Close()
		pass(client, bufio.NewReader(server), func(line []byte) []byte {
			return versionLine.ReplaceAll(line, []byte("$1 "+g.Version))
		})
	}()
	pass(server, requests, func(line []byte) []byte {
		if bytes.HasPrefix(line, []byte("lru_crawler metadump")) {
			_, _ = io.WriteString(client, g.dumpOpening)
		}
		for _, r := range g.requests {
			line = r.pattern.ReplaceAll(line, []byte(r.with))
		}
		return line
	})
}

// passLines passes on lines, each as edit returns it, until either side fails.
func passLines(to io.Writer, from *bufio.Reader, edit func(line []byte) []byte) {
	out := bufio.NewWriter(to)
	for {
		line, err := from.ReadBytes('\n')
		if err != nil {
			return
		}
		_, _ = out.Write(edit(line)) // a failure stays in out
		if next, _ := from.Peek(from.Buffered()); bytes.IndexByte(next, '\n') < 0 && out.Flush() != nil {
			return
		}
	}
}

// Binary sends a request in memcached's binary protocol, and returns the reply.
func (c *Conn) Binary(request protocol.Packet) protocol.MetaReply {
	c.t.Helper()
	c.Send(string(request.Append(nil)))
	reply, err := protocol.ReadPacket(c.in)
	Must(c.t, err)
	return reply
}

// OddKeys are keys that memcached's binary protocol takes, and that are hard to
// put in a command line or to find in a reply. They start with prefix.
func OddKeys(prefix string) (keys []string) {
	for _, middle := range []string{"", " ", " b", "\x00", "\r", "\n", "\r\nEN\r\n", "\tX", "%20+\xff"} {
		key := prefix + middle
		keys = append(keys, key)
		for _, size := range []int{protocol.LongestEncodedKey, protocol.LongestEncodedKey + 1, 250} {
			keys = append(keys, key+strings.Repeat("\xfe", size-len(key)))
		}
	}
	return keys
}
