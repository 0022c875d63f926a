package reshape

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
)

// startAlone starts one proxy over some Redis servers, and returns its file too.
func startAlone(t *testing.T, servers []*testbed.Server, settings ...string) (*site, string) {
	file := testbed.Topology(testbed.Pool(t, pool, servers, append(settings, patient)...))
	return &site{t: t, a: servers[0], Proxy: testbed.StartProxy(t, file, "--data-dir", t.TempDir())}, file
}

func (s *site) setAll(keys, size int) {
	c, value := s.Dial(pool), strings.Repeat("v", size)
	for i := range keys {
		c.Exchange(testbed.RESP("SET", fmt.Sprint(restingPrefix, i), value), "+OK\r\n")
	}
}

func TestADryRunShowsTheRoomAndAMoveItsEvictions(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 2, "--maxmemory", "8mb", "--maxmemory-policy", "allkeys-lru")
	s, _ := startAlone(t, servers)
	s.setAll(2400, 3900)
	dry := s.Ctl("remove-node", "b", "--dry-run")
	testbed.ExpectText(t, dry.Stdout+dry.Stderr, "BYTES", "AFTER", "8.00 MiB, too small", "the keys do not fit", "--allow-eviction")
	if dry.Code != 1 || strings.Contains(dry.Stdout, "To make exactly this change") {
		t.Errorf("the dry run passes: %v", dry)
	}
	s.refused([]string{"remove-node", "b", "--yes"}, "server "+servers[0].Addr+" holds")

	report := s.MustCtl("remove-node", "b", "--yes", "--allow-eviction", longPause)
	counted := testbed.Decode[api.Status](t, s.MustCtl("status", "--json")).Pools[0].Move.KeysEvicted
	own, _ := strconv.ParseInt(servers[0].Stat("evicted_keys"), 10, 64)
	if gone := 2400 - keysOn(t, servers[0]).Total(); counted < 100 || counted > own || counted < gone-50 { // looking evicts a few more
		t.Fatalf("%d keys are gone, %d were evicted and %d counted", gone, own, counted)
	}
	evicted := fmt.Sprint(counted)
	testbed.ExpectText(t, report, fmt.Sprintf("%s lost (%[1]s evicted)", evicted), "server "+servers[0].Addr+" evicted "+evicted+" keys")
	testbed.ExpectText(t, s.Metrics(), `move_keys_lost{pool="cache"} `+evicted, `move_keys_lost_counted{cause="evicted",pool="cache"} `+evicted)
	testbed.ExpectText(t, s.MustCtl("status"), "evicted "+evicted+" keys")
}

func TestAFullGiverLosesNoKeyUncounted(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 3, "--maxmemory", "16mb", "--maxmemory-policy", "allkeys-lru")
	s, _ := startAlone(t, servers[:2])
	s.setAll(250, 200_000)
	// A new connection would itself push a key out.
	counter := s.Dial(pool)
	count := func() (keys int64) {
		for i := range 250 {
			if counter.Do("EXISTS", fmt.Sprint(restingPrefix, i)) == ":1\r\n" {
				keys++
			}
		}
		return keys
	}
	before := count()
	m := testbed.Decode[api.Plan](t, s.MustCtl("add-node", "c", servers[2].Addr, "--json", "--yes", longPause)).Moves[0]
	if gone := before - count(); m.KeysLost == nil || gone > *m.KeysLost || gone > 4 {
		t.Errorf("%d of %d keys are gone after %+v", gone, before, m)
	}
}

const writeJobs = "for i = 1, 30 do redis.call('SET', KEYS[1] .. ':' .. i, i) end"

// leavesStrays has a script write its undeclared keys on whichever node runs it.
const leavesStrays = "cross_node_multi: split"

func expectJobs(s *site) {
	c := s.Dial(pool)
	for i := 1; i <= 30; i++ {
		c.Exchange(testbed.RESP("GET", fmt.Sprint("jobs:", i)), testbed.Bulk(fmt.Sprint(i)))
	}
}

func TestAScriptsUndeclaredKeysOutliveATogetherRule(t *testing.T) {
	t.Parallel()
	s, file := startAlone(t, testbed.StartServers(t, testbed.Redis, 3), leavesStrays)
	s.Dial(pool).Do("EVAL", writeJobs, "1", "jobs")
	gathered := s.WriteFile("gathered.yaml", strings.Replace(file, patient, patient+"\n    rules: [{prefix: jobs, together: true}]", 1))
	s.refused([]string{"apply", gathered, "--yes"}, "has strays", `"jobs:`, "--strays rehome")
	s.refused([]string{"apply", gathered, "--strays", "rehome"}, "deleted can return", "pass --yes")
	testbed.ExpectText(t, s.MustCtl("apply", gathered, "--strays", "rehome", "--yes", longPause), "0 lost", "strays rehomed")
	expectJobs(s)
}

func TestStraysAreListedRehomedAndDeletedInPlace(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 3)
	s, _ := startAlone(t, servers, leavesStrays)
	testbed.ExpectText(t, s.MustCtl("strays"), "no strays among 0 keys")
	s.Dial(pool).Do("EVAL", writeJobs, "1", "jobs")
	found := testbed.Decode[api.Plan](t, s.MustCtl("strays", "--json")).StrayKeys[0].Keys.Total()
	testbed.ExpectText(t, s.MustCtl("strays"), fmt.Sprint("has strays: ", found, " keys"), "Nothing was changed")
	s.refused([]string{"strays", "--rehome"}, "pass --yes")
	testbed.ExpectText(t, s.MustCtl("strays", "--rehome", "--yes"), fmt.Sprint("0 lost, ", found, " strays rehomed"))
	expectJobs(s)

	s.Dial(pool).Do("EVAL", writeJobs, "1", "jobs")
	for _, server := range servers { // too full for any write
		server.Do("CONFIG", "SET", "maxmemory", "1")
	}
	testbed.ExpectText(t, s.MustCtl("strays", "--delete", "--yes"), fmt.Sprint(found, " strays deleted"))
	expectJobs(s)
	testbed.ExpectText(t, s.MustCtl("strays"), "no strays among 30 keys")
	servers[2].Kill()
	s.refused([]string{"strays"}, servers[2].Addr+" does not answer")
}

func TestOneFileCanNameTheDatabasesAndAddANode(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 3)
	s, file := startAlone(t, servers[:2])
	s.setAll(100, 1)
	for _, server := range []*testbed.Server{servers[0], servers[2]} {
		server.Do("EVAL", "redis.call('SELECT', 5) "+writeJobs, "1", "theirs")
	}
	s.refused([]string{"remove-node", "a", "--yes"}, "30 keys (database 5: 30)", "`databases: [0]` leaves them alone")

	servers[2].Do("SET", "old", "x")
	grown := strings.Replace(strings.Replace(file, patient, patient+"\n    databases: [0]", 1), servers[0].Addr, servers[2].Addr, 1)
	next := s.WriteFile("next.yaml", grown)
	s.MustCtl("apply", next, "--flush", "--dry-run")
	testbed.ExpectText(t, s.MustCtl("apply", next, "--flush", "--yes", longPause), "erase 1 key", " 0 lost")
	for _, server := range []*testbed.Server{servers[0], servers[2]} {
		testbed.ExpectText(t, server.Stat("db5"), "keys=30,")
	}
}
