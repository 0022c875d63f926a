package redis

import (
	"context"
	"math"
	"slices"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

const (
	errHelloNoAuth replyError = "NOAUTH HELLO must be called with the client already authenticated, otherwise the " +
		"HELLO <proto> AUTH <user> <pass> option can be used to authenticate the client and select the RESP " +
		"protocol version at the same time"
	errDatabase replyError = "ERR DB index is out of range"
)

func (s *session) hello(r request, c *wire.Command) {
	g, err := s.helloOptions(r.args[1:])
	if err == nil && g.login != nil {
		err = s.logIn(r.spec)
	}
	if err == nil && s.Locked() {
		err = errHelloNoAuth
	}
	if err != nil {
		s.fail(c, err)
		return
	}
	dialect, name := g.dialect, g.name
	run(c, func(ctx context.Context) []byte {
		version := s.version(ctx)
		s.change(func() { s.mode.Dialect, s.name = uint8(dialect), name })
		reply := appendStrings(dialect.AppendMap(nil, 7), "server", "redis", "version", version, "proto")
		reply = redcon.AppendInt(reply, int64(dialect.Version()))
		reply = redcon.AppendUint(appendStrings(reply, "id"), s.id())
		return redcon.AppendArray(appendStrings(reply, "mode", "standalone", "role", "master", "modules"), 0)
	})
}

// greeting is what a HELLO asks for.
type greeting struct {
	dialect resp.Dialect
	name    string
	// login is the user and password of its last AUTH option, or nil.
	login [][]byte
}

func (s *session) helloOptions(args [][]byte) (g greeting, err error) {
	g.dialect, g.name = s.dialect(), s.name
	if len(args) > 0 {
		version, ok := resp.Integer(args[0])
		if !ok {
			return g, replyError("ERR Protocol version is not an integer or out of range")
		} else if version != 2 && version != 3 {
			return g, replyError("NOPROTO unsupported protocol version")
		}
		g.dialect, args = resp.Dialect(version-2), args[1:]
	}
	for len(args) > 0 && err == nil {
		switch {
		case resp.Is(args[0], "auth") && len(args) >= 3:
			g.login, args = args[1:3], args[3:]
		case resp.Is(args[0], "setname") && len(args) >= 2:
			g.name, err = label("Client names", args[1])
			args = args[2:]
		default:
			err = errorf("ERR Syntax error in HELLO option '%s'", clip(args[0], quoteLimit))
		}
	}
	return g, err
}

// selectDatabase moves the client to another mode. The nodes are asked only
// about a database above any that they are known to have.
func (s *session) selectDatabase(arg []byte, c *wire.Command) {
	database, isNumber := resp.Integer(arg)
	pool := s.codec.env.Routes.Pool
	home := pool.Database
	enter := func() { s.change(func() { s.mode.Database = uint16(database) }) }
	switch {
	case !isNumber:
		s.fail(c, errNotInteger)
	case database < 0 || database > math.MaxUint16:
		s.fail(c, errDatabase)
	case !pool.MayUse(database):
		s.fail(c, checkUse(pool, database))
	case database <= home || int64(database) < s.state.databases.Load():
		enter()
		c.Frame = okReply
	default:
		run(c, func(ctx context.Context) []byte {
			if err := s.checkDatabase(ctx, database, home); err != nil {
				return failure(err)
			}
			s.state.databases.Store(int64(database) + 1)
			enter()
			return ok()
		})
	}
}

// checkDatabase succeeds if some node has the database and none lacks it.
func (s *session) checkDatabase(ctx context.Context, database, home int) error {
	// There and back in one frame leaves the shared link as it was.
	frame := slices.Concat(selectRequest(database), selectRequest(home))
	results, err := s.survey(ctx, wire.Request{Mode: wire.ConnMode{Database: uint16(home)}, Frame: frame, ExtraReplies: 1})
	for _, r := range results {
		there, _ := resp.Cut(r.Reply)
		if err := refusal(there); err != nil {
			return err
		}
	}
	return err
}

// reset is RESET. As a task, it follows the client's earlier commands.
func (s *session) reset(ctx context.Context) []byte {
	s.subscriber.depart(ctx)
	routes, _ := s.peer.Routes()
	s.release()
	s.change(func() { s.mode, s.name = wire.ConnMode{Database: uint16(routes.Pool.Database)}, "" })
	return redcon.AppendString(nil, "RESET")
}
