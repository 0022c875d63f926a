package redis

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// This file has the differences on Redis 6 that docs/servers.md lists.

var sinceRedis7 = regexp.MustCompile(`^(LCS|EXPIRETIME|LMPOP|BLMPOP|SINTERCARD|FCALL|OBJECT NOPE) `)

// supported leaves out the templates of commands that the servers lack. The proxy
// queues those in a transaction, where a lone Redis 6 refuses them at once. With an
// unknown subcommand it is the other way round.
func supported(t *testing.T, templates []string) []string {
	if !testbed.OnRedis6(t) {
		return templates
	}
	return slices.DeleteFunc(slices.Clone(templates), sinceRedis7.MatchString)
}

// reworded matches the errors that the proxy words as Redis 7 does, and Redis 6 otherwise.
var reworded = regexp.MustCompile(`(?i)-ERR (unknown command|unknown subcommand|can't execute|wrong number of arguments)[^\r]*`)

// sameReply compares the proxy's bytes with a lone server's.
func sameReply(t *testing.T, got, want string) bool {
	return got == want || testbed.OnRedis6(t) && reworded.ReplaceAllString(got, "-ERR") == reworded.ReplaceAllString(want, "-ERR")
}

func TestMoreArgumentsThanRedis6TakesAreNotForwarded(t *testing.T) {
	t.Parallel()
	nodes := []*testbed.Server{testbed.Redis6.Start(t)}
	topology := testbed.Topology(testbed.Pool(t, "cache", nodes, "timeout: 10s")) + "limits: {arguments: 2000000}\n"
	c := greet(t, testbed.StartProxy(t, topology).Dial("cache"), 2)
	const members = 1<<20 - 1
	_, _ = c.Write([]byte(fmt.Sprintf("*%d\r\n$4\r\nSADD\r\n", members+2) + strings.Repeat("$1\r\nk\r\n", members+1))) // the proxy may hang up first
	c.expect("-ERR Protocol error: invalid multibulk length: over the proxy's arguments limit")
}
