package peer

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"log/slog"
	"net"
	"path/filepath"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

func writeSecrets(t *testing.T, path, secrets string) string {
	testbed.WriteFile(t, path, secrets)
	return path
}

// start runs a member of the cluster "c1" that echoes, fails or waits.
func start(t *testing.T, member, secrets string, waiting chan<- context.Context) *Node {
	opts := Options{Addr: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)}
	if secrets != "" {
		opts.SecretFile = writeSecrets(t, filepath.Join(t.TempDir(), "secret"), secrets)
	}
	n, err := Listen(opts)
	testbed.Must(t, err)
	t.Cleanup(n.Close)
	echo := func(_ context.Context, decode func(any) error) (any, error) {
		var text string
		err := decode(&text)
		return text, err
	}
	n.Handle("echo", echo)
	n.HandleStrangers("open", echo)
	n.Handle("fail", func(context.Context, func(any) error) (any, error) { return nil, errors.New("no") })
	n.Handle("wait", func(ctx context.Context, _ func(any) error) (any, error) {
		waiting <- ctx
		<-ctx.Done()
		return nil, ctx.Err()
	})
	n.Identify("c1", member)
	n.Serve()
	return n
}

func (n *Node) target() Target { return Target{n.Addr(), n.identity.Load().member} }

func TestCallsAndStreamsShareThePort(t *testing.T) {
	waiting := make(chan context.Context)
	a, b := start(t, "a", "", nil), start(t, "b", "", waiting)
	for _, text := range []string{"", strings.Repeat("long ", 100_000), "again"} {
		var got string
		if err := a.Call(t.Context(), b.target(), "echo", text, &got); err != nil || got != text {
			t.Errorf("echo of %d bytes gave %d: %v", len(text), len(got), err)
		}
	}
	if err := a.Call(t.Context(), b.target(), "fail", nil, nil); !errors.Is(err, RemoteError("no")) {
		t.Errorf("a handler's error: %v", err)
	}

	ctx, cancel := context.WithCancel(t.Context())
	failed := make(chan error)
	go func() { failed <- a.Call(ctx, b.target(), "wait", nil, nil) }()
	handling := <-waiting
	cancel()
	if err := <-failed; !errors.Is(err, context.Canceled) || errors.Is(err, ErrUnreachable) {
		t.Errorf("a cancelled call: %v", err)
	}
	testbed.Eventually(t, "the handler to be cancelled", func() bool { return handling.Err() != nil })

	out, err := a.DialStream(t.Context(), b.target())
	testbed.Must(t, err)
	in, err := b.AcceptStream(t.Context())
	testbed.Must(t, err)
	testbed.NewConn(t, out).Send("raft")
	testbed.NewConn(t, in).Expect("raft")

	b.Close()
	if err := a.CallAfresh(t.Context(), b.target(), "echo", "", nil); !errors.Is(err, ErrUnreachable) {
		t.Errorf("a call to a closed node: %v", err)
	}
}

func TestAnySharedSecretConnects(t *testing.T) {
	t.Parallel()
	old, both := start(t, "old", "\ufeffone\r\n", nil), start(t, "both", "two\n\none\n", nil)
	renewed, none := start(t, "renewed", "two", nil), start(t, "none", "", nil)
	for _, tt := range []struct {
		a, b *Node
		want error
	}{{old, both, nil}, {renewed, both, nil}, {old, renewed, ErrSecret}, {none, old, ErrSecret}} {
		for _, err := range []error{tt.a.Call(t.Context(), tt.b.target(), "echo", "", nil), tt.b.Call(t.Context(), tt.a.target(), "echo", "", nil)} {
			if !errors.Is(err, tt.want) {
				t.Errorf("%s with %s: got %v, want %v", tt.a.target().Member, tt.b.target().Member, err, tt.want)
			}
		}
	}

	stream, err := old.DialStream(t.Context(), both.target())
	testbed.Must(t, err)
	_, err = both.AcceptStream(t.Context())
	testbed.Must(t, err)
	writeSecrets(t, both.keys.file, "two\n")
	testbed.NewConn(t, stream).ExpectEOF()
	testbed.Must(t, renewed.Call(t.Context(), both.target(), "echo", "", nil))
}

// The name of a key travels in the clear, so knowing it must not be enough.
func TestNamingAKeyWithoutHavingItFails(t *testing.T) {
	t.Parallel()
	honest := start(t, "honest", "one", nil)
	other := start(t, "other", "two", nil)
	other.keys.mu.Lock()
	other.keys.keys[0].name = honest.keys.keys[0].name
	other.keys.mu.Unlock()
	if err := honest.Call(t.Context(), other.target(), "echo", "", nil); !errors.Is(err, ErrSecret) {
		t.Errorf("calling it: %v", err)
	}

	k := other.keys.keys[0]
	trusting, err := tls.Dial("tcp", honest.Addr(), &tls.Config{InsecureSkipVerify: true, NextProtos: []string{k.name}, Certificates: []tls.Certificate{k.cert}})
	testbed.Must(t, err)
	defer trusting.Close()
	_ = writeFrame(trusting, greeting{Oldest: 1, Newest: 1}) // the refusal may come first
	if err := readFrame(trusting, maxGreeting, new(welcome)); err == nil {
		t.Error("it was welcomed")
	}
}

