package observe

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
)

const pages = "pages"

// bothProtocols is three proxies with the Redis pool "sessions" and the memcached pool "pages".
type bothProtocols struct {
	*testbed.Cluster
	redis []*testbed.Server
}

// The parts share a cluster, and the last one breaks it.
func TestWhoIsDoingWhat(t *testing.T) {
	t.Parallel()
	c := bothProtocols{redis: testbed.StartServers(t, testbed.Redis, 2)}
	c.Cluster = testbed.StartCluster(t, testbed.Topology(
		testbed.Pool(t, pool, c.redis, patient), testbed.Pool(t, pages, testbed.StartServers(t, testbed.Memcached, 1), patient)))
	t.Run("top adds up clients, commands, values and errors", c.topItemizes)
	t.Run("top names the culprit", c.topNamesTheCulprit)
	t.Run("tail filters", c.tailFilters)
	t.Run("tail refuses typos", c.tailRefusesTypos)
	t.Run("tail counts what it drops", c.tailCountsDrops)
	t.Run("tail outlasts the leader", c.tailOutlastsTheLeader)
}

// dialAll connects to a pool through each proxy.
func (c bothProtocols) dialAll(t *testing.T, pool string) (conns []*testbed.Conn) {
	for _, addr := range c.Addrs(pool) {
		conns = append(conns, testbed.Dial(t, addr))
	}
	return conns
}

func (c bothProtocols) view(t *testing.T, pool string) api.PoolTraffic {
	view, err := (&api.Client{Addrs: []string{c.Proxies[0].Admin}}).Live(t.Context())
	if err != nil {
		t.Log(err)
		return api.PoolTraffic{}
	}
	return view.Pools[slices.IndexFunc(view.Pools, func(p api.PoolTraffic) bool { return p.Name == pool })]
}

func (c bothProtocols) topItemizes(t *testing.T) {
	redis, memcached := c.dialAll(t, pool), c.dialAll(t, pages)
	long, big := strings.Repeat("k", 128), strings.Repeat("v", 50_000)
	redis[1].Do("SET", "huge", big)
	memcached[2].Speaking(testbed.Memcached).Set("huge", big)
	for _, conn := range redis {
		conn.Do("CLIENT", "SETNAME", "checkout")
	}
	testbed.Retry(t, "the traffic of every proxy", func() error {
		for i := range 150 {
			redis[i%3].Do("GET", long+fmt.Sprint(i%2))
			memcached[i%3].Exchange("get page\r\n", "END\r\n")
		}
		redis[1].Do("NOSUCHCOMMAND")
		redis[2].Do("LPUSH", "huge", "x")
		memcached[1].Exchange("nosuchcommand\r\n", "ERROR\r\n")
		for name, want := range map[string]string{
			pool: `client "checkout" with 3, get, huge by set through p2, 2 causes, 2 hot keys`, pages: `client "" with 3, get, huge by set through p3, 1 causes, 1 hot keys`,
		} {
			p := c.view(t, name)
			if len(p.BusiestClients) == 0 || len(p.BusiestCommands) == 0 || len(p.BiggestValues) == 0 {
				return fmt.Errorf("%+v", p)
			}
			var errors float64
			for _, r := range p.Refusals {
				errors += r.PerSecond
			}
			hot := slices.DeleteFunc(p.HotKeys, func(k api.HotKey) bool { return k.Key != long && k.Key != "page" })
			client, value := p.BusiestClients[0], p.BiggestValues[0]
			got := fmt.Sprintf("client %q with %d, %s, %s by %s through %s, %d causes, %d hot keys",
				client.Name, client.Connections, p.BusiestCommands[0].Name, value.Key, value.Command, value.Proxy, len(p.Refusals), len(hot))
			if got != want || value.Bytes < len(big) || errors == 0 || fmt.Sprintf("%.3f", errors) != fmt.Sprintf("%.3f", p.Errors) {
				return fmt.Errorf("got %s, want %s, in %+v", got, want, p)
			}
		}
		return nil
	})
	testbed.ExpectText(t, c.MustCtl("top"), "unknown_command", "wrong_type", "49 KiB", "set huge")
}

func (c bothProtocols) topNamesTheCulprit(t *testing.T) {
	const spin = `local function now() local t = redis.call('TIME') return t[1] * 1e6 + t[2] end
		local start = now() while now() - start < 150000 do end return 1`
	keys, conns := c.Proxies[0].KeysOn(pool, "a", 2), c.dialAll(t, pool)
	guilty := conns[2]
	testbed.Retry(t, "one culprit, and a request behind it on another proxy", func() error {
		guilty.Send(testbed.RESP("EVAL", spin, "1", keys[0]))
		for range 200 {
			conns[0].Do("GET", keys[1])
		}
		guilty.ReadRESP()
		slow := c.view(t, pool).Slow
		ran := slices.ContainsFunc(slow, func(s api.Slow) bool {
			return s.Role == "ran" && s.Command == "eval" && s.Key == keys[0] && s.Proxy == "p3" && s.Client == guilty.LocalAddr().String()
		})
		waited := slices.ContainsFunc(slow, func(s api.Slow) bool {
			return s.Role == "waited" && s.Command == "get" && s.Proxy == "p1" && strings.HasPrefix(s.Behind, "eval")
		})
		if !ran || !waited || slices.ContainsFunc(slow, func(s api.Slow) bool { return s.Foreign && s.Command == "eval" }) {
			return fmt.Errorf("%+v", slow)
		}
		return nil
	})
	testbed.ExpectText(t, c.MustCtl("top", "--show", "slow"), "CULPRIT", "eval "+keys[0], "waited")
}
