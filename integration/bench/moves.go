package main

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

const (
	movePool        = "cache"
	moveKeys        = 1_000_000
	writesPerSecond = 10_000
	// moveRounds bounds -rounds, since each round moves many keys.
	moveRounds = 5

	targetPause        = 100 * time.Millisecond
	targetMemoryGrowth = 1.25
)

var moveValue = strings.Repeat("v", 100)

func movesSuite(t testbed.T, o options) {
	fmt.Print("Values are 100 bytes. Proxies, servers and clients share all cores.\n\n")
	for _, c := range []struct {
		name    string
		measure func(testbed.T, router.Protocol, int) string
	}{{"copy", measureCopy}, {"pause", measurePause}, {"memory", measureMoveMemory}} {
		for _, protocol := range protocols {
			if name := string(protocol) + "/" + c.name; o.wants(name) {
				testbed.Must(t, testbed.Run(func(t testbed.T) {
					fmt.Printf("%-17s %s\n", name, c.measure(t, protocol, min(o.rounds, moveRounds)))
				}))
			}
		}
	}
}

// measurePause adds and removes a node while clients write through three proxies.
func measurePause(t testbed.T, protocol router.Protocol, rounds int) string {
	servers := startMoveServers(t, protocol, 4)
	cluster := testbed.StartCluster(t, testbed.Topology(testbed.Pool(t, movePool, servers[:3], "timeout: 10s")))
	addrs := cluster.Addrs(movePool)
	fillKeys(t, protocol, addrs[0], moveKeys)

	var held float64
	longest := longestWait(t, protocol, addrs, writesPerSecond, func() {
		for range rounds {
			for _, change := range []api.Goal{addSpare(servers[3].Addr), removeSpare} {
				m, _ := makeMove(t, cluster.Proxies[0], change)
				held = max(held, m.LongestPauseMS)
			}
		}
	})
	return fmt.Sprintf("%d writes/s, %d moves: longest hold %.1f ms, longest wait of a client %.1f ms; under %v: %s",
		writesPerSecond, 2*rounds, held, longest.Seconds()*1000, targetPause, verdict(longest < targetPause))
}

// longestWait shares a rate of writes among the addresses while work runs, and
// returns the longest that one waited.
func longestWait(t testbed.T, protocol router.Protocol, addrs []string, perSecond int, work func()) time.Duration {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	var writers errgroup.Group
	waits := make([]time.Duration, len(addrs))
	for i, addr := range addrs {
		conn := testbed.Dial(t, addr)
		defer conn.Close()
		writers.Go(func() (err error) {
			waits[i], err = writeSteadily(ctx, protocol, conn, i*moveKeys/len(addrs), perSecond/len(addrs))
			return err
		})
	}
	work()
	stop()
	testbed.Must(t, writers.Wait())
	return slices.Max(waits)
}

// writeSteadily makes up for any delay, so that its rate holds, and returns the
// longest wait for the replies to a batch.
func writeSteadily(ctx context.Context, protocol router.Protocol, conn io.ReadWriter, firstKey, perSecond int) (longest time.Duration, err error) {
	const batch = 10
	interval := batch * time.Second / time.Duration(perSecond)
	for due, key := time.Now(), firstKey; ctx.Err() == nil; due, key = due.Add(interval), key+batch {
		time.Sleep(time.Until(due))
		sent := time.Now()
		if err := writeKeys(protocol, conn, key%(moveKeys-batch), batch); err != nil {
			return 0, err
		}
		longest = max(longest, time.Since(sent))
	}
	return longest, nil
}

