package across

import (
	"bytes"
	"slices"
	"strconv"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/router"
)

// weightPrefix starts the scratch keys of SORT's weights. With two more colons, no element
// can make one look like a marker.
const weightPrefix = router.ReservedPrefix + "copy:weight:"

// sorting is the options of SORT.
type sorting struct {
	// order has ASC, DESC, ALPHA and LIMIT, which the server reads.
	order [][]byte
	// count is the second value of LIMIT. It is negative if nothing bounds the result.
	count int
	// unordered says that some BY has no *, which outweighs any that has.
	unordered bool
	by        *pattern
	gets      []pattern
	// target has the key after the last STORE, if there is one.
	target [][]byte
	// malformed says that order ends where the server must find a syntax error.
	malformed bool
}

func readSorting(options [][]byte, mayStore bool) sorting {
	s := sorting{count: -1}
	for len(options) > 0 {
		n := 2
		switch option := options[0]; {
		case resp.Is(option, "asc"), resp.Is(option, "desc"), resp.Is(option, "alpha"):
			n, s.order = 1, append(s.order, option)
		case resp.Is(option, "limit") && len(options) > 2:
			n, s.order = 3, append(s.order, options[:3]...)
			s.count, _ = strconv.Atoi(string(options[2]))
		case resp.Is(option, "by") && len(options) > 1:
			s.by = new(readPattern(options[1]))
			s.unordered = s.unordered || !s.by.wild
		case resp.Is(option, "get") && len(options) > 1:
			s.gets = append(s.gets, readPattern(options[1]))
		case resp.Is(option, "store") && len(options) > 1 && mayStore:
			s.target = options[1:2]
		default:
			s.malformed = true
			return s
		}
		options = options[n:]
	}
	return s
}

// pattern is the value of BY or GET.
type pattern struct {
	// itself is the pattern #. wild says that it has a *, without which it finds nothing.
	itself, wild   bool
	prefix, suffix []byte
	// field is that of a hash, or nil for a string.
	field []byte
}

// readPattern looks for * and -> only before the first zero byte, as Redis does.
func readPattern(text []byte) pattern {
	visible, _, _ := bytes.Cut(text, []byte{0})
	star := bytes.IndexByte(visible, '*')
	if star < 0 {
		return pattern{itself: string(visible) == "#"}
	}
	p := pattern{wild: true, prefix: text[:star], suffix: text[star+1:]}
	if before, after, found := bytes.Cut(visible[star+1:], []byte("->")); found && len(after) > 0 {
		p.suffix, p.field = before, p.suffix[len(before)+2:]
	}
	return p
}

// sort plans SORT and SORT_RO. With patterns, the source's node puts the elements in order
// by copies of their weights, and only those that it returns are looked up for GET.
func (p *planner) sort() (Plan, error) {
	s := readSorting(p.Args[2:], p.Spec.Name == "sort")
	if s.malformed {
		return Plan{}, p.rehearse(p.Owner(p.key(0)), slices.Concat(p.Args[:2], s.order, [][]byte{[]byte("?")}))
	} else if p.Spec.Prefixes(p.Args) == nil {
		return p.borrow()
	}
	elements, err := p.order(s)
	if err != nil {
		return Plan{}, err
	}
	if s.gets == nil {
		s.gets = []pattern{{itself: true}}
	}
	values, err := p.lookUp(elements, s.gets...)
	if err != nil {
		return Plan{}, err
	} else if s.target != nil {
		return p.deliver(&parcel{kind: "list", words: values}, s.target[0], unsorted), nil
	}
	reply := redcon.AppendArray(nil, len(values))
	for _, value := range values {
		if value == nil {
			reply = p.Dialect.AppendNull(reply)
		} else {
			reply = resp.AppendBulk(reply, value)
		}
	}
	return fixed(reply), nil
}

