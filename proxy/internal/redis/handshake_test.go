package redis

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

type testConn struct{ *testbed.Conn }

func (c testConn) Send(frame []byte) error {
	_, err := c.Write(frame)
	return err
}

func (c testConn) Receive(wire.Shape) ([]byte, error) { return []byte(c.ReadRESP()), nil }

func handshake(server *testbed.Server, settings router.Settings, mode wire.ConnMode) (testConn, string, error) {
	conn := testConn{server.Dial()}
	identity, err := Protocol.Handshake(conn, &router.Pool{Settings: settings}, mode)
	return conn, identity, err
}

func TestHandshake(t *testing.T) {
	server := testbed.StartRedis(t, "--requirepass", "right", "--user", "plain", "on", ">pw", "~*", "+@all", "-client", "-info")
	rotating := filepath.Join(t.TempDir(), "passwords")
	testbed.Must(t, os.WriteFile(rotating, []byte("next\nright\n"), 0o600))

	conn, identity, err := handshake(server, router.Settings{BackendPassword: "${file:" + rotating + "}"}, wire.ConnMode{Dialect: 1, Database: 2})
	testbed.Must(t, err)
	if got := conn.Do("CLIENT", "INFO"); got[0] != '=' || !strings.Contains(got, " db=2 ") || len(strings.Fields(identity)) != 3 {
		t.Errorf("connection %q is %q", identity, got)
	}
	if conn, identity, err = handshake(server, router.Settings{BackendUser: "plain", BackendPassword: "pw"}, wire.ConnMode{}); err != nil || identity != "" {
		t.Errorf("without CLIENT and INFO: got %q, %v", identity, err)
	}
	if Protocol.Evict(conn, "1 127.0.0.1:1 run") {
		t.Error("evicted without CLIENT KILL")
	}

	for _, tt := range []struct {
		password, want string
		mode           wire.ConnMode
	}{
		{"", "set backend_password", wire.ConnMode{}},
		{"hunter2", "refused backend_password", wire.ConnMode{}},
		{"right", "select database 99: ERR DB index is out of range", wire.ConnMode{Database: 99}},
	} {
		if _, _, err := handshake(server, router.Settings{BackendPassword: tt.password}, tt.mode); err == nil || !strings.Contains(err.Error(), tt.want) {
			t.Errorf("password %q: got %v, want %q", tt.password, err, tt.want)
		}
	}
}

func TestEvict(t *testing.T) {
	server := testbed.StartRedis(t)
	old, identity, err := handshake(server, router.Settings{}, wire.ConnMode{})
	testbed.Must(t, err)
	conn := testConn{server.Dial()}

	fields := strings.Fields(identity)
	if !Protocol.Evict(conn, fields[0]+" "+fields[1]+" earlier-run") || old.Do("PING") != "+PONG\r\n" {
		t.Error("a connection of an earlier run must count as gone, and its namesake must live")
	}
	if !Protocol.Evict(conn, identity) {
		t.Error("not evicted")
	}
	old.ExpectEOF()
}

func TestUnfit(t *testing.T) {
	for reply, unfit := range map[string]bool{"+PONG": false, "-BUSY script": false, "-MISCONF disk": false, "-LOADING data": true, "-NOAUTH x": true} {
		if err := Protocol.Unfit([]byte(reply + "\r\n")); (err != nil) != unfit {
			t.Errorf("%s: got %v", reply, err)
		}
	}
}
