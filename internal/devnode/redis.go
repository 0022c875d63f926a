package devnode

import (
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/tidwall/redcon"

	"ringproxy/internal/store"
)

const (
	maxInline    = 64 << 10
	maxArguments = 1 << 20
	// maxRequest bounds one command, one transaction and one reply.
	maxRequest = 512 << 20
	databases  = 16
)

// redisError is an error reply, with its code.
type redisError string

func (e redisError) Error() string { return string(e) }

const (
	errSyntax  redisError = "ERR syntax error"
	errInteger redisError = "ERR value is not an integer or out of range"
	errMemory  redisError = "OOM command not allowed when used memory > 'maxmemory'."
)

func wrongArity(name string) error {
	return redisError("ERR wrong number of arguments for '" + strings.ToLower(name) + "' command")
}

// redisCommand is a row of the command table. As in Redis, arity counts the
// name, and a negative one is a minimum. run has the name, in lower case, in
// args[0], and appends its reply unless it fails.
type redisCommand struct {
	arity int
	run   func(s *redisSession, args []string) error
}

var redisCommands = map[string]redisCommand{
	"get": {2, get}, "getdel": {2, get}, "getex": {-2, getEx}, "mget": {-2, mget}, "strlen": {2, strlen},
	"set": {-3, set}, "setnx": {3, mset}, "setex": {4, setEx}, "psetex": {4, setEx}, "getset": {3, getSet},
	"mset": {-3, mset}, "msetnx": {-3, mset}, "append": {3, appendTo}, "getrange": {4, getRange},
	"incr": {2, incr}, "decr": {2, incr}, "incrby": {3, incr}, "decrby": {3, incr}, "incrbyfloat": {3, incrFloat},

	"del": {-2, del}, "unlink": {-2, del}, "exists": {-2, exists}, "touch": {-2, exists}, "type": {2, typeOf},
	"expire": {-3, expire}, "pexpire": {-3, expire}, "expireat": {-3, expire}, "pexpireat": {-3, expire},
	"ttl": {2, ttl}, "pttl": {2, ttl}, "expiretime": {2, ttl}, "pexpiretime": {2, ttl}, "persist": {2, persist},
	"scan": {-2, scan}, "keys": {2, keys}, "dump": {2, dump}, "restore": {-4, restore}, "memory": {-2, memory},

	"ping": {-1, ping}, "echo": {2, ping}, "quit": {-1, quit}, "select": {2, selectDatabase}, "hello": {-1, hello},
	"client": {-2, clientCommand}, "info": {-1, info}, "dbsize": {1, dbSize}, "flushdb": {-1, flush}, "flushall": {-1, flush},
	"config": {-2, config}, "latency": {-2, latency},
	"multi": {1, multi}, "exec": {1, exec}, "discard": {1, discard}, "watch": {-2, watch}, "unwatch": {1, unwatch},
}

type redisSession struct {
	*client
	database int
	resp3    bool
	quitting bool
	transaction
}

func (s *redisSession) next() error {
	args, err := s.read()
	if refusal, ok := errors.AsType[redisError](err); ok {
		s.out = redcon.AppendError(s.out, "ERR Protocol error: "+refusal.Error())
	}
	if err != nil || len(args) == 0 {
		return err
	}
	if err := s.exclusively(func() { s.report(s.dispatch(args)) }); err != nil || s.quitting {
		return io.EOF
	}
	return nil
}

func (s *redisSession) end() { s.forgetWatches() }

// read parses one request. redcon's parsers are not used, since they trust
// the lengths that a client states.
func (s *redisSession) read() ([]string, error) {
	line, err := s.line(maxInline)
	if errors.Is(err, errLongLine) {
		return nil, redisError("too big inline request")
	} else if err != nil {
		return nil, err
	}
	if !strings.HasPrefix(line, "*") {
		if strings.HasPrefix(line, "POST ") || strings.HasPrefix(strings.ToLower(line), "host:") {
			return nil, io.EOF // a web page is trying to reach the node
		}
		if strings.ContainsAny(line, `"'`) {
			return nil, redisError("the embedded node takes no quotes in inline requests")
		}
		return strings.Fields(line), nil
	}
	count, err := integer(line[1:])
	if err != nil || count > maxArguments {
		return nil, redisError("invalid multibulk length")
	}
	var args []string
	for room := int64(maxRequest); int64(len(args)) < count; {
		if line, err = s.line(maxInline); err != nil {
			return nil, err
		}
		digits, bulk := strings.CutPrefix(line, "$")
		size, err := integer(digits)
		if !bulk || err != nil || size < 0 || size > room {
			return nil, redisError("invalid bulk length")
		}
		data, _, err := s.block(int(size))
		if err != nil {
			return nil, err
		}
		args, room = append(args, string(data)), room-size
	}
	return args, nil
}

func (s *redisSession) dispatch(args []string) error {
	args[0] = strings.ToLower(args[0])
	command, known := redisCommands[args[0]]
	switch {
	case !known:
		s.aborted = s.open
		return redisError(fmt.Sprintf("ERR unknown command '%.128s': the embedded node has only strings, counters and TTLs", args[0]))
	case command.arity > 0 && len(args) != command.arity, len(args) < -command.arity:
		s.aborted = s.open
		return wrongArity(args[0])
	case s.open && !runsAtOnce[args[0]]:
		return s.enqueue(command, args)
	}
	return command.run(s, args)
}

func (s *redisSession) report(err error) {
	if err != nil {
		s.out = redcon.AppendError(s.out, err.Error())
	}
}

func (s *redisSession) key(name string) store.Key { return store.Key{Database: s.database, Name: name} }

func (s *redisSession) peek(name string) (store.Item, bool) { return s.node.store.Peek(s.key(name)) }

func (s *redisSession) put(name string, item store.Item) error {
	if s.node.store.Set(s.key(name), item) != nil {
		return errMemory
	}
	return nil
}

// The replies return nil, so that a command can end with one.

func (s *redisSession) status(text string) error {
	s.out = redcon.AppendString(s.out, text)
	return nil
}

func (s *redisSession) number(n int64) error {
	s.out = redcon.AppendInt(s.out, n)
	return nil
}

func (s *redisSession) truth(yes bool) error {
	if yes {
		return s.number(1)
	}
	return s.number(0)
}

func (s *redisSession) text(text string) error {
	s.out = redcon.AppendBulkString(s.out, text)
	return nil
}

// value replies with an item's value, or with null if it was not found.
func (s *redisSession) value(item store.Item, found bool) error {
	switch {
	case !found && s.resp3:
		s.out = append(s.out, "_\r\n"...)
	case !found:
		s.out = redcon.AppendNull(s.out)
	case len(s.out) > maxRequest:
		s.report(redisError("ERR reply is too large"))
	default:
		s.out = redcon.AppendBulk(s.out, item.Value)
	}
	return nil
}

func (s *redisSession) list(texts []string) error {
	s.out = redcon.AppendArray(s.out, len(texts))
	for _, text := range texts {
		s.out = redcon.AppendBulkString(s.out, text)
	}
	return nil
}

// integer parses a number as strictly as Redis does: no plus sign or padding.
func integer(text string) (int64, error) {
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || strconv.FormatInt(n, 10) != text {
		return 0, errInteger
	}
	return n, nil
}
