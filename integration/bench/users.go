package main

import (
	"bytes"
	"fmt"
	"net"
	"sync"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

const (
	// targetUsers is the most that CPU per request may be with users, over that without.
	targetUsers = 1.05
	// targetBesideFlood is the most that others' p99 may be beside a held client, over that without it.
	targetBesideFlood = 1.2
	// usersStarts is how often the proxies are started anew, as for countingStarts.
	usersStarts = 3

	// othersRate is how many requests a second the others offer, and floodRate what the flood is held to.
	othersRate = 10_000
	floodRate  = 2_000
)

var withUsers = setup{settings: []string{fmt.Sprintf(`users: [
      {name: web, password: secret, acl: "~session:* ~bench:* +@all -@dangerous"},
      {name: flood, password: secret, acl: "~bench:* +@read", rate: %d}]`, floodRate)}}

func usersSuite(t testbed.T, o options) {
	pinSelf(t)
	fmt.Print("Medians. A ratio has the lowest and highest round.\n\n")
	for _, protocol := range protocols {
		for _, c := range []requestCase{{name: "plain", workload: plain}, {name: "pipeline", workload: pipelined}} {
			if name := string(protocol) + "/" + c.name; o.wants(name) {
				compareUsers(t, o, name, protocol, c.workload)
			}
		}
		if name := string(protocol) + "/flood"; o.wants(name) {
			testbed.Must(t, testbed.Run(func(t testbed.T) { compareFlood(t, o, name, protocol) }))
		}
	}
}

func login(protocol router.Protocol, user string) exchange {
	if protocol == testbed.Memcached {
		return exchange{fmt.Appendf(nil, "set login 0 0 %d\r\n%s secret\r\n", len(user+" secret"), user), []byte("STORED\r\n")}
	}
	return exchange{[]byte(testbed.RESP("AUTH", user, "secret")), []byte("+OK\r\n")}
}

// idleGreetings stand in for the login, so that both proxies' rounds start alike.
var idleGreetings = map[router.Protocol]exchange{
	testbed.Redis:     {[]byte(testbed.RESP("PING")), []byte("+PONG\r\n")},
	testbed.Memcached: {[]byte("mn\r\n"), []byte("MN\r\n")},
}

func (e entrant) dialAs(t testbed.T, protocol router.Protocol, user string) net.Conn {
	conn, err := net.Dial("tcp", e.addr)
	testbed.Must(t, err)
	greeting := login(protocol, user)
	testbed.NewConn(t, conn).Exchange(string(greeting.request), string(greeting.reply))
	return conn
}

// startWithUsers returns a proxy whose clients log in as web, with the keys written.
func startWithUsers(t testbed.T, o options, protocol router.Protocol, w workload) entrant {
	e := entrant{withUsers.start(t, o, startNodes(t, protocol, usualNodes)), w.in(dialect{greeting: login(protocol, "web")}).script(protocol)}
	e.Name += " with users"
	e.script.preloadOn(testbed.NewConn(t, e.dialAs(t, protocol, "web")))
	return e
}

func compareUsers(t testbed.T, o options, name string, protocol router.Protocol, w workload) {
	// The target is finer than the noise between rounds, so there are more and shorter ones.
	o.rounds, o.duration, o.alone = 2*o.rounds, o.duration/4, true
	var without, with []float64
	for range usersStarts {
		testbed.Must(t, testbed.Run(func(t testbed.T) {
			base := entrant{setup{}.start(t, o, startNodes(t, protocol, usualNodes)), w.in(dialect{greeting: idleGreetings[protocol]}).script(protocol)}
			base.script.preload(t, base.addr)
			results := alternate(t, o, base, startWithUsers(t, o, protocol, w))
			without, with = append(without, results[0].cpu...), append(with, results[1].cpu...)
		}))
	}
	figures := fmt.Sprintf("CPU µs/req: %.3f, and %.3f without users", median(with), median(without))
	printAtMost(name, figures, divide(with, without), targetUsers)
}

func compareFlood(t testbed.T, o options, name string, protocol router.Protocol) {
	e := startWithUsers(t, o, protocol, plain.with(func(w *workload) { w.rate = othersRate }))
	new(series).measure(t, e.rival, e.script, warmUp)
	var calm, flooded series
	var served []float64
	for range 2 * o.rounds {
		calm.measure(t, e.rival, e.script, o.duration)
		stop := startFlood(t, e.dialAs(t, protocol, "flood"), e.script.reads[0])
		flooded.measure(t, e.rival, e.script, o.duration)
		served = append(served, stop())
	}
	figures := fmt.Sprintf("p99 µs: %.0f beside a flood held to %.0f req/s, and %.0f alone", median(flooded.p99), median(served), median(calm.p99))
	printAtMost(name, figures, divide(flooded.p99, calm.p99), targetBesideFlood)
}

// startFlood sends one request as fast as the connection takes it, and returns once the user's
// burst is spent. stop closes the connection, and returns how many were answered a second.
func startFlood(t testbed.T, conn net.Conn, e exchange) (stop func() float64) {
	// The flood's own reads are few, since they share the core of the load that is being timed.
	const readInterval = 100 * time.Millisecond
	var running sync.WaitGroup
	running.Go(func() {
		requests := bytes.Repeat(e.request, 1000)
		for err := error(nil); err == nil; {
			_, err = conn.Write(requests)
		}
	})
	testbed.NewConn(t, conn).Expect(string(bytes.Repeat(e.reply, floodRate/5)))
	began, last, received := time.Now(), time.Time{}, 0
	running.Go(func() {
		for buffer := make([]byte, 1<<20); ; {
			time.Sleep(readInterval)
			n, err := conn.Read(buffer)
			if err != nil {
				return
			}
			last, received = time.Now(), received+n
		}
	})
	return func() float64 {
		_ = conn.(*net.TCPConn).SetLinger(0) // so that the rest of the flood goes with it
		_ = conn.Close()
		running.Wait()
		if received == 0 {
			t.Fatalf("the flood got no replies; give it a longer -duration")
		}
		return float64(received/len(e.reply)) / last.Sub(began).Seconds()
	}
}
