package devnode

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/redcon"

	"ringproxy/internal/store"
)

func get(s *redisSession, args []string) error {
	item, found := s.node.store.Get(s.key(args[1]))
	if args[0] == "getdel" {
		s.node.store.Delete(s.key(args[1]))
	}
	return s.value(item, found)
}

func getEx(s *redisSession, args []string) error {
	var deadline int64
	switch {
	case len(args) == 2:
		return get(s, args)
	case len(args) == 4:
		var err error
		if deadline, err = s.futureDeadline(args[0], args[2], args[3]); err != nil {
			return err
		}
	case len(args) != 3 || !strings.EqualFold(args[2], "persist"):
		return errSyntax
	}
	defer s.node.store.Expire(s.key(args[1]), deadline)
	return get(s, args)
}

func mget(s *redisSession, args []string) error {
	s.out = redcon.AppendArray(s.out, len(args)-1)
	for _, name := range args[1:] {
		s.report(s.value(s.node.store.Get(s.key(name))))
	}
	return nil
}

func strlen(s *redisSession, args []string) error {
	item, _ := s.peek(args[1])
	return s.number(int64(len(item.Value)))
}

func getRange(s *redisSession, args []string) error {
	first, firstErr := integer(args[2])
	last, lastErr := integer(args[3])
	if firstErr != nil || lastErr != nil {
		return errInteger
	}
	item, _ := s.node.store.Get(s.key(args[1]))
	size := int64(len(item.Value))
	if first < 0 {
		first = max(first+size, 0)
	}
	if last < 0 {
		last = max(last+size, 0)
	}
	if last = min(last, size-1); first > last {
		return s.text("")
	}
	return s.value(store.Item{Value: item.Value[first : last+1]}, true)
}

func set(s *redisSession, args []string) (err error) {
	old, found := s.peek(args[1])
	item := store.Item{Value: []byte(args[2])}
	var condition string
	var timed, wantsOld bool
	for rest := args[3:]; len(rest) > 0; rest = rest[1:] {
		switch option := strings.ToLower(rest[0]); {
		case option == "get":
			wantsOld = true
		case (option == "nx" || option == "xx") && (condition == "" || condition == option):
			condition = option
		case option == "keepttl" && !timed:
			item.Deadline, timed = old.Deadline, true
		case len(rest) > 1 && !timed:
			if item.Deadline, err = s.futureDeadline(args[0], option, rest[1]); err != nil {
				return err
			}
			rest, timed = rest[1:], true
		default:
			return errSyntax
		}
	}
	if condition == "nx" && found || condition == "xx" && !found {
		return s.value(old, found && wantsOld)
	}
	if err := s.put(args[1], item); err != nil {
		return err
	}
	if wantsOld {
		return s.value(old, found)
	}
	return s.status("OK")
}

func setEx(s *redisSession, args []string) error {
	unit := "ex"
	if args[0] == "psetex" {
		unit = "px"
	}
	return set(s, []string{args[0], args[1], args[3], unit, args[2]})
}

func getSet(s *redisSession, args []string) error { return set(s, append(args, "get")) }

// mset is also MSETNX and SETNX.
func mset(s *redisSession, args []string) error {
	if len(args)%2 == 0 {
		return wrongArity(args[0])
	}
	for pair := range slices.Chunk(args[1:], 2) {
		if _, found := s.peek(pair[0]); found && args[0] != "mset" {
			return s.number(0)
		}
		if store.Size(s.key(pair[0]), store.Item{})+int64(len(pair[1])) > s.node.memory {
			return errMemory
		}
	}
	for pair := range slices.Chunk(args[1:], 2) {
		_ = s.put(pair[0], store.Item{Value: []byte(pair[1])}) // it fits
	}
	if args[0] != "mset" {
		return s.number(1)
	}
	return s.status("OK")
}

func appendTo(s *redisSession, args []string) error {
	item, _ := s.peek(args[1])
	item.Value = append(item.Value, args[2]...)
	if err := s.put(args[1], item); err != nil {
		return err
	}
	return s.number(int64(len(item.Value)))
}

// incr is also DECR, INCRBY and DECRBY.
func incr(s *redisSession, args []string) (err error) {
	var n, by int64 = 0, 1
	if len(args) == 3 {
		if by, err = integer(args[2]); err != nil {
			return err
		}
	}
	if strings.HasPrefix(args[0], "decr") {
		if by == math.MinInt64 {
			return redisError("ERR decrement would overflow")
		}
		by = -by
	}
	item, found := s.peek(args[1])
	if found {
		if n, err = integer(string(item.Value)); err != nil {
			return err
		}
	}
	if (n+by < n) != (by < 0) {
		return redisError("ERR increment or decrement would overflow")
	}
	item.Value = strconv.AppendInt(nil, n+by, 10)
	if err := s.put(args[1], item); err != nil {
		return err
	}
	return s.number(n + by)
}

func incrFloat(s *redisSession, args []string) error {
	terms := []string{args[2]}
	item, found := s.peek(args[1])
	if found {
		terms = append(terms, string(item.Value))
	}
	var sum float64
	for _, term := range terms {
		f, err := strconv.ParseFloat(term, 64)
		if err != nil {
			return redisError("ERR value is not a valid float")
		}
		sum += f
	}
	if math.IsNaN(sum) || math.IsInf(sum, 0) {
		return redisError("ERR increment would produce NaN or Infinity")
	}
	item.Value = strconv.AppendFloat(nil, sum, 'f', -1, 64)
	if err := s.put(args[1], item); err != nil {
		return err
	}
	return s.value(item, true)
}
