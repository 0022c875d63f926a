// Package replication_test checks what clients of a cluster see while a replica
// stalls, and while a primary is replaced on purpose.
package replication_test

import (
	"bufio"
	"fmt"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"ringproxy/integration/testbed"
)

const pool = "cache"

func startCluster(t *testing.T, settings ...string) (*testbed.Cluster, testbed.Group) {
	group := testbed.StartGroup(t, testbed.Host{}, testbed.Host{})
	c := testbed.StartCluster(t, testbed.Topology(testbed.GroupPool(t, pool, []testbed.Group{group}, settings...)))
	c.AwaitWhole()
	return c, group
}

// load repeats exchanges on several connections, and stops one at its first surprise.
type load struct {
	t       *testing.T
	rounds  []*atomic.Int64
	stopped atomic.Bool
	running sync.WaitGroup
}

// add starts a client, which sends round i's text and expects its replies.
func (l *load) add(c *testbed.Conn, round func(i int64) (send, want string)) {
	done := new(atomic.Int64)
	l.rounds = append(l.rounds, done)
	l.running.Go(func() {
		in := bufio.NewReader(c)
		for pace := time.Tick(2 * time.Millisecond); !l.stopped.Load(); <-pace {
			send, want := round(done.Load())
			_, _ = io.WriteString(c, send) // reading fails too
			for wanted := range strings.Lines(want) {
				if got, err := in.ReadString('\n'); got != wanted {
					l.t.Errorf("round %d of %.40q: got %q, %v; want %q", done.Load(), send, got, err, wanted)
					return
				}
			}
			done.Add(1)
		}
	})
}

// await returns when every client has done some more rounds.
func (l *load) await() {
	for _, done := range l.rounds {
		goal := done.Load() + 10
		testbed.Eventually(l.t, "more rounds", func() bool { return done.Load() >= goal || l.t.Failed() })
	}
}

func (l *load) stop() {
	l.stopped.Store(true)
	l.running.Wait()
}

func TestAFrozenReplicaCostsNoErrorAtDefaultSettings(t *testing.T) {
	t.Parallel()
	c, group := startCluster(t)
	l := &load{t: t}
	defer l.stop()
	for _, p := range c.Proxies {
		l.add(p.Dial(pool), func(i int64) (string, string) {
			value := fmt.Sprint(i)
			return strings.Repeat(testbed.RESP("SET", p.ID, value)+testbed.RESP("GET", p.ID), 50), strings.Repeat("+OK\r\n"+testbed.Bulk(value), 50)
		})
		l.add(p.Dial(pool), func(int64) (string, string) { return "GET none\r\n", "$-1\r\n" })
		l.add(p.Dial(pool), func(int64) (string, string) {
			return strings.ReplaceAll("RPUSH @ x\r\nBRPOPLPUSH @ @ 0\r\nWATCH @\r\nMULTI\r\nDEL @\r\nEXEC\r\n", "@", "list"+p.ID),
				":1\r\n$1\r\nx\r\n+OK\r\n+OK\r\n+QUEUED\r\n*1\r\n:1\r\n"
		})
	}
	l.await()
	group[1].Freeze()
	frozen := time.Now()
	l.await()
	t.Log("writes paused for about", time.Since(frozen))
	if n := c.Status().Node(pool, "a"); len(n.InSync) > 0 || !n.Up {
		t.Errorf("writes went on, and the node is %+v", n)
	}
	group[1].Thaw()
	c.Proxies[0].AwaitWhole()
	l.await()
}

func TestAReplicaThatHasSkippedAWriteIsNotFailedOverTo(t *testing.T) {
	t.Parallel()
	group := testbed.StartGroup(t, testbed.Host{Flavour: testbed.Redis7}, testbed.Host{Flavour: testbed.Redis8})
	p := testbed.StartProxy(t, testbed.Topology(testbed.GroupPool(t, pool, []testbed.Group{group}, "timeout: 20s")), "--data-dir", t.TempDir())
	p.AwaitWhole()
	p.MustCtl("failover", "a")
	p.AwaitWhole()
	c := p.Dial(pool)
	c.Exchange("HSETEX h EX 600 FIELDS 1 f v\r\n", ":1\r\n")
	testbed.ExpectText(t, p.Ctl("failover", "a").String(), "exit code 1")
	p.AwaitProblem("replica", "has skipped 1 of its writes; if the primary died now, it would")
	c.Exchange("HGET h f\r\n", testbed.Bulk("v"))
}
