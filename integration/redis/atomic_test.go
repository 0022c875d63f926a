package redis

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	goredis "github.com/redis/go-redis/v9"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// bank is three proxies in front of three servers, with an account on each server.
type bank struct {
	*testbed.Cluster
	t        *testing.T
	nodes    []*testbed.Server
	accounts []string
}

func startBank(t *testing.T, settings ...string) *bank {
	t.Parallel()
	nodes := testbed.StartServers(t, testbed.Redis, 3)
	b := &bank{testbed.StartCluster(t, testbed.Topology(testbed.Pool(t, "cache", nodes, withTimeout(settings)...))), t, nodes, nil}
	b.accounts = openAccounts(&pool{b.Proxies[0], t, nodes})
	return b
}

func openAccounts(p *pool) (accounts []string) {
	for node := range p.nodes {
		accounts = append(accounts, p.keyOn(node, fmt.Sprint("account", node, ":")))
		p.client(2).check("SET "+accounts[node]+" 100", "+OK")
	}
	return accounts
}

func (b *bank) client(p *testbed.Proxy) client { return client{p.Dial("cache"), b.t} }

func transfer(from, to string) string {
	return fmt.Sprintf("MULTI|DECRBY %s 10|INCR %s|INCR %s|INCRBY %s 8|EXEC", from, to, to, to)
}

const transferQueued = "+OK|+QUEUED|+QUEUED|+QUEUED|+QUEUED"

func journalFields(s *testbed.Server) []string { return textsOf(s.Do("HKEYS", router.JournalKey)) }

func awaitEntry(t *testing.T, s *testbed.Server, part string) {
	t.Helper()
	testbed.Eventually(t, "an entry "+part, func() bool {
		return slices.ContainsFunc(journalFields(s), func(field string) bool { return strings.HasSuffix(field, part) })
	})
}

func awaitTidyJournals(t *testing.T, servers ...*testbed.Server) {
	t.Helper()
	testbed.Retry(t, "journals with no entries", func() error {
		for _, s := range servers {
			if fields := journalFields(s); slices.ContainsFunc(fields, func(field string) bool { return strings.Contains(field, "/") }) {
				return fmt.Errorf("%s has %q", s.Addr, fields)
			}
		}
		return nil
	})
}

// stopHalfway has a client begin a transfer, which commits on the server of `to`, since
// that has the larger share. It returns with the debit pending on a server whose writes
// are paused, or with committed unset, with the commit itself waiting on a paused server.
func stopHalfway(c client, from, to string, fromServer, toServer *testbed.Server, committed bool) {
	c.t.Helper()
	c.check("MULTI|GET "+from+"|GET "+to+"|EXEC", "+OK|+QUEUED|+QUEUED|*2|$…|…|$…|…") // which sets the fence
	awaitTidyJournals(c.t, fromServer, toServer)
	toServer.Do("CLIENT", "PAUSE", "60000", "WRITE")
	c.send(transfer(from, to))
	awaitEntry(c.t, fromServer, "/pending")
	if committed {
		fromServer.Do("CLIENT", "PAUSE", "60000", "WRITE")
		toServer.Do("CLIENT", "UNPAUSE")
		awaitEntry(c.t, toServer, "/mark")
	}
}

// resumeWrites drops the requests that have waited, as if they had never been sent.
func resumeWrites(servers ...*testbed.Server) {
	for _, s := range servers {
		for line := range strings.Lines(s.Do("CLIENT", "LIST")) {
			if _, id, found := strings.Cut(strings.Fields(line + " x")[0], "id="); found && strings.Contains(line, " flags=b ") {
				s.Do("CLIENT", "KILL", "ID", id)
			}
		}
		s.Do("CLIENT", "UNPAUSE")
	}
}

