package swap

import (
	"testing"

	"ringproxy/integration/testbed"
)

func TestRedisAuthGuardsServersWithAndWithoutAPassword(t *testing.T) {
	forBoth(t, func(t *testing.T, program string) {
		for _, server := range []*testbed.Server{testbed.StartRedis(t), testbed.StartRedis(t, "--requirepass", "hunter2")} {
			listen := testbed.FreeAddr(t)
			startProxy(t, program, pool("alpha", listen, []*testbed.Server{server}, "redis_auth: hunter2"))
			c := dial(t, listen)
			c.Send(testbed.RESP("GET", "k"))
			c.ExpectLine("-NOAUTH")
			c.Exchange(testbed.RESP("AUTH", "hunter2"), "+OK\r\n")
			c.Exchange(testbed.RESP("SET", "k", "v")+testbed.RESP("GET", "k"), "+OK\r\n"+testbed.Bulk("v"))
		}
	})
}
