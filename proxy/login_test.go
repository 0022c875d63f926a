package proxy_test

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/proxy/stats"
	"ringproxy/router"
)

// speech is what these tests say in one protocol.
type speech struct {
	login                func(user, password string) string
	welcome, wrong       string
	get, miss, flush, ok string
}

var speeches = map[router.Protocol]speech{
	router.Redis: {
		login:   func(user, password string) string { return testbed.RESP("AUTH", user, password) },
		welcome: "+OK\r\n", wrong: "-WRONGPASS invalid username-password pair or user is disabled.\r\n",
		get: testbed.RESP("GET", "k"), miss: "$-1\r\n", flush: testbed.RESP("FLUSHDB"), ok: "+OK\r\n",
	},
	router.Memcached: {
		login: func(user, password string) string {
			return fmt.Sprintf("set login 0 0 %d\r\n%s %s\r\n", len(user)+1+len(password), user, password)
		},
		welcome: "STORED\r\n", wrong: "CLIENT_ERROR authentication failure\r\n",
		get: "get k\r\n", miss: "END\r\n", flush: "flush_all\r\n", ok: "OK\r\n",
	},
}

// door is a rig whose pool has the users "web" and "other", each with the password "right".
type door struct {
	*rig
	speech
}

func eachDoor(t *testing.T, test func(t *testing.T, d door)) {
	t.Parallel()
	for protocol, speech := range speeches {
		t.Run(string(protocol), func(t *testing.T) {
			t.Parallel()
			d := door{newRig(t, protocol, 1), speech}
			d.setRate(0)
			test(t, d)
		})
	}
}

func (d door) setRate(rate int) {
	d.pool.Users = []router.User{{Name: "web", Password: "right", ACL: "~* +@all", Rate: rate}, {Name: "other", Password: "right", ACL: "~* +@all"}}
}

func (d door) dialAs(user string) *testbed.Conn {
	c := d.dial()
	c.Exchange(d.login(user, "right"), d.welcome)
	return c
}

// behindBalancer has the pool take a header from loopback, so that dialFrom can pose as any host.
func (d door) behindBalancer() {
	d.pool.ProxyProtocol = []netip.Prefix{netip.MustParsePrefix("127.0.0.1/32")}
}

func (d door) dialFrom(host string) *testbed.Conn {
	c := d.dial()
	c.Send("PROXY TCP4 " + host + " 127.0.0.1 4000 1\r\n")
	return c
}

func (d door) figures() stats.Pool { return d.Stats().Pools[0] }

// A host has 10 guesses at once, and then one in each guessTime.
const guessTime = 200 * time.Millisecond

func TestGuessesAreSlowedHoweverTheyAreSent(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		d.behindBalancer()
		d.apply()
		began, pipelined := time.Now(), d.dialFrom("192.0.2.1")
		for i := range 12 {
			pipelined.Send(d.login("web", fmt.Sprint("guess", i)))
		}
		var others []*testbed.Conn
		for i := range 3 {
			others = append(others, d.dialFrom("192.0.2.1"))
			others[i].Send(d.login("web", fmt.Sprint("another guess", i)))
		}
		pipelined.Expect(strings.Repeat(d.wrong, 12))
		for _, c := range others {
			c.Expect(d.wrong)
		}
		if took := time.Since(began); took < 5*guessTime {
			t.Errorf("15 guesses took %v", took)
		}
		// The right password waits as a 16th guess would.
		pipelined.Exchange(d.login("web", "right")+d.get, d.welcome+d.miss)
		if took := time.Since(began); took < 6*guessTime {
			t.Errorf("the right password was known after %v", took)
		}
		d.awaitLog("wrong name or password", "client=192.0.2.1:4000 user=web")
		if log := d.log.String(); strings.Contains(log, "guess") || strings.Count(log, "wrong name or password") > 1+int(time.Since(began)/(10*time.Second)) {
			t.Errorf("the log has a password, or too many lines:\n%s", log)
		}
	})
}

func TestALineOfGuessersKeepsNobodyElseWaiting(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		d.behindBalancer()
		d.apply()
		const guessers = 150 // whose line takes half a minute
		var line []*testbed.Conn
		for i := range guessers {
			line = append(line, d.dialFrom("192.0.2.1"))
			line[i].Send(d.login("web", fmt.Sprint("guess", i)))
			d.dialFrom("192.0.2.2").Send(d.login("web", "last year's"))
		}
		testbed.Eventually(t, "the repeated password to be refused", func() bool { return d.figures().WrongPasswords > guessers })
		d.dialFrom("192.0.2.2").Exchange(d.login("web", "right"), d.welcome)
		d.dialFrom("192.0.2.1").Exchange(d.login("other", "right"), d.welcome)
		for _, c := range line {
			testbed.Must(t, c.Close())
		}
		d.dialFrom("192.0.2.1").Exchange(d.login("web", "right"), d.welcome)
		if refused := d.figures().WrongPasswords; refused >= 2*guessers {
			t.Errorf("the right clients were let in only after all %d wrong ones", refused)
		}
	})
}

func TestAClientThatNeverLogsInIsClosed(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		d.AllowForLogin(time.Second)
		d.apply()
		member, silent, guesser := d.dialAs("web"), d.dial(), d.dial()
		guesser.Send(strings.Repeat(d.login("other", "wrong"), 1000))
		silent.ExpectEOF()
		testbed.Eventually(t, "the guesser to be closed", func() bool { return d.figures().Clients == 1 })
		member.Exchange(d.get, d.miss)
		d.awaitLog("did not log in")
		if closed := d.figures().NeverLoggedIn; closed != 2 {
			t.Errorf("%d clients were counted, want 2", closed)
		}
	})
}

func TestTheProxysOwnClientNeedsNoLogin(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		d.behindBalancer()
		d.apply()
		conn, err := d.Connect("p")
		testbed.Must(t, err)
		own := testbed.NewConn(t, conn)
		own.Exchange(d.get, d.miss)
		d.pool.Users = d.pool.Users[:1]
		d.apply()
		own.Exchange(d.get, d.miss)

		poser := d.dial()
		poser.Send("PROXY TCP4 0.0.0.0 0.0.0.0 0 0\r\n" + d.get)
		if reply := poser.ReadLine(); reply == d.miss {
			t.Error("a header with the address of the proxy's own client got its rights")
		}
	})
}

func TestAFloodOfFlushesHidesNoOther(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		d.apply()
		d.dialAs("web").Exchange(strings.Repeat(d.flush, 25), strings.Repeat(d.ok, 25))
		other := d.dialAs("other")
		other.Exchange(d.flush, d.ok)
		d.awaitLog(fmt.Sprintf(`flushes the pool" pool=p client=%v user=other`, other.LocalAddr().(*net.TCPAddr)))
		testbed.Must(t, d.Shutdown(context.Background()))
		if log := d.log.String(); strings.Count(log, "user=web") != 11 || !strings.Contains(log, "times=15") {
			t.Errorf("want 10 lines for web, and one for its other 15 flushes:\n%s", log)
		}
	})
}
