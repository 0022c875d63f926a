package devnode

import (
	"math"
	"strconv"
	"strings"

	"github.com/tidwall/match"
	"github.com/tidwall/redcon"

	"ringproxy/internal/store"
)

// matchEffort bounds the work of matching a pattern, per byte of a key.
const matchEffort = 1000

func del(s *redisSession, args []string) error {
	var n int64
	for _, name := range args[1:] {
		if s.node.store.Delete(s.key(name)) {
			n++
		}
	}
	return s.number(n)
}

// exists is also TOUCH.
func exists(s *redisSession, args []string) error {
	find := s.node.store.Peek
	if args[0] == "touch" {
		find = s.node.store.Get
	}
	var n int64
	for _, name := range args[1:] {
		if _, found := find(s.key(name)); found {
			n++
		}
	}
	return s.number(n)
}

func typeOf(s *redisSession, args []string) error {
	if _, found := s.peek(args[1]); found {
		return s.status("string")
	}
	return s.status("none")
}

func memory(s *redisSession, args []string) error {
	if len(args) < 3 || !strings.EqualFold(args[1], "usage") {
		return redisError("ERR unknown subcommand: the embedded node has only MEMORY USAGE")
	}
	item, found := s.peek(args[2])
	if !found {
		return s.value(item, false)
	}
	return s.number(store.Size(s.key(args[2]), item))
}

// timeUnits has the ways to state a deadline, as options and as commands.
var timeUnits = map[string]struct {
	milliseconds int64
	absolute     bool
}{
	"ex": {1000, false}, "px": {1, false}, "exat": {1000, true}, "pxat": {1, true},
	"expire": {1000, false}, "pexpire": {1, false}, "expireat": {1000, true}, "pexpireat": {1, true},
	"ttl": {1000, false}, "pttl": {1, false}, "expiretime": {1000, true}, "pexpiretime": {1, true},
}

func badExpiry(command string) error {
	return redisError("ERR invalid expire time in '" + command + "' command")
}

// deadline is never 0, which would mean none.
func (s *redisSession) deadline(command, unitName, amount string) (int64, error) {
	n, err := integer(amount)
	if err != nil {
		return 0, err
	}
	unit, base := timeUnits[unitName], s.node.store.Now()
	if unit.absolute {
		base = 0
	}
	if n > (math.MaxInt64-base)/unit.milliseconds || n < math.MinInt64/unit.milliseconds {
		return 0, badExpiry(command)
	}
	return max(base+n*unit.milliseconds, 1), nil
}

// futureDeadline reads an option such as EX 10.
func (s *redisSession) futureDeadline(command, option, amount string) (int64, error) {
	option = strings.ToLower(option)
	if option != "ex" && option != "px" && option != "exat" && option != "pxat" {
		return 0, errSyntax
	}
	if n, err := integer(amount); err == nil && n <= 0 {
		return 0, badExpiry(command)
	}
	return s.deadline(command, option, amount)
}

func expire(s *redisSession, args []string) error {
	deadline, err := s.deadline(args[0], args[0], args[2])
	if err != nil {
		return err
	}
	item, allowed := s.peek(args[1])
	for _, option := range args[3:] {
		switch strings.ToLower(option) {
		case "nx":
			allowed = allowed && item.Deadline == 0
		case "xx":
			allowed = allowed && item.Deadline != 0
		case "gt":
			allowed = allowed && item.Deadline != 0 && deadline > item.Deadline
		case "lt":
			allowed = allowed && (item.Deadline == 0 || deadline < item.Deadline)
		default:
			return redisError("ERR Unsupported option " + option)
		}
	}
	return s.truth(allowed && s.node.store.Expire(s.key(args[1]), deadline))
}

func persist(s *redisSession, args []string) error {
	item, _ := s.peek(args[1])
	return s.truth(item.Deadline != 0 && s.node.store.Expire(s.key(args[1]), 0))
}

func ttl(s *redisSession, args []string) error {
	now := s.node.store.Now()
	item, found := s.peek(args[1])
	if !found {
		return s.number(-2)
	} else if item.Deadline == 0 {
		return s.number(-1)
	}
	unit, left := timeUnits[args[0]], item.Deadline
	if !unit.absolute {
		left -= now
	}
	return s.number(left/unit.milliseconds + left%unit.milliseconds/500)
}

func scan(s *redisSession, args []string) error {
	cursor, err := strconv.ParseUint(args[1], 10, 64)
	if err != nil {
		return redisError("ERR invalid cursor")
	}
	pattern, count, kind := "*", int64(10), "string"
	for rest := args[2:]; len(rest) > 0; rest = rest[2:] {
		if len(rest) < 2 {
			return errSyntax
		}
		switch strings.ToLower(rest[0]) {
		case "match":
			pattern = rest[1]
		case "type":
			kind = strings.ToLower(rest[1])
		case "count":
			if count, err = integer(rest[1]); err != nil || count < 1 {
				return errSyntax
			}
		default:
			return errSyntax
		}
	}
	names, cursor, err := s.matching(pattern, cursor, int(count))
	if err != nil {
		return err
	}
	if kind != "string" {
		names = nil
	}
	s.out = redcon.AppendBulkUint(redcon.AppendArray(s.out, 2), cursor)
	return s.list(names)
}

func keys(s *redisSession, args []string) error {
	names, _, err := s.matching(args[1], 0, math.MaxInt)
	if err != nil {
		return err
	}
	return s.list(names)
}

func (s *redisSession) matching(pattern string, cursor uint64, count int) (names []string, next uint64, err error) {
	if strings.Count(pattern, "[") > strings.Count(pattern, `\[`) {
		return nil, 0, redisError("ERR the embedded node matches only * and ?, not [...]")
	}
	next = s.node.store.Scan(cursor, count, func(key store.Key, _ store.Item) {
		if key.Database != s.database || err != nil {
			return
		}
		if matched, stopped := match.MatchLimit(key.Name, pattern, matchEffort); stopped {
			err = redisError("ERR pattern is too complex")
		} else if matched {
			names = append(names, key.Name)
		}
	})
	return names, next, err
}
