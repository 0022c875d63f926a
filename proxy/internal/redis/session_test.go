package redis

import (
	"bytes"
	"fmt"
	"strings"
	"testing"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/ring"
	"ringproxy/router"
)

// idlePeer serves sessions whose tasks are never run.
type idlePeer struct{ wire.Peer }

func (idlePeer) ID() uint64   { return 1 }
func (idlePeer) Addr() string { return "127.0.0.1:1" }

func (idlePeer) Internal() bool { return false }

func (idlePeer) CheckPassword(account *router.Account, password []byte) wire.Verdict {
	if account != nil && (account.Password == "" || account.Password == string(password)) {
		return wire.Right
	}
	return wire.Wrong
}

func (idlePeer) Reserve(int) bool { return true }
func (idlePeer) Push(...[]byte)   {}

func testRoutes(t testing.TB, settings router.Settings) *router.Routes {
	pool := router.Pool{Name: "p", Protocol: router.Redis, Settings: settings, Placement: router.Placement{
		Distribution: ring.VirtualNodes, HashTag: "{}", VNodes: 16, Together: []string{"jobs:", "mail:out:"},
		Nodes: []router.Node{{Name: "a", Addr: "a:1", Weight: 1}, {Name: "b", Addr: "b:1", Weight: 1}},
	}}
	table, err := router.Compile(router.Topology{Pools: []router.Pool{pool}}, router.Options{})
	if err != nil {
		t.Fatal(err)
	}
	return table.Pools[0]
}

func newTestSession(routes *router.Routes) (wire.Codec, wire.Session) {
	codec := Protocol.NewCodec(&wire.Env{Routes: routes, Limits: router.Limits{}.Effective(), Shared: new(wire.Shared)})
	s := codec.NewSession(idlePeer{})
	teachForGood(s, routes, nil)
	return codec, s
}

// last gives the session some lines, and returns the command of the last.
func last(s wire.Session, lines string) (c wire.Command) {
	for in := []byte(lines + "\n"); len(in) > 0; {
		c = wire.Command{}
		n := s.Next(in, &c)
		if n == 0 {
			break
		}
		in = in[n:]
	}
	return c
}

func summary(c wire.Command) string {
	text := []string{"answer", "forward", "split", "task"}[c.Action]
	if c.Action == wire.Answer {
		text = strings.ReplaceAll(strings.TrimSpace(string(c.Frame)), "\r\n", " ")
	} else if c.Action != wire.Run {
		text += fmt.Sprintf(" %s", c.Keys)
	}
	if c.Write {
		text += " write"
	}
	if c.Close {
		text = "close " + text
	}
	return text
}

var sessionCases = []struct{ send, want string }{
	{"GeT a", "forward [a]"},
	{"set a 1", "forward [a] write"},
	{"get", "-ERR wrong number of arguments for 'get' command"},
	{"mset a 1 b 2", "split [a b] write"},
	{"mset a 1 b", "-ERR wrong number of arguments for 'mset' command"},
	{"del a", "forward [a] write"},
	{"object encoding a", "forward [a]"},
	{"object nope a", "-ERR unknown subcommand 'nope'. Try OBJECT HELP."},
	{`nope "a\r\nb" c`, "-ERR unknown command 'nope', with args beginning with: 'a  b' 'c'"},
	{"config rewrite", "-ERR unknown command 'config|rewrite'…"},
	{"migrate h 1 k 0 1", "-ERR unknown command 'migrate'…"},
	{"cluster slots", "-ERR This instance has cluster support disabled"},
	{"eval s 0", "forward [] write"},
	{"publish news hi", "forward [news] write"},
	{"sort a by nosort get # store b", "forward [a b] write"},
	{"sort a by w_*", "-CROSSSLOT…"},
	{"sort {u}a by {u*}", "-CROSSSLOT…"},
	{"sort {u}a get {u}w_*->f", "forward [{u}a {u}w_] write"},
	{"sort jobs:a by jobs:w*", "forward [jobs:a jobs:w] write"},
	{"sort a by mail:*", "-CROSSSLOT…"},
	{"xread count 1 streams a 0", "forward [a]"},
	{"xread block 1 streams a 0", "task"},
	{"xread nope 1 block 1 streams a 0", "-ERR syntax error"},
	{"blpop a nan", "-ERR timeout is not a float or out of range"},
	{"blpop a -1", "-ERR timeout is negative"},
	{"move a 1", "task write"},
	{"select 0", "+OK"},
	{"select 65536", "-ERR DB index is out of range"},
	{"hello 4", "-NOPROTO unsupported protocol version"},
	{"client setname a\nclient getname", "$1 a"},
	{"client setname 'a b'", "-ERR Client names cannot contain spaces, newlines or special characters."},
	{"multi\nincr a\nexpire a 1\nexec", "forward [a] write"},
	{"multi\nincr a\nincr b\nexec", "task write"},
	{"multi\nselect 1\nexec", "-EXECABORT…"},
	{"multi\nget __ringproxy:x\nexec", "-EXECABORT…"},
	{"multi\nexec now\nexec", "-ERR EXEC without MULTI"},
	{"quit", "close +OK"},
	{"POST / HTTP/1.1", "close "},
	{"*1\r\n$04\r", "close -ERR Protocol error: invalid bulk length"},
}

