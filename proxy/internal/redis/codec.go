package redis

import (
	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// codec holds one worker's scratch space. Tasks must not touch it.
type codec struct {
	env *wire.Env
	// limits are those that came with routes.
	routes *router.Routes
	limits resp.Limits

	// rights has those of the accounts that the worker's clients have used.
	rights map[*router.Account]*rights

	args, keys [][]byte
	mentions   []wire.Mention
	inline     []byte // an inline request, as an array
	out        []byte // an answer, or a request of the proxy's making
	memo       []byte
	jittered   []byte // a request with a shorter expiry
	// last is the request that was last dispatched, as the client sent it.
	last request
	// login is what has come of that request's password.
	login loginAttempt
	// bulky says that the scratch space may be large, or point into a large buffer.
	bulky bool
}

// mostArguments is what Redis 6 takes. It answers more by closing the connection,
// which other clients share.
const mostArguments = 1 << 20

// bulkySize is the size of message after which scratch space is let go.
const bulkySize = 64 << 10

func (k *codec) NewSession(peer wire.Peer) wire.Session {
	pool := k.env.Routes.Pool
	s := &session{
		codec: k,
		peer:  peer,
		state: k.env.Shared.Get(newPoolState).(*poolState),
		mode:  wire.ConnMode{Database: uint16(pool.Database)},
	}
	s.logOut()
	s.state.clients.add(s)
	return s
}

// renew lets the scratch space go, and takes up the present limits.
func (k *codec) renew() {
	l := k.env.Limits
	k.env.Shared.Get(newPoolState).(*poolState).allowance.follow(l)
	*k = codec{env: k.env, routes: k.env.Routes, rights: k.rights, limits: resp.Limits{
		Arguments: min(l.Arguments, mostArguments), ValueSize: l.ValueSize, LineLength: l.LineLength, RequestSize: l.LargestRequest(),
	}}
}

// parse reads one request into the scratch space. Its frame is an array, and
// n is 0 if it is incomplete.
func (k *codec) parse(p *resp.Parser, in []byte, limits *resp.Limits) (frame []byte, n int, err error) {
	if len(in) == 0 {
		return nil, 0, nil
	}
	if in[0] == '*' {
		k.args, n, err = p.Array(in, k.args[:0], limits)
		frame = in[:n]
	} else if k.inline, n, err = p.Inline(k.inline[:0], in, limits); n > 0 {
		frame, k.args = k.inline, resp.Arguments(k.args[:0], k.inline)
	}
	k.bulky = n > bulkySize || n == 0 && len(in) > bulkySize && len(k.args) > 0
	return frame, n, err
}

// keep makes out, which was appended to k.out[:0], the scratch space.
func (k *codec) keep(out []byte) []byte {
	if cap(out) <= bulkySize {
		k.out = out
	}
	return out
}

func (k *codec) AppendRewritten(dst []byte, t *wire.Ticket, reply []byte) []byte {
	switch t.Shape {
	case shapeExec:
		return append(dst, execReply(reply)...)
	case shapeElementScan:
		return k.appendElementScan(dst, t, reply)
	}
	return append(dst, k.env.Shared.Get(newPoolState).(*poolState).finishScript(t.Memo, reply, k.env.Routes)...)
}

func (k *codec) AppendFailure(dst []byte, t *wire.Ticket, err error) []byte {
	if k.missable(t, err) {
		return append(dst, t.Memo...)
	} else if miss := missOfPlain(t.Shape); miss != command.NoMiss && wire.Missable(k.env.Routes.Pool, err) {
		return appendMiss(dst, miss, 0, resp.Dialect(t.Mode.Dialect))
	}
	return appendFailure(dst, err)
}

// missable reports whether a failure counts as a miss. Only the commands that
// have a miss, which is then their Memo, allow that.
func (k *codec) missable(t *wire.Ticket, err error) bool {
	return t.Shape != shapeScript && t.Shape != shapeElementScan && len(t.Memo) > 0 && wire.Missable(k.env.Routes.Pool, err)
}
