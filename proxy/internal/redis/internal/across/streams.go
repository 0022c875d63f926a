package across

import (
	"slices"
	"strconv"
	"strings"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/resp"
)

// streamRead is the options of XREAD or XREADGROUP. No option links one stream to
// another, so each stream gets a command of its own.
type streamRead struct {
	// start has the words up to STREAMS, without BLOCK.
	start  [][]byte
	blocks bool
	// oddTimeout says that a node must judge the value of BLOCK.
	oddTimeout bool
	group      []byte
	// leastIdle is the value of CLAIM, or nil.
	leastIdle []byte
	ids       [][]byte
}

func (p *planner) streamRead() streamRead {
	r := streamRead{start: [][]byte{p.Args[0]}, ids: p.Args[p.places[0]+len(p.places):]}
	for words := p.Args[1:p.places[0]]; len(words) > 0; {
		n := 1
		switch option := words[0]; {
		case resp.Is(option, "block"):
			_, canonical := resp.Integer(words[1])
			r.blocks, r.oddTimeout = true, r.oddTimeout || !canonical || !isSmallNumber(string(words[1]))
			words = words[2:]
			continue
		case resp.Is(option, "group"):
			n, r.group = 3, words[1]
		case resp.Is(option, "claim"):
			n, r.leastIdle = 2, words[1]
		case resp.Is(option, "count"):
			n = 2
		}
		r.start, words = append(r.start, words[:n]...), words[n:]
	}
	return r
}

// addStreams adds the read of each stream, and returns how their replies are joined.
func (p *planner) addStreams(b *batch, r streamRead) Reply {
	reply := Reply{Merge: Streams, Dialect: p.Dialect}
	for i, key := range p.keys() {
		reply.From = append(reply.From, b.add(p.Owner(key), r.start, key, r.ids[i]))
	}
	return reply
}

// readStreams plans XREAD.
func (p *planner) readStreams() (Plan, error) {
	r := p.streamRead()
	if r.oddTimeout {
		// A valid id keeps the rehearsal from reporting an error out of its turn.
		if err := p.rehearse(p.Owner(p.key(0)), slices.Concat(p.Args[:p.places[0]], [][]byte{nil, []byte("0")})); err != nil {
			return Plan{}, err
		}
	}
	b := p.clientBatch()
	reply := p.addStreams(b, r)
	replies, err := p.Read(b.steps...)
	if err != nil {
		return Plan{}, err
	}
	for _, at := range reply.From {
		if err := firstError(at.in(replies)); err != nil {
			return Plan{}, err
		}
	}
	return fixed(reply.Of(replies)), nil
}

// readGroups plans XREADGROUP. A server checks every stream in order before it reads any.
// So a command that names a missing stream last changes nothing, never blocks, and fails
// on that one only if all else is right.
func (p *planner) readGroups() (Plan, error) {
	r, b, keys := p.streamRead(), p.batch(), p.keys()
	checks, backlogs := make([]Place, len(keys)), make([]backlog, len(keys))
	// A read of a consumer's history always has a reply.
	mayBeEmpty := r.blocks && !slices.ContainsFunc(r.ids, func(id []byte) bool { return string(id) != ">" })
	for i, key := range keys {
		checks[i] = b.add(p.Owner(key), p.Args[:p.places[0]], key, scratch(0), r.ids[i], ">")
		if mayBeEmpty {
			backlogs[i] = r.askBacklog(b, p.Owner(key), key)
		}
	}
	replies, err := p.Read(b.steps...)
	if err != nil {
		return Plan{}, err
	}
	for _, at := range checks {
		if !resp.HasCode(at.in(replies), "NOGROUP No such key '"+string(scratch(0))) {
			return Plan{}, answer(at.in(replies))
		}
	}
	if mayBeEmpty && !slices.ContainsFunc(backlogs, func(l backlog) bool { return r.delivers(l, replies) }) {
		return fixed(p.Dialect.AppendNullArray(nil)), nil
	}
	b = p.clientBatch()
	reply := p.addStreams(b, r)
	return Plan{b.steps, reply}, nil
}

// backlog is the replies that show whether a group has anything to deliver.
type backlog struct{ groups, newest, idle Place }

func (r streamRead) askBacklog(b *batch, node string, key []byte) backlog {
	l := backlog{groups: b.add(node, "XINFO", "GROUPS", key), newest: b.add(node, "XREVRANGE", key, "+", "-", "COUNT", 1)}
	if r.leastIdle != nil {
		l.idle = b.add(node, "XPENDING", key, r.group, "IDLE", r.leastIdle, "-", "+", 1)
	}
	return l
}

// delivers errs towards true, since the real command then decides.
func (r streamRead) delivers(l backlog, replies []txn.Replies) bool {
	if r.leastIdle != nil {
		if n, _ := resp.Open(l.idle.in(replies)); n != 0 {
			return true
		}
	}
	n, entries := resp.Open(l.newest.in(replies))
	if n <= 0 {
		return n < 0
	}
	_, entry := resp.Open(entries)
	newest, _ := resp.Cut(entry)
	for _, group := range resp.Elements(l.groups.in(replies)) {
		if fields := resp.Elements(group); field(fields, "name") == string(r.group) {
			return slices.Compare(streamID(string(resp.Text(newest))), streamID(field(fields, "last-delivered-id"))) > 0
		}
	}
	return true
}

func field(fields [][]byte, name string) string {
	for i := 0; i+1 < len(fields); i += 2 {
		if string(resp.Text(fields[i])) == name {
			return string(resp.Text(fields[i+1]))
		}
	}
	return ""
}

func streamID(text string) (parts []uint64) {
	for part := range strings.SplitSeq(text, "-") {
		n, _ := strconv.ParseUint(part, 10, 64)
		parts = append(parts, n)
	}
	return parts
}
