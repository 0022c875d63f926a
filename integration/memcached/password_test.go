package memcached_test

import (
	"path/filepath"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/protocol"
)

func TestClientPassword(t *testing.T) {
	t.Parallel()
	p := startPool(t, patient, "password: sesame")
	p.Dial("cache").Exchange(
		lines("get a|set login 0 0 9|app wrong|set login 0 0 10|app sesame|get a login|"),
		lines("CLIENT_ERROR unauthenticated|CLIENT_ERROR authentication failure|STORED|END|"))

	client := p.Dial("cache")
	if got := client.DoPacket(packet{Opcode: opAuth, Key: "PLAIN", Value: "\x00app\x00sesame"}); got.Status != 0 {
		t.Errorf("SASL gave %+v", got)
	}
	if got := client.DoPacket(packet{Opcode: opGet, Key: "a"}); got.Status != 1 {
		t.Errorf("a get after SASL gave %+v, want a miss", got)
	}
	stranger := p.Dial("cache")
	if got := stranger.DoPacket(packet{Opcode: opGet, Key: "a"}); got.Status != 0x20 {
		t.Errorf("a get without SASL gave %+v", got)
	}
	stranger.ExpectEOF()
}

func TestBackendPassword(t *testing.T) {
	t.Parallel()
	testbed.NeedMemcached(t, protocol.SinceLogin, "-Y")
	users := filepath.Join(t.TempDir(), "users")
	testbed.WriteFile(t, users, "proxy:sesame\n")
	locked, open := testbed.StartMemcached(t, "-Y", users), testbed.StartMemcached(t)
	proxy := testbed.StartProxy(t, testbed.Topology(
		testbed.Pool(t, "right", []*testbed.Server{locked}, patient, "backend_user: proxy", "backend_password: sesame"),
		testbed.Pool(t, "wrong", []*testbed.Server{locked}, "backend_user: proxy", "backend_password: guess"),
		testbed.Pool(t, "needless", []*testbed.Server{open}, patient, "backend_user: proxy", "backend_password: sesame"),
	))
	proxy.Dial("right").Exchange(lines("set a 0 0 1|x|get a|"), lines("STORED|VALUE a 0 1|x|END|"))

	wrong := proxy.Dial("wrong")
	wrong.Send(lines("get a|"))
	wrong.ExpectLine("SERVER_ERROR ")
	proxy.AwaitLog("refused backend_password")

	proxy.Dial("needless").Exchange(lines("get a|"), lines("END|"))
	if holds(open, "auth") {
		t.Error("a server that asks for no password has stored it")
	}
}