func check(t *testing.T, settings router.Settings, cases []struct{ send, want string }) {
	routes := testRoutes(t, settings)
	for _, tt := range cases {
		_, s := newTestSession(routes)
		got := summary(last(s, tt.send))
		if prefix, partial := strings.CutSuffix(tt.want, "…"); got != tt.want && (!partial || !strings.HasPrefix(got, prefix)) {
			t.Errorf("sent %q\n got %q\nwant %q", tt.send, got, tt.want)
		}
	}
}

func TestCommands(t *testing.T) { check(t, router.Settings{}, sessionCases) }

func TestPassword(t *testing.T) {
	check(t, router.Settings{Password: "right"}, []struct{ send, want string }{
		{"get a", "-NOAUTH Authentication required."},
		{"multi\nget a", "-NOAUTH Authentication required."},
		{"hello 3", "-NOAUTH HELLO…"},
		{"auth wrong", "-WRONGPASS…"},
		{"auth other right", "-WRONGPASS…"},
		{"hello 3 auth default wrong", "-WRONGPASS…"},
		{"hello 3 auth default right", "task"},
		{"auth right\nget a", "forward [a]"},
		{"auth default right\nauth wrong\nget a", "forward [a]"},
		{"*11\r", "close -ERR Protocol error: unauthenticated multibulk length"},
		{"*1\r\n$16385\r", "close -ERR Protocol error: unauthenticated bulk length"},
	})
}

func TestFailedReadsMiss(t *testing.T) {
	down := fmt.Errorf("node a is %w", wire.ErrUnavailable)
	codec, s := newTestSession(testRoutes(t, router.Settings{FailedReadsMiss: true}))
	const failed = "-ERR node a is unavailable\r\n"
	for send, want := range map[string]string{
		"get a": "$-1\r\n", "mget a b": "*2\r\n$-1\r\n$-1\r\n", "hmget a f": "*1\r\n$-1\r\n", "ttl a": ":-2\r\n",
		"getdel a": failed, "del a b": failed, "eval_ro s 1 a": failed, "hscan a 0": failed,
	} {
		c := last(s, send)
		if got := codec.AppendFailure(nil, &c.Ticket, down); string(got) != want {
			t.Errorf("%s: got %q, want %q", send, got, want)
		}
	}
	for _, tt := range []struct{ send, reply, want string }{
		{"mget a b c", "*2\r\n$1\r\nA\r\n$1\r\nC\r\n", "*3\r\n$1\r\nA\r\n$-1\r\n$1\r\nC\r\n"},
		{"exists a b c", ":2\r\n", ":2\r\n"},
		{"del a b c", ":2\r\n", failed},
	} {
		c := last(s, tt.send)
		merge := wire.Merge{Keys: c.Keys, PartOf: []int32{0, 1, 0}, Parts: []wire.Result{{Reply: []byte(tt.reply)}, {Err: down}}}
		if got := codec.AppendMerged(nil, &c.Ticket, &merge); string(got) != tt.want {
			t.Errorf("%s: got %q, want %q", tt.send, got, tt.want)
		}
	}
}