func TestTransfersKeepTheirTotalForEveryReaderDuringAMove(t *testing.T) {
	b := startBank(t)
	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	var rounds [4]atomic.Int64
	work := func(kind int, do func(*goredis.Client, int) error) {
		c := goredis.NewClient(&goredis.Options{Addr: b.Proxies[kind%3].Addr("cache"), MaxRetries: -1, ReadTimeout: testbed.Patience})
		running.Go(func() {
			defer c.Close()
			for i := 0; ctx.Err() == nil; i++ {
				if err := do(c, i); err != nil {
					t.Errorf("worker %d: %v", kind, err)
					return
				}
				rounds[kind].Add(1)
			}
		})
	}
	bg := context.Background()
	checkTotal := func(values []any) error {
		total := 0
		for _, v := range values {
			n, _ := strconv.Atoi(fmt.Sprint(v))
			total += n
		}
		if total != 300 {
			return fmt.Errorf("the accounts have %v", values)
		}
		return nil
	}
	work(0, func(c *goredis.Client, i int) error {
		_, err := c.TxPipelined(bg, func(p goredis.Pipeliner) error {
			p.Decr(bg, b.accounts[i%3])
			return p.Incr(bg, b.accounts[(i+1)%3]).Err()
		})
		return err
	})
	work(1, func(c *goredis.Client, i int) error {
		from, to := b.accounts[i%3], b.accounts[(i+2)%3]
		err := c.Watch(bg, func(tx *goredis.Tx) error {
			x, _ := tx.Get(bg, from).Int()
			y, _ := tx.Get(bg, to).Int()
			_, err := tx.TxPipelined(bg, func(p goredis.Pipeliner) error { return p.MSet(bg, from, x-7, to, y+7).Err() })
			return err
		}, from, to)
		if err == goredis.TxFailedErr { //nolint:errorlint // it is never wrapped
			return nil
		}
		return err
	})
	work(2, func(c *goredis.Client, _ int) error {
		values, err := c.MGet(bg, b.accounts...).Result()
		if err != nil {
			return err
		}
		return checkTotal(values)
	})
	work(3, func(c *goredis.Client, _ int) error {
		var values []any
		commands, err := c.TxPipelined(bg, func(p goredis.Pipeliner) error {
			for _, account := range b.accounts {
				p.Get(bg, account)
			}
			return nil
		})
		for _, command := range commands {
			values = append(values, command.(*goredis.StringCmd).Val())
		}
		if err != nil {
			return err
		}
		return checkTotal(values)
	})
	progress := func() {
		for i := range rounds {
			enough := rounds[i].Load() + 50
			testbed.Eventually(t, "more rounds", func() bool { return rounds[i].Load() >= enough || t.Failed() })
		}
	}
	defer running.Wait()
	defer stop()
	progress()
	replacement := testbed.StartRedis(t)
	b.MustCtl("replace-node", "b", replacement.Addr, "--yes", "--max-pause", "10s")
	progress()
	stop()
	running.Wait()
	awaitTidyJournals(t, b.nodes[0], replacement, b.nodes[2])
}

