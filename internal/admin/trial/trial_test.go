package trial

import (
	"io"
	"net"
	"strings"
	"testing"

	"ringproxy/router"
)

// answering returns the address of a server that gives its first client the reply, and hangs up.
func answering(t *testing.T, reply string) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		if conn, err := listener.Accept(); err == nil {
			defer conn.Close()
			_, _ = io.WriteString(conn, reply) // the trial reports any failure
			_ = conn.(*net.TCPConn).CloseWrite()
			_, _ = io.Copy(io.Discard, conn)
		}
	}()
	return listener.Addr().String()
}

func TestANewPool(t *testing.T) {
	const miss, silence = "$-1\r\n", ""
	for _, tt := range []struct {
		name     string
		protocol router.Protocol
		replies  []string
		want     string
	}{
		{"its servers work", router.Redis, []string{miss, miss}, "tried"},
		{"one does not answer", router.Redis, []string{miss, silence}, "partly untried"},
		{"none answers", router.Redis, []string{silence, silence}, "wholly untried"},
		{"no memcached answers", router.Memcached, []string{silence}, "wholly untried"},
		{"one is a memcached", router.Redis, []string{miss, "ERROR\r\n"}, "does not speak"},
		{"a seed is a web server", router.RedisCluster, []string{"HTTP/1.1 400 Bad Request\r\n"}, "does not speak"},
		{"a memcached is a Redis", router.Memcached, []string{"-ERR unknown command\r\n"}, "refuses version"},
	} {
		pool := router.Pool{Name: "p", Protocol: tt.protocol}
		for _, reply := range tt.replies {
			pool.Nodes = append(pool.Nodes, router.Node{Addr: answering(t, reply)})
		}
		result := Run(t.Context(), &router.Topology{}, &router.Topology{Pools: []router.Pool{pool}}, false)
		got := "tried"
		switch {
		case result.Refusal != "":
			got = result.Refusal
		case len(result.Untried) > 0 && result.Untried[0].All:
			got = "wholly untried"
		case len(result.Untried) > 0:
			got = "partly untried"
		}
		if got != tt.want && (result.Refusal == "" || !strings.Contains(got, tt.want)) {
			t.Errorf("%s: got %q, want %q", tt.name, got, tt.want)
		}
	}
}
