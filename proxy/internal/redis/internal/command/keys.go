package command

import (
	"bytes"

	"ringproxy/proxy/internal/redis/internal/resp"
)

// layout says which arguments are keys.
type layout struct {
	// first and last bound a run of keys, if first is not 0. A negative last
	// counts from the end.
	first, last int
	// count, if not 0, is the argument that says how many keys follow it.
	count int
	step  int
	// irregular commands name keys among their options.
	irregular bool
}

var firstArgument = layout{first: 1, last: 1, step: 1}

// Stride returns how many arguments each key of a Split command takes up.
func (s *Spec) Stride() int { return s.keys.step }

// Positions describes where the keys are, for code that cannot call AppendKeys. Every
// step'th argument from first to last is one, unless first is 0, and a negative last counts
// from the end. If count is not 0, that argument says how many more follow it. regular is
// false for a command that names keys among its options.
func (s *Spec) Positions() (first, last, step, count int, regular bool) {
	return s.keys.first, s.keys.last, s.keys.step, s.keys.count, !s.keys.irregular
}

// AppendKeys appends the keys of a request whose arity is right. If the request
// is malformed it may find none; a node then rejects it without touching any.
func (s *Spec) AppendKeys(keys, args [][]byte) [][]byte {
	l := &s.keys
	if s.Learnt != nil {
		return s.appendLearntKeys(keys, args)
	} else if l.irregular {
		return s.appendIrregular(keys, args)
	}
	if l.first != 0 {
		last := l.last
		if last < 0 {
			last += len(args)
		}
		for i := l.first; i <= last; i += l.step {
			keys = append(keys, args[i])
		}
	}
	if l.count != 0 {
		if n, ok := resp.Integer(args[l.count]); ok && n <= (len(args)-l.count-1)/l.step {
			for i := range n {
				keys = append(keys, args[l.count+1+i*l.step])
			}
		}
	}
	return keys
}

func (s *Spec) appendIrregular(keys, args [][]byte) [][]byte {
	switch s.Name {
	case "xread", "xreadgroup":
		options, _ := StreamOptions(args)
		return append(keys, args[options.Keys:options.IDs]...)
	case "sort", "sort_ro":
		keys = append(keys, args[1])
		eachSortOption(args, func(option, value []byte) {
			if resp.Is(option, "store") {
				keys = append(keys, value)
			}
		})
		return keys
	}
	keys = append(keys, args[1]) // GEORADIUS or GEORADIUSBYMEMBER
	for i := -s.Arity; i+1 < len(args); i++ {
		if resp.Is(args[i], "store") || resp.Is(args[i], "storedist") {
			i++
			keys = append(keys, args[i])
		}
	}
	return keys
}

func eachSortOption(args [][]byte, visit func(option, value []byte)) {
	for i := 2; i+1 < len(args); i++ {
		if option := args[i]; resp.Is(option, "by") || resp.Is(option, "get") || resp.Is(option, "store") {
			i++
			visit(option, args[i])
		}
	}
}

// Prefixes returns the fixed start of each pattern by which a request reads
// keys that it does not name, as SORT does with BY and GET.
func (s *Spec) Prefixes(args [][]byte) (prefixes [][]byte) {
	if s.Name != "sort" && s.Name != "sort_ro" {
		return nil
	}
	eachSortOption(args, func(option, value []byte) {
		if prefix, _, wild := bytes.Cut(value, []byte("*")); wild && !resp.Is(option, "store") {
			prefixes = append(prefixes, prefix)
		}
	})
	return prefixes
}

// Destination returns the database that MOVE or COPY names to write into.
func (s *Spec) Destination(args [][]byte) (database int, ok bool) {
	switch s.Name {
	case "move":
		database, ok = resp.Integer(args[2])
	case "copy":
		for i := 3; i+1 < len(args); i++ {
			if resp.Is(args[i], "db") {
				database, ok = resp.Integer(args[i+1])
			}
		}
	}
	return database, ok && database >= 0
}

// Streams gives positions in the arguments of XREAD or XREADGROUP.
type Streams struct {
	// Block is where the timeout is, or 0.
	Block int
	// Keys and IDs are where those start. They are equal if the two lists do
	// not pair up.
	Keys, IDs int
}

// StreamOptions reads the options of XREAD or XREADGROUP as Redis does. It
// fails on one that it does not know, which could hide a BLOCK from it.
func StreamOptions(args [][]byte) (s Streams, ok bool) {
	for i := 1; i+1 < len(args); i++ {
		switch option := args[i]; {
		case resp.Is(option, "streams"):
			s.Keys, s.IDs = i+1, i+1
			if rest := len(args) - s.Keys; rest%2 == 0 {
				s.IDs += rest / 2
			}
			return s, true
		case resp.Is(option, "block"):
			i++
			s.Block = i
		case resp.Is(option, "count"), resp.Is(option, "claim"):
			i++
		case resp.Is(option, "group"):
			i += 2
		case !resp.Is(option, "noack"):
			return Streams{}, false
		}
	}
	return Streams{}, false
}