func TestQueuedBytesAreCounted(t *testing.T) {
	_, s := newTestSession(testRoutes(t, router.Settings{}))
	if last(s, "multi\nset a "+strings.Repeat("x", 5000)); s.Buffered() < 5000 {
		t.Errorf("holding a transaction counts as %d bytes", s.Buffered())
	}
	if last(s, "discard"); s.Buffered() != 0 {
		t.Errorf("%d bytes count after DISCARD", s.Buffered())
	}
}

func TestPlainRequestsAllocateNothing(t *testing.T) {
	for _, settings := range []router.Settings{{}, {FailedReadsMiss: true}} {
		_, s := newTestSession(testRoutes(t, settings))
		for _, line := range []string{"GET a", "SET a 1 EX 10", "MGET a b", "PING", "EVAL s 1 a", "XREAD STREAMS a 0"} {
			in, c := resp.Request(strings.Fields(line)...), new(wire.Command)
			if n := testing.AllocsPerRun(20, func() { s.Next(in, c) }); n > 0 {
				t.Errorf("%s: %v allocations", line, n)
			}
		}
	}
}

// Whatever a client sends, only whole, harmless requests reach a shared link.
func FuzzSession(f *testing.F) {
	for _, tt := range sessionCases {
		f.Add([]byte(tt.send + "\n"))
	}
	for spec := range command.All() {
		f.Add([]byte(strings.ReplaceAll(spec.Name, "|", " ") + strings.Repeat(" 1", max(spec.Arity, -spec.Arity)-1-strings.Count(spec.Name, "|")) + "\n"))
	}
	routes := testRoutes(f, router.Settings{})
	f.Fuzz(func(t *testing.T, in []byte) {
		_, s := newTestSession(routes)
		defer s.Close()
		for {
			var c wire.Command
			n := s.Next(in, &c)
			if n == 0 || c.Close {
				return
			}
			in = in[n:]
			frames := resp.Values(c.Frame)
			switch {
			case !bytes.Equal(bytes.Join(frames, nil), c.Frame) || len(frames) > c.ExtraReplies+1:
				t.Fatalf("malformed frame %q", c.Frame)
			case c.Action == wire.Forward || c.Action == wire.Split:
				if len(frames) != c.ExtraReplies+1 || len(c.Keys) == 0 || c.ExtraReplies == 0 && !harmless(resp.Arguments(nil, c.Frame)) {
					t.Fatalf("forwards %q with keys %q", c.Frame, c.Keys)
				}
			}
		}
	})
}

func harmless(args [][]byte) bool {
	r := request{spec: command.Lookup(args[0]), args: args}
	if r.resolve() != nil {
		return false
	}
	options, understood := command.StreamOptions(args)
	return r.spec.Route == command.Keyed || r.spec.Route == command.Split || r.spec.Route == command.Script ||
		strings.HasPrefix(r.spec.Name, "xread") && understood && options.Block == 0
}

func BenchmarkNext(b *testing.B) {
	for _, args := range [][]string{{"GET", "key:000012345"}, {"SET", "key:000012345", strings.Repeat("x", 100)}} {
		b.Run(args[0], func(b *testing.B) {
			_, s := newTestSession(testRoutes(b, router.Settings{}))
			in, c := resp.Request(args...), new(wire.Command)
			for b.Loop() {
				s.Next(in, c)
			}
		})
	}
}

func BenchmarkScan(b *testing.B) {
	s, in := Protocol.NewScanner(wire.ConnMode{}), []byte("$100\r\n"+strings.Repeat("x", 100)+"\r\n")
	for b.Loop() {
		_, _, _ = s.Scan(in, shapePlain)
	}
}
