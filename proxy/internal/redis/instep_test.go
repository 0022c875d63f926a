package redis

import (
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/proxy/internal/redis/internal/command"
)

// A link is shared, so a command that got no reply, or two, would give other clients'
// replies to the wrong requests. The table is the newest release's, and an older one
// is sent commands and options that it does not know.
func TestEveryForwardedCommandHasOneReplyOnEveryRelease(t *testing.T) {
	keys := strings.Fields("string list set hash zset stream none")
	words := append(strings.Fields(`0 1 2 -1 1.5 a * + - $ > ( km LEFT MIN COUNT LIMIT BY GET STORE WITHSCORES WITHVALUES
		FIELDS NX XX REV BYLEX MATCH NOVALUES IDX`), "", "x\r\n+y")
	forwarded := []command.Route{command.Keyed, command.Split, command.Script, command.AnyNode}
	for _, flavour := range testbed.AllFlavours {
		t.Run(string(flavour), func(t *testing.T) {
			t.Parallel()
			c, random := flavour.Start(t).Dial(), rand.New(rand.NewPCG(6, 2))
			for _, version := range []string{"2", "3"} {
				c.Do("HELLO", version)
				for spec := range command.All() {
					if !slices.Contains(forwarded, spec.Route) || spec.Name == "command" || spec.Name == "command|docs" {
						continue // the replies of the last two are only long
					}
					c.Exchange("FLUSHALL\r\nSET string 1\r\nRPUSH list a\r\nSADD set a\r\nHSET hash a 1\r\nZADD zset 1 a\r\nXADD stream 1 a 1\r\n",
						"+OK\r\n+OK\r\n:1\r\n:1\r\n:1\r\n:1\r\n"+testbed.Bulk("1-0"))
					var sent []string
					for i := range 3 * len(keys) {
						args := append(strings.Split(spec.Name, "|"), keys[i%len(keys)])
						for extra := random.IntN(3); len(args) < max(spec.Arity, extra-spec.Arity); {
							args = append(args, slices.Concat(words, keys)[random.IntN(len(words)+len(keys))])
						}
						sent = append(sent, testbed.RESP(args...))
					}
					c.Send(strings.Join(sent, "ECHO next\r\n") + "ECHO next\r\n")
					for _, request := range sent {
						if reply, next := c.ReadRESP(), c.ReadRESP(); next != testbed.Bulk("next") {
							t.Fatalf("RESP%s: %q got %q and %q", version, request, reply, next)
						}
					}
				}
			}
		})
	}
}