func TestAFullOrForbiddingNodeRefusesTheWholeTransaction(t *testing.T) {
	testbed.EachFlavour(t, func(t *testing.T, flavour testbed.Flavour) {
		nodes := []*testbed.Server{flavour.Start(t), flavour.Start(t)}
		p := &pool{testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", nodes, withTimeout(nil)...))), t, nodes}
		accounts, c := openAccounts(p), p.client(2)
		unchanged := func() { c.check("MGET "+strings.Join(accounts, " "), "*2|"+bulks("100", "100")) }
		for _, refusing := range nodes {
			refusing.Do("CONFIG", "SET", "maxmemory", "1")
			c.check(transfer(accounts[0], accounts[1]), transferQueued+"|-EXECABORT Transaction discarded because of: OOM …")
			unchanged()
			refusing.Do("CONFIG", "SET", "maxmemory", "0")

			refusing.Do("ACL", "SETUSER", "default", "-decrby", "-incr")
			c.check(transfer(accounts[0], accounts[1]), transferQueued+"|-EXECABORT Transaction discarded because of: NOPERM …")
			unchanged()
			refusing.Do("ACL", "SETUSER", "default", "+@all")
		}
		nodes[0].Do("CONFIG", "SET", "min-replicas-to-write", "1")
		c.check(transfer(accounts[0], accounts[1]), transferQueued)
		if reply := c.ReadLine(); !strings.Contains(reply, "NOREPLICAS") || strings.Contains(reply, "script") || strings.Count(reply, "EXECABORT") != 1 {
			t.Errorf("EXEC got %q", reply)
		}
		nodes[0].Do("CONFIG", "SET", "min-replicas-to-write", "0")
		nodes[0].Do("ACL", "SETUSER", "default", "-discard")
		c.check(transfer(accounts[0], accounts[1]), transferQueued+"|-EXECABORT Transaction discarded because of: NOPERM …")
		unchanged() // and not QUEUED, from a link left inside MULTI
		nodes[0].Do("ACL", "SETUSER", "default", "+@all")

		// A node that fills up after the commit takes its share all the same, with exact replies.
		c.check("SET "+accounts[0]+" 9007199254741003", "+OK")
		awaitTidyJournals(t, nodes...)
		nodes[1].Do("CLIENT", "PAUSE", "60000", "WRITE")
		c.send(fmt.Sprintf("MULTI|DECRBY %[1]s 10|MGET %[1]s|SET %[2]s %[3]s|EXEC", accounts[0], accounts[1], strings.Repeat("x", 200)))
		awaitEntry(t, nodes[0], "/pending")
		nodes[0].Do("CONFIG", "SET", "maxmemory", "1")
		nodes[1].Do("CLIENT", "UNPAUSE")
		c.expect("+OK|+QUEUED|+QUEUED|+QUEUED|*3|:9007199254740993|*1|" + bulks("9007199254740993") + "|+OK")
		awaitTidyJournals(t, nodes...)

		// A flush is the way out, so full nodes take it, as Redis does.
		for _, flush := range []string{"FLUSHDB", "FLUSHALL ASYNC"} {
			for i, node := range nodes {
				node.Do("CONFIG", "SET", "maxmemory", "0")
				node.Do("SET", accounts[i], "100")
				node.Do("CONFIG", "SET", "maxmemory", "1")
			}
			c.check(flush+"|EXISTS "+strings.Join(accounts, " "), "+OK|:0")
			awaitTidyJournals(t, nodes...)
		}
	})
}

func TestATransactionIsWholeOrAbsentAfterItsProxyDies(t *testing.T) {
	b := startBank(t)
	from, to, balance := b.accounts[0], b.accounts[1], 100
	for _, victim := range []struct{ leads, committed bool }{{false, true}, {true, true}, {false, false}} {
		p := b.Leader()
		if !victim.leads {
			p = b.Others(p)[0]
		}
		stopHalfway(b.client(p), from, to, b.nodes[0], b.nodes[1], victim.committed)
		reader := b.client(b.Others(p)[0])
		reader.send("MGET " + from + " " + to)
		p.Kill()
		resumeWrites(b.nodes...)
		if victim.committed {
			balance -= 10
		}
		reader.expect("*2|" + bulks(strconv.Itoa(balance), strconv.Itoa(200-balance)))
		awaitTidyJournals(t, b.nodes...)
		p.Start()
	}
}

func TestAThawedProxyRepeatsNoStep(t *testing.T) {
	b := startBank(t)
	from, to, p := b.accounts[0], b.accounts[1], b.Others(b.Leader())[0]
	c := b.client(p)
	c.check(transfer(from, to), transferQueued+"|*4|:90|:101|:102|:110")
	awaitTidyJournals(t, b.nodes...)

	// The proxy stops with the commit made, and the reply to that unread.
	b.nodes[1].Do("CLIENT", "PAUSE", "60000", "WRITE")
	c.send(transfer(from, to))
	awaitEntry(t, b.nodes[0], "/pending")
	awaitBlocked(t, b.nodes[1], 1)
	p.Freeze()
	b.nodes[1].Do("CLIENT", "UNPAUSE")
	other := b.client(b.Others(p)[0])
	other.check("MGET "+from+" "+to, "*2|"+bulks("80", "120"))
	p.Thaw()
	expectCommitted := func() {
		t.Helper()
		c.expect(transferQueued)
		testbed.ExpectText(t, c.ReadLine(), "-ERR ", "the request is committed")
	}
	expectCommitted()
	c.check("MGET "+from+" "+to, "*2|"+bulks("80", "120"))

	// It stops with the last step done, and finds on thawing that its lease has ended.
	stopHalfway(c, from, to, b.nodes[0], b.nodes[1], true)
	awaitBlocked(t, b.nodes[0], 1)
	p.Freeze()
	b.nodes[0].Do("CLIENT", "UNPAUSE")
	other.check("MGET "+from+" "+to, "*2|"+bulks("70", "130"))
	p.Thaw()
	expectCommitted()
	c.check("MGET "+from+" "+to, "*2|"+bulks("70", "130"))
}

func TestWithNoLeaderOnlyKeysInDoubtAndRequestsThatSpanNodesWait(t *testing.T) {
	b := startBank(t, "timeout: 3s")
	from, to, survivor := b.accounts[0], b.accounts[1], b.Proxies[0]
	stopHalfway(b.client(survivor), from, to, b.nodes[0], b.nodes[1], true)
	for _, p := range b.Proxies {
		p.Kill()
	}
	resumeWrites(b.nodes...)
	survivor.Start()
	testbed.Eventually(t, "a key that is not in doubt", func() bool { return b.client(survivor).Do("GET", b.accounts[2]) == testbed.Bulk("100") })
	reader, writer := b.client(survivor), b.client(survivor)
	reader.send("GET " + from)
	writer.send(transfer(b.accounts[2], (&pool{survivor, t, b.nodes}).keyOn(0, "other")))
	reader.expect("-ERR unavailable: the key is locked…")
	writer.expect(transferQueued + "|-ERR unavailable: the keys could not be locked in time, and the request has had no effect…")

	b.Proxies[1].Start()
	testbed.Eventually(t, "the leader to finish the transfer", func() bool { return reader.Do("GET", from) == testbed.Bulk("90") })
	reader.check("MGET "+to+" "+b.accounts[2], "*2|"+bulks("110", "100"))
}

func TestALoneProxyFinishesATransactionAtStartAndWhenANodeReturns(t *testing.T) {
	t.Parallel()
	nodes := []*testbed.Server{testbed.StartRedis(t, "--appendonly", "yes", "--appendfsync", "always"), testbed.StartRedis(t)}
	p := &pool{testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", nodes, withTimeout(nil)...))), t, nodes}
	accounts := openAccounts(p)
	from, to := accounts[0], accounts[1]

	stopHalfway(p.client(2), from, to, nodes[0], nodes[1], true)
	p.Kill()
	resumeWrites(nodes...)
	p.Start()
	c := p.client(2)
	c.check("MGET "+from+" "+to, "*2|"+bulks("90", "110"))

	stopHalfway(c, from, to, nodes[0], nodes[1], true)
	nodes[0].Kill()
	c.expect(transferQueued)
	if reply := c.ReadLine(); !strings.Contains(reply, "committed, and will be finished") {
		t.Fatalf("EXEC got %q", reply)
	}
	c.check("GET "+to+"|GET "+from, bulks("120")+"|-ERR node …")
	p.AwaitProblem("transactions", "node a")
	nodes[1].Do("DEL", router.JournalKey) // as an eviction would
	nodes[0].Start()
	testbed.Retry(t, "the debit", func() error {
		switch reply := c.Do("GET", from); {
		case reply[0] == '-':
			return fmt.Errorf("got %q", reply)
		case reply != testbed.Bulk("80"):
			t.Fatalf("the account was served with %q", reply)
		}
		return nil
	})
	awaitTidyJournals(t, nodes...)
}

func TestALostJournalDelaysAStepAndLosesNone(t *testing.T) {
	p := startPool(t)
	accounts, c := openAccounts(p), p.client(2)
	stopHalfway(c, accounts[0], accounts[1], p.nodes[0], p.nodes[1], false)
	p.nodes[0].Do("DEL", router.JournalKey) // as an eviction would
	p.nodes[1].Do("CLIENT", "UNPAUSE")
	c.expect(transferQueued + "|*4|:90|:101|:102|:110")

	c.check("MULTI|FLUSHALL|SET "+accounts[0]+" 1|SET "+accounts[1]+" 2|DBSIZE|EXEC", "+OK|+QUEUED|+QUEUED|+QUEUED|+QUEUED|*4|+OK|+OK|+OK|:2")
	c.check("FLUSHDB|DBSIZE|KEYS *", "+OK|:0|*0")
	awaitTidyJournals(t, p.nodes...)
}

func TestWhatCannotBeAtomicIsRefusedWithTheRemedy(t *testing.T) {
	t.Parallel()
	nodes := testbed.StartServers(t, testbed.Redis, 2)
	start := func() *pool {
		return &pool{testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", nodes, withTimeout(nil)...))), t, nodes}
	}
	first := start()
	accounts, c := openAccounts(first), first.client(2)
	try := func(c client) string {
		c.check(transfer(accounts[0], accounts[1]), transferQueued)
		return c.ReadRESP()
	}
	refused := func(c client, why string) {
		t.Helper()
		testbed.Must(t, testbed.CheckText(try(c), why, "cross_node_multi: split"))
		c.check("MGET "+strings.Join(accounts, " "), "*2|"+bulks("100", "100"))
	}
	nodes[0].Do("ACL", "SETUSER", "default", "-hdel")
	refused(c, "'hdel'")
	nodes[0].Do("ACL", "SETUSER", "default", "+hdel", "-eval")
	testbed.Eventually(t, "the proxy to look again", func() bool { return !strings.Contains(try(c), "'hdel'") })
	refused(c, "allow EVAL")
	nodes[0].Do("ACL", "SETUSER", "default", "+eval")

	second := start()
	refused(second.client(2), "another ringproxy")
	testbed.Eventually(t, "the first proxy to look again", func() bool { return !strings.Contains(try(c), "allow EVAL") })
	refused(c, "another ringproxy")
	first.AwaitProblem("transactions", "another ringproxy")
	second.Kill()
	testbed.Eventually(t, "a transfer", func() bool { return try(c) == "*4\r\n:90\r\n:101\r\n:102\r\n:110\r\n" })
}

func TestWatchTakesKeysOnAnyNodes(t *testing.T) {
	p := startPool(t)
	accounts, c, other := openAccounts(p), p.client(3), p.client(2)
	watch := "WATCH " + accounts[0] + "|WATCH " + accounts[1]
	commit := "MULTI|INCR " + accounts[2] + "|EXEC"
	for _, changed := range accounts[:2] {
		c.check(watch, "+OK|+OK")
		other.check("INCR "+changed, ":101")
		c.check(commit, "+OK|+QUEUED|_")
	}
	c.check(watch+"|"+commit, "+OK|+OK|+OK|+QUEUED|*1|:101")

	// A WATCH that failed spoils only a transaction that was sent before the client knew.
	refusedWatch := "WATCH " + router.JournalKey
	c.check(refusedWatch+"|"+commit, "-ERR keys that…|+OK|+QUEUED|_")
	c.check(refusedWatch, "-ERR keys that…")
	c.check(commit, "+OK|+QUEUED|*1|:102")
}

func TestWhatTheProxyCannotCopyLosesNothingInATransaction(t *testing.T) {
	t.Parallel()
	nodes := []*testbed.Server{testbed.Redis8.Start(t), testbed.Redis7.Start(t)}
	p := &pool{testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, "cache", nodes, withTimeout(nil)...))), t, nodes}
	c, from, to, other := p.client(2), p.keyOn(0, "from"), p.keyOn(1, "to"), p.keyOn(1, "other")
	add, move := "XADD "+from+" 1-1 f v", "COPY "+from+" "+to+"|DEL "+from+"|EXEC"

	// The older release cannot load the stream, which does not exist until the transaction has written.
	c.check("MULTI|"+add+"|"+move, "+OK|+QUEUED|+QUEUED|+QUEUED|*3|"+bulks("1-1")+"|-ERR …|-ERR not run…")
	c.check("MULTI|"+move, "+OK|+QUEUED|+QUEUED|-EXECABORT …")
	c.check("MULTI|INCR "+other+"|"+move, "+OK|+QUEUED|+QUEUED|+QUEUED|-EXECABORT …")
	c.check("XLEN "+from+"|EXISTS "+to+" "+other, ":1|:0")
	awaitTidyJournals(t, nodes...)
}