// measureMoveMemory compares the peak memory of two new proxies, each of which
// has done nothing but add a second node.
func measureMoveMemory(t testbed.T, protocol router.Protocol, _ int) string {
	peak := func(keys int) (mebibytes float64) {
		testbed.Must(t, testbed.Run(func(t testbed.T) {
			servers := startMoveServers(t, protocol, 2)
			fillKeys(t, protocol, servers[0].Addr, keys)
			proxy := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, movePool, servers[:1], "timeout: 10s")), "--data-dir", t.TempDir())
			makeMove(t, proxy, addSpare(servers[1].Addr))
			mebibytes = float64(proxy.PeakMemory()) / (1 << 20)
		}))
		return mebibytes
	}
	few, many := peak(moveKeys), peak(10*moveKeys)
	return fmt.Sprintf("peak %.1f MiB with %d keys, %.1f MiB with %d: %.2f times; at most %g: %s",
		few, moveKeys, many, 10*moveKeys, many/few, targetMemoryGrowth, verdict(many/few <= targetMemoryGrowth))
}

// startMoveServers gives them limits, so that a move checks its room, and high ones, so that nothing is evicted.
func startMoveServers(t testbed.T, protocol router.Protocol, n int) []*testbed.Server {
	if protocol == testbed.Memcached {
		return testbed.StartServers(t, protocol, n, "-m", "4096")
	}
	return testbed.StartServers(t, protocol, n, "--maxmemory", "4gb", "--maxmemory-policy", "allkeys-lru")
}

func addSpare(addr string) api.Goal {
	return api.Goal{Op: api.AddNode, Node: "spare", Addr: addr}
}

var removeSpare = api.Goal{Op: api.RemoveNode, Node: "spare"}

// makeMove returns a finished move, and how long it took to switch.
func makeMove(t testbed.T, proxy *testbed.Proxy, change api.Goal) (m api.Move, switched time.Duration) {
	began := time.Now()
	startMove(t, proxy, change)
	awaitMove(t, proxy, func(m api.Move) bool { return m.Outcome != "" })
	switched = time.Since(began)
	return awaitMove(t, proxy, api.Move.Done), switched
}

func adminOf(proxy *testbed.Proxy) *api.Client {
	return &api.Client{Addrs: []string{proxy.Admin}, LeaderWait: testbed.Patience}
}

func startMove(t testbed.T, proxy *testbed.Proxy, change api.Goal) {
	_, err := adminOf(proxy).Change(context.Background(), api.Change{Goal: change})
	testbed.Must(t, err)
}

// awaitMove waits until a move that loses no key has come far enough.
func awaitMove(t testbed.T, proxy *testbed.Proxy, enough func(api.Move) bool) api.Move {
	for client := adminOf(proxy); ; time.Sleep(20 * time.Millisecond) {
		m, err := client.Move(context.Background(), movePool)
		testbed.Must(t, err)
		if lost, _ := router.SumLosses(m.Losses); m.Outcome != "" && m.Outcome != string(router.MoveSwitched) || lost > 0 {
			t.Fatalf("the move ended as %+v", m)
		}
		if enough(m) {
			return m
		}
	}
}

func fillKeys(t testbed.T, protocol router.Protocol, addr string, keys int) {
	const batch = 1000
	conn := testbed.Dial(t, addr)
	for first := 0; first < keys; first += batch {
		testbed.Must(t, writeKeys(protocol, conn, first, batch))
	}
}

// writeKeys sets n keys in one pipeline, and checks the replies.
func writeKeys(protocol router.Protocol, conn io.ReadWriter, first, n int) error {
	request, reply := "*3\r\n$3\r\nSET\r\n$12\r\nkey:%08d\r\n$100\r\n%s\r\n", "+OK\r\n"
	if protocol == testbed.Memcached {
		request, reply = "set key:%08d 0 0 100\r\n%s\r\n", "STORED\r\n"
	}
	var requests []byte
	for key := first; key < first+n; key++ {
		requests = fmt.Appendf(requests, request, key, moveValue)
	}
	if _, err := conn.Write(requests); err != nil {
		return err
	}
	replies := bufio.NewReader(conn)
	for range n {
		if got, err := replies.ReadString('\n'); got != reply {
			return fmt.Errorf("a write got %q (%v)", got, err)
		}
	}
	return nil
}