// order returns the elements that the command selects, in its order.
func (p *planner) order(s sorting) ([][]byte, error) {
	parcels, _, err := p.survey(p.batch(), p.key(0))
	if err != nil {
		return nil, err
	}
	source, b, args := parcels[0], p.batch(), []any{p.Args[:2], s.order}
	sortable, weighed := slices.Contains(recipes["sort"].reads, source.kind), s.by != nil && !s.unordered
	if sortable && (weighed || s.count < 0 || s.count > p.MostBorrowed/elementSize) {
		if err := p.admit(source.size); err != nil {
			return nil, err
		}
	}
	var copies [][]byte
	switch {
	case s.unordered && source.kind == "set" && p.Scripted:
		args = append(args, "ALPHA") // as Redis does, so that a script's result is repeatable
	case s.unordered:
		args = append(args, "BY", "nosort")
	case weighed && sortable:
		if copies, err = p.copyWeights(b, source, *s.by); err != nil {
			return nil, err
		}
		args = append(args, "BY", weightPrefix+"*")
	}
	// STORE changes the order: it compares by bytes and not by the locale, and always sorts a set.
	if s.target != nil {
		args, copies = append(args, "STORE", scratch(0)), append(copies, scratch(0))
	}
	sorted := b.add(source.node, args...)
	listed := sorted
	if s.target != nil {
		listed = b.add(source.node, "LRANGE", scratch(0), 0, -1)
	}
	b.discard(source.node, copies...)
	replies, err := p.Try(b.steps...)
	if err != nil {
		return nil, err
	}
	return texts(listed.in(replies)), firstError(sorted.in(replies))
}

// copyWeights adds a scratch key for each element that has a weight, and returns their names.
func (p *planner) copyWeights(b *batch, source *parcel, by pattern) (names [][]byte, err error) {
	if err := p.fetch([]*parcel{source}); err != nil {
		return nil, err
	}
	var elements, pairs [][]byte
	for i, word := range source.words {
		if source.kind != "zset" || i%2 == 1 {
			elements = append(elements, word)
		}
	}
	slices.SortFunc(elements, bytes.Compare)
	elements = slices.CompactFunc(elements, bytes.Equal)
	weights, err := p.lookUp(elements, by)
	for i, weight := range weights {
		if weight != nil {
			name := append([]byte(weightPrefix), elements[i]...)
			names, pairs = append(names, name), append(pairs, name, weight)
		}
	}
	for some := range slices.Chunk(pairs, mostWords) {
		b.add(source.node, "MSET", some)
	}
	return names, err
}

// lookup is a string, or a field of a hash, that a pattern names.
type lookup struct {
	key, field []byte
	// value is its place in what lookUp returns.
	value int
}

// lookUp returns the value of each pattern for each element, or nil where there is none.
func (p *planner) lookUp(elements [][]byte, patterns ...pattern) ([][]byte, error) {
	var values, keys [][]byte
	var lookups []lookup
	size := 0
	for _, element := range elements {
		for _, pat := range patterns {
			// The charge for each element also bounds the commands and the locks.
			if size += elementSize + len(pat.prefix) + len(element) + len(pat.suffix) + len(pat.field); size > p.MostBorrowed {
				return nil, p.admit(size)
			}
			var value []byte
			if key := slices.Concat(pat.prefix, element, pat.suffix); pat.itself {
				value = element
			} else if pat.wild && !router.Reserved(key) {
				keys, lookups = append(keys, key), append(lookups, lookup{key, pat.field, len(values)})
			}
			values = append(values, value)
		}
	}
	if err := p.Lock(keys...); err != nil {
		return nil, err
	}
	err := p.readEach(lookups, "STRLEN", "HSTRLEN", func(_ lookup, reply []byte) {
		n, _ := resp.Number(reply)
		size += n
	})
	if err != nil {
		return nil, err
	} else if err := p.admit(size); err != nil {
		return nil, err
	}
	return values, p.readEach(lookups, "GET", "HGET", func(l lookup, reply []byte) { values[l.value] = resp.Text(reply) })
}

// readEach sends one of two commands for each lookup, and skips keys of another kind.
func (p *planner) readEach(lookups []lookup, ofString, ofField string, take func(lookup, []byte)) error {
	b, places := p.batch(), make([]Place, len(lookups))
	for i, l := range lookups {
		if l.field == nil {
			places[i] = b.add(p.Owner(l.key), ofString, l.key)
		} else {
			places[i] = b.add(p.Owner(l.key), ofField, l.key, l.field)
		}
	}
	replies, err := p.Read(b.steps...)
	if err != nil {
		return err
	}
	for i, l := range lookups {
		if reply := places[i].in(replies); !resp.IsError(reply) {
			take(l, reply)
		} else if !resp.HasCode(reply, "WRONGTYPE") {
			return answer(reply)
		}
	}
	return nil
}