func TestAScriptThatIsKilledAfterTheTimeoutIsNotRunAgain(t *testing.T) {
	p := startPool(t, "timeout: 500ms")
	accounts, c := openAccounts(p), p.client(2)
	p.nodes[1].Do("CONFIG", "SET", "lua-time-limit", "10")
	c.Send(testbed.RESP("EVAL", "redis.call('INCR', ARGV[1]) redis.call('GET', ARGV[2]) while true do end", "0", accounts[0], accounts[1]))
	testbed.Eventually(t, "the script to spin", func() bool { return strings.HasPrefix(p.nodes[1].Do("PING"), "-BUSY") })
	other := p.client(2)
	other.check("GET "+accounts[0], "-ERR unavailable: the key is locked…") // which takes the whole timeout
	other.check("GET "+accounts[0], "-ERR unavailable: the key is locked…")
	other.check("SCRIPT KILL", "+OK")
	testbed.Must(t, testbed.CheckText(c.ReadLine(), "killed"))
	other.check("MGET "+accounts[0]+" "+accounts[1], "*2|"+bulks("101", "100"))
	awaitTidyJournals(t, p.nodes...)
}

func TestAScriptThatKeepsChangingNodeIsListedAndCanBeKilledUntilItWrites(t *testing.T) {
	p := startPool(t)
	accounts, c, other := openAccounts(p), p.client(2), p.client(2)
	// TIME keeps the proxy from looking ahead, so each hop is short.
	const loop = ` repeat redis.call('GET', ARGV[1]) redis.call('TIME') until redis.call('GET', ARGV[2]) == 'stop' return 1`
	kill := func() (reply string) {
		testbed.Eventually(t, "SCRIPT KILL to find the script", func() bool {
			reply = other.Do("SCRIPT", "KILL")
			return !strings.HasPrefix(reply, "-NOTBUSY")
		})
		return reply
	}
	c.Send(testbed.RESP("EVAL", loop, "0", accounts[0], accounts[1]))
	testbed.ExpectText(t, kill(), "+OK")
	testbed.ExpectText(t, c.ReadLine(), "-ERR Script killed by user")
	other.check("SCRIPT KILL", "-NOTBUSY …")

	c.Send(testbed.RESP("EVAL", `redis.call('INCR', ARGV[1])`+loop, "0", accounts[0], accounts[1]))
	testbed.ExpectText(t, kill(), "-UNKILLABLE")
	p.AwaitProblem("transactions", "has kept its keys locked")
	p.nodes[1].Do("SET", accounts[1], "stop")
	c.expect(":1")
}
