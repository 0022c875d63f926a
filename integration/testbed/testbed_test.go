package testbed

import (
	"errors"
	"net"
	"os"
	"strings"
	"testing"
	"time"
)

// expectSilence fails if c receives anything, its end included, for a moment.
func expectSilence(t *testing.T, c *Conn) {
	t.Helper()
	Must(t, c.SetReadDeadline(time.Now().Add(50*time.Millisecond)))
	if n, err := c.Conn.Read(make([]byte, 1)); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("read %d bytes and error %v, want silence", n, err)
	}
}

func TestServerRestartsEmptyOnItsAddress(t *testing.T) {
	redis, memcached := StartRedis(t), StartMemcached(t)
	redis.Dial().Exchange(RESP("SET", "k", "v"), "+OK\r\n")
	memcached.Dial().Exchange("set k 0 0 1\r\nv\r\n", "STORED\r\n")
	if r, m := redis.Stat("db0"), memcached.Stat("curr_items"); !strings.HasPrefix(r, "keys=1,") || m != "1" {
		t.Errorf("the servers report %q and %q, want one key each", r, m)
	}
	redis.Restart()
	memcached.Restart()
	redis.Dial().Exchange(RESP("GET", "k"), "$-1\r\n")
	memcached.Dial().Exchange("get k\r\n", "END\r\n")
}

func TestEachFlavourKeepsWhatItsPersistenceSaved(t *testing.T) {
	versions := map[Flavour][2]string{
		Redis6: {"redis_version", "6.2."}, Redis7: {"redis_version", "7.0."}, Redis8: {"redis_version", "8."}, Valkey: {"server_name", "valkey"},
	}
	for _, flavour := range AllFlavours {
		for want, args := range map[string][]string{":0\r\n": Diskless, ":1\r\n": RDB, ":2\r\n": AOF} {
			server := flavour.Start(t, args...)
			if got := server.Stat(versions[flavour][0]); !strings.HasPrefix(got, versions[flavour][1]) {
				t.Errorf("%s says that it is %q", flavour, got)
			}
			server.Do("SET", "before a clean stop", "v")
			server.Stop()
			server.Start()
			server.Do("SET", "before a crash", "v")
			server.Restart()
			server.Dial().Exchange(RESP("DBSIZE"), want)
			server.Kill()
			server.WipeDisk()
			server.Start()
			server.Dial().Exchange(RESP("DBSIZE"), ":0\r\n")
		}
	}
}

func TestFrozenServerAnswersWhenThawed(t *testing.T) {
	server := StartRedis(t)
	c := server.Dial()
	server.Freeze()
	c.Send("PING\r\n")
	expectSilence(t, c)
	server.Thaw()
	c.Expect("+PONG\r\n")
}

func TestReadRESPTakesOneWholeReply(t *testing.T) {
	c := StartRedis(t).Dial()
	c.Do("HELLO", "3")
	c.Do("HSET", "h", "f", "a\r\nb")
	if got, want := c.Do("HGETALL", "h"), "%1\r\n"+Bulk("f")+Bulk("a\r\nb"); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestRelayFaults(t *testing.T) {
	relay := StartRelay(t, StartRedis(t).Addr)
	c := Dial(t, relay.Addr)
	relay.Stall()
	c.Send("PING\r\n")
	expectSilence(t, c)
	relay.Restore()
	c.Expect("+PONG\r\n")

	relay.Drop()
	c.Send("PING\r\n")
	expectSilence(t, c)
	Dial(t, relay.Addr).Exchange("PING\r\n", "+PONG\r\n")

	relay.Cut()
	c.ExpectEOF()
	if conn, err := net.Dial("tcp", relay.Addr); err == nil {
		conn.Close()
		t.Error("a cut relay accepted a connection")
	}
	relay.Restore()
	c = Dial(t, relay.Addr)
	c.Send("PING\r\n")
	c.CloseWrite()
	c.Expect("+PONG\r\n")
	c.ExpectEOF()
}

func TestFailuresAreReported(t *testing.T) {
	tests := []struct {
		name, want string
		body       func(T)
	}{
		{"missing server", "install-deps", func(t T) { Program(t, "no-such-server") }},
		{"wrong reply", "differs at byte 2", func(t T) { StartRedis(t).Dial().Exchange("PING\r\n", "+PING and more\r\n") }},
		{"server that exits", "it ended with", func(t T) { StartRedis(t, "--no-such-option") }},
		{"race in a child", "DATA RACE", func(t T) {
			p := Host{}.NewProcess(t, "echo", "echo", "WARNING: DATA RACE")
			p.Launch()
			p.Wait()
		}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			if err := Run(tt.body); err == nil || !strings.Contains(err.Error(), tt.want) {
				t.Errorf("got %v, want an error with %q", err, tt.want)
			}
		})
	}
}

func TestRunStopsWhatItStarted(t *testing.T) {
	var server *Server
	Must(t, Run(func(t T) { server = StartMemcached(t) }))
	if server.Running() {
		t.Error("the server outlived Run")
	}
}
