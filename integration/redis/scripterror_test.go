package redis

import (
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// Redis 7.0.12 and 8.8 send the line breaks in a script's error as they are, so
// its reply looks like several. Later requests on that link must still get their own.
func TestLineBreaksInAScriptsErrorShiftNoReply(t *testing.T) {
	t.Parallel()
	server := testbed.Redis8.Start(t)
	proxy := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", []*testbed.Server{server}, "timeout: 20s")))
	c := proxy.Dial("cache")
	c.Do("SET", "k", "v")
	c.Do("FUNCTION", "LOAD", "#!lua name=lib\nredis.register_function('fail', function(_, args) error(args[1]) end)")
	for _, text := range []string{"a\r\n+b", "a\r\nb\r\nc", "a\r\n$5\r\n", "a\r\n-BUSY b\r\n:1", "a\r\n" + strings.Repeat("b", 200<<10)} {
		for _, script := range []string{testbed.RESP("EVAL", "error(ARGV[1])", "1", "k", text), testbed.RESP("FCALL", "fail", "1", "k", text)} {
			c.Send(script + "GET k\r\n" + script + "STRLEN k\r\n")
			for _, next := range []string{testbed.Bulk("v"), ":1\r\n"} {
				c.ExpectLine("-ERR user_")
				c.Expect(next)
			}
			c.Exchange("MULTI\r\n"+script+"EXEC\r\n", "+OK\r\n+QUEUED\r\n*1\r\n")
			c.ExpectLine("-ERR user_")
			c.Exchange("GET k\r\n", testbed.Bulk("v"))
		}
	}

	// A server that refuses the fence has still answered it.
	server.Do("ACL", "SETUSER", "default", "-echo")
	proxy.Restart()
	c = proxy.Dial("cache")
	c.Exchange(testbed.RESP("EVAL", "return 7", "1", "k")+"GET k\r\n", ":7\r\n"+testbed.Bulk("v"))
	c.Send(testbed.RESP("EVAL", "error('a')", "1", "k") + "GET k\r\n")
	c.ExpectLine("-ERR user_")
	c.Expect(testbed.Bulk("v"))
}
