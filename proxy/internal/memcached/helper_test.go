package memcached

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/proxy/internal/wire"
	"ringproxy/ring"
	"ringproxy/router"
)

const testServer = "10.0.0.1:11211"

// newCodec returns a codec for a pool of one node, with small limits.
func newCodec(t testing.TB, settings router.Settings) *codec {
	t.Helper()
	table, err := router.Compile(router.Topology{Pools: []router.Pool{{
		Name: "cache", Protocol: router.Memcached, Settings: settings,
		Placement: router.Placement{
			Distribution: ring.VirtualNodes, VNodes: 1,
			Nodes: []router.Node{{Name: "a", Addr: testServer, Weight: 1}},
		},
	}}}, router.Options{})
	if err != nil {
		t.Fatal(err)
	}
	limits := router.Limits{ValueSize: 100, Arguments: 50, LineLength: 2000}.Effective()
	return &codec{env: &wire.Env{Routes: table.Pools[0], Limits: limits}}
}

// plainPeer checks passwords, and keeps nobody waiting.
type plainPeer struct{ wire.Peer }

func (plainPeer) Internal() bool { return false }

func (plainPeer) CheckPassword(account *router.Account, password []byte) wire.Verdict {
	if account != nil && account.Password == string(password) {
		return wire.Right
	}
	return wire.Wrong
}

// step is what a worker would do for one command, in memory of its own.
type step struct {
	forward, answer string
	task, close     bool
	ticket          wire.Ticket
}

func (s step) String() string {
	return fmt.Sprintf("{forward %q answer %q task %t close %t %v}", s.forward, s.answer, s.task, s.close, s.ticket)
}

func describe(k *codec, c *wire.Command) step {
	s := step{task: c.Action == wire.Run, close: c.Close, ticket: c.Ticket}
	s.ticket.Memo, s.ticket.Server = slices.Clone(c.Memo), testServer
	switch {
	case c.Silent:
	case c.Action == wire.Answer:
		s.answer = string(c.Frame)
	case c.Action == wire.Split && c.Frame == nil:
		all := make([]int32, len(c.Keys))
		for i := range all {
			all[i] = int32(i)
		}
		s.forward = string(k.AppendPart(nil, c, all))
	default:
		s.forward = string(c.Frame)
	}
	return s
}

// parse gives input to a new session in pieces, each time at a new address. It
// leaves out the steps that do nothing.
func parse(k *codec, input string, piece int) (steps []step) {
	session := k.NewSession(plainPeer{})
	var pending []byte
	for chunk := range slices.Chunk([]byte(input), piece) {
		pending = slices.Clip(slices.Concat(pending, chunk))
		for len(pending) > 0 {
			var c wire.Command
			n := session.Next(pending, &c)
			if n == 0 {
				break
			}
			if s := describe(k, &c); s.forward != "" || s.answer != "" || s.task || s.close {
				steps = append(steps, s)
			}
			if pending = pending[n:]; c.Close {
				return steps
			}
		}
	}
	return steps
}

const whole = 1 << 30

// transcript shows what is forwarded after ">" and what is answered after "<".
func transcript(steps []step) string {
	var b strings.Builder
	for _, s := range steps {
		if s.forward != "" {
			b.WriteString(">" + s.forward)
		}
		if s.answer != "" {
			b.WriteString("<" + s.answer)
		}
		if s.close {
			b.WriteString("EOF")
		}
	}
	return b.String()
}

// lines turns each "|" into CRLF.
func lines(text string) string { return strings.ReplaceAll(text, "|", crlf) }

func binaryRequest(opcode byte, extras int, key, value string) string {
	p := packet{magic: magicRequest, opcode: opcode, opaque: 7, extras: make([]byte, extras), key: []byte(key), value: []byte(value)}
	return string(p.appendTo(nil))
}

func binaryReply(opcode byte, status uint16, key, value string) string {
	p := packet{magic: magicReply, opcode: opcode, status: status, opaque: 7, key: []byte(key), value: []byte(value)}
	return string(p.appendTo(nil))
}