func TestOnlyTheMemberMeantAnswers(t *testing.T) {
	a, b := start(t, "a", "", nil), start(t, "b", "", nil)
	if err := a.Call(t.Context(), Target{b.Addr(), "c"}, "echo", "", nil); !errors.Is(err, ErrRefused) {
		t.Errorf("another member: %v", err)
	}
	b.Identify("c2", "b")
	if _, err := a.DialStream(t.Context(), b.target()); !errors.Is(err, ErrRefused) || !strings.Contains(err.Error(), "another cluster") {
		t.Errorf("another cluster: %v", err)
	}
	testbed.Must(t, a.Call(t.Context(), Target{Addr: b.Addr()}, "open", "", nil))
	if err := a.Call(t.Context(), Target{Addr: b.Addr()}, "echo", "", nil); err == nil {
		t.Error("a stranger called a members' method")
	}
	if _, err := a.DialStream(t.Context(), Target{Addr: b.Addr()}); !errors.Is(err, ErrRefused) {
		t.Errorf("a stranger's stream: %v", err)
	}
}

// These bytes are what version 1 of the protocol sends, and must keep working.
func TestVersion1OnTheWire(t *testing.T) {
	t.Parallel()
	k, err := deriveKey("correct horse")
	testbed.Must(t, err)
	if want := "ringproxy-8f2b8b2e31d8405c"; k.name != want {
		t.Errorf("the key is named %s, want %s", k.name, want)
	}
	n := start(t, "b", "correct horse", nil)
	frame := func(text string) string { return "\x00\x00\x00" + string([]byte{byte(len(text) + 1)}) + text + "\n" }
	connect := func() *testbed.Conn {
		stream, err := tls.Dial("tcp", n.Addr(), keys{k}.config())
		testbed.Must(t, err)
		return testbed.NewConn(t, stream)
	}
	older := connect()
	older.Exchange(frame(`{"oldest":1,"newest":1,"cluster":"c1","member":"b","novelty":true}`), frame(`{"version":1}`))
	older.Exchange(frame(`{"method":"echo","body":"hi"}`), frame(`{"body":"hi"}`))
	older.Exchange(frame(`{"method":"fail","body":null}`), frame(`{"error":"no"}`))
	older.Send("\xff\xff\xff\xff")
	older.ExpectEOF()

	connect().Exchange(frame(`{"oldest":2,"newest":3,"cluster":"c1","member":"b"}`), frame(`{"version":2}`))
	distant := connect()
	distant.Send(frame(`{"oldest":3,"newest":4}`))
	if reply := distant.ReadLine(); !strings.Contains(reply, "upgrade one release at a time") {
		t.Errorf("a distant release got %q", reply)
	}
}

func TestSilentCallersDoNotShutOutPeers(t *testing.T) {
	t.Parallel()
	a, b := start(t, "a", "", nil), start(t, "b", "", nil)
	var silent []*testbed.Conn
	for range maxHandshakes + 10 {
		silent = append(silent, testbed.Dial(t, b.Addr()))
	}
	testbed.Must(t, a.Call(t.Context(), b.target(), "echo", "", nil))
	for _, c := range silent {
		c.ExpectEOF()
	}
}

func TestListenRefusesUnsafeSettings(t *testing.T) {
	dir := t.TempDir()
	for want, opts := range map[string]Options{
		"pass --secret-file": {Addr: net.JoinHostPort(net.IPv4zero.String(), "0")},
		"no such file":       {Addr: "127.0.0.1:0", SecretFile: filepath.Join(dir, "missing")},
		"is empty":           {Addr: "127.0.0.1:0", SecretFile: writeSecrets(t, filepath.Join(dir, "empty"), "\n")},
		"at most 8":          {Addr: "127.0.0.1:0", SecretFile: writeSecrets(t, filepath.Join(dir, "long"), strings.Repeat("x\n", 9))},
	} {
		if _, err := Listen(opts); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v: got %v, want %q", opts, err, want)
		}
	}
}

func FuzzGreeting(f *testing.F) {
	seed, err := encodeFrame(greeting{1, 1, "c1", "b", true, false})
	testbed.Must(f, err)
	f.Add(seed)
	f.Add([]byte("GET / HTTP/1.1\r\n\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		var hello greeting
		input := bytes.NewReader(data)
		err := readFrame(input, maxGreeting, &hello)
		if read, _ := input.Seek(0, io.SeekCurrent); read > headerSize+maxGreeting {
			t.Errorf("read %d bytes", read)
		}
		if err != nil || hello.answer(&identity{"c1", "b"}, 0).Refusal != "" {
			return
		}
		if !hello.stranger() && (hello.Cluster != "c1" || hello.Member != "b") || hello.Oldest > newestVersion {
			t.Errorf("welcomed %+v", hello)
		}
	})
}
