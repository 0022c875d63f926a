package redis

import (
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// appendClientKill carries out CLIENT KILL, on a task.
func (s *session) appendClientKill(dst []byte, args [][]byte) []byte {
	byAddress := len(args) == 1
	if byAddress {
		args = [][]byte{[]byte("addr"), args[0], []byte("skipme"), []byte("no")}
	}
	tests, skipMe, err := s.killFilter(args)
	if err != nil {
		return appendFailure(dst, err)
	}
	killed := 0
	s.peer.Pool().Clients(func(c wire.Client) {
		l, self := describeClient(c), c.Session() == wire.Session(s)
		if self && skipMe || slices.ContainsFunc(tests, func(passes func(*listedClient) bool) bool { return !passes(&l) }) {
			return
		}
		if killed++; self {
			c.Quit()
		} else {
			c.Close()
		}
	})
	switch {
	case !byAddress:
		return redcon.AppendInt(dst, int64(killed))
	case killed == 0:
		return appendFailure(dst, replyError("ERR No such client"))
	}
	return redcon.AppendOK(dst)
}

// killFilter returns the tests that a client must all pass. As in Redis, an option that is
// given again replaces the earlier one.
func (s *session) killFilter(args [][]byte) (tests []func(*listedClient) bool, skipMe bool, err error) {
	routes, _ := s.peer.Routes()
	byOption := make(map[string]func(*listedClient) bool)
	for skipMe = true; len(args) > 0; args = args[2:] {
		if len(args) == 1 {
			return nil, false, errSyntax
		}
		option, value := strings.ToLower(string(clip(args[0], quoteLimit))), string(args[1])
		number, isNumber := resp.Integer(args[1])
		var test func(*listedClient) bool
		switch {
		case option == "id" && (!isNumber || number < 1):
			err = replyError("ERR client-id should be greater than 0")
		case option == "id":
			test = func(l *listedClient) bool { return l.id == uint64(number) }
		case option == "maxage" && !isNumber:
			err = replyError("ERR maxage is not an integer or out of range")
		case option == "maxage" && number < 1:
			err = replyError("ERR maxage should be greater than 0")
		case option == "maxage":
			test = func(l *listedClient) bool { return int(l.Age/time.Second) >= number }
		case option == "type":
			test, err = clientType(args[1])
		case option == "addr":
			test = func(l *listedClient) bool { return l.Addr == value }
		case option == "laddr":
			test = func(l *listedClient) bool { return l.LocalAddr == value }
		case option == "name":
			test = func(l *listedClient) bool { return l.name == value }
		case option == "user" && value != router.DefaultUser && routes.Account(value) == nil:
			err = errorf("ERR No such user '%s'", clip(args[1], quoteLimit))
		case option == "user":
			test = func(l *listedClient) bool { return l.user == value }
		case option == "skipme" && (resp.Is(args[1], "yes") || resp.Is(args[1], "no")):
			skipMe = resp.Is(args[1], "yes")
			continue
		default:
			err = errSyntax
		}
		if err != nil {
			return nil, false, err
		}
		byOption[option] = test
	}
	for _, test := range byOption {
		tests = append(tests, test)
	}
	return tests, skipMe, nil
}

const errUnblocked replyError = "UNBLOCKED client unblocked via CLIENT UNBLOCK"

// blockage lets CLIENT UNBLOCK end another client's wait.
type blockage struct {
	// asked is set by the first CLIENT UNBLOCK, and withError before it.
	asked     atomic.Bool
	withError bool
	// over is closed when the wait has ended. unblocked then says that it ended with nothing.
	over      chan struct{}
	unblocked bool
}

// beginBlockage is for the worker, as it starts a task that may wait.
func (s *session) beginBlockage() { s.blockage.Store(&blockage{over: make(chan struct{})}) }

// endBlockage returns the reply to a command that may have waited. futile says that its
// reply is that of a timeout.
func (s *session) endBlockage(reply []byte, futile bool) []byte {
	b := s.blockage.Swap(nil)
	defer close(b.over)
	if b.unblocked = futile && b.asked.Load(); b.unblocked && b.withError {
		return failure(errUnblocked)
	}
	return reply
}

// appendClientUnblock carries out CLIENT UNBLOCK, on a task. It answers 1 only once the other
// client's command has ended with nothing, since a node may be serving it just now.
func (s *session) appendClientUnblock(dst []byte, args [][]byte) []byte {
	id, ok := resp.Integer(args[0])
	switch {
	case len(args) > 2:
		return appendFailure(dst, replyError("ERR unknown subcommand or wrong number of arguments for 'unblock'. Try CLIENT HELP."))
	case len(args) == 2 && !resp.Is(args[1], "timeout") && !resp.Is(args[1], "error"):
		return appendFailure(dst, replyError("ERR CLIENT UNBLOCK reason should be TIMEOUT or ERROR"))
	case !ok:
		return appendFailure(dst, errNotInteger)
	}
	var ended *blockage
	if other := s.state.clients.find(uint64(id)); other != nil {
		other.peer.Visit(func(c wire.Client) {
			if b := other.blockage.Load(); b != nil && c.Facts().Busy && !b.asked.Load() {
				ended, b.withError = b, len(args) == 2 && resp.Is(args[1], "error")
				b.asked.Store(true)
				c.Interrupt()
			}
		})
	}
	if ended == nil {
		return redcon.AppendInt(dst, 0)
	}
	if <-ended.over; !ended.unblocked {
		return redcon.AppendInt(dst, 0)
	}
	return redcon.AppendInt(dst, 1)
}
