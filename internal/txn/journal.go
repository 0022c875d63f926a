package txn

import (
	"bytes"
	"fmt"
	"strconv"
	"strings"

	"github.com/vmihailenco/msgpack/v5"
)

// A journal is a hash. Later releases read it, so add to these types only at the end of
// a format's life, and never rename a field.
const (
	// FenceField holds a number that rises with each leader's fence, a space, and a text
	// that no other fence has.
	FenceField = "fence"
	// membersField has the roll of the last fence that a leader set.
	membersField = "members"
)

// Any other field is named by an attempt's ID and one of these.
const (
	intentPart  = "/intent"
	requestPart = "/request"
	pendingPart = "/pending"
	markPart    = "/mark"
	keptPart    = "/kept"
)

var parts = []string{intentPart, requestPart, pendingPart, markPart, keptPart}

// roll lists the nodes that served keys when the fence of that number was set.
type roll struct {
	Number  uint64
	Members []string
	// Since is the number of the first fence that this journal has had from a leader.
	Since uint64
}

// Each of the entries below has in Under the number of the fence that it was written
// under. A journal that began later has lost whatever it had of that attempt.

// intent says that an open request may use the node.
type intent struct {
	Scope   Scope
	Members []string
	Under   uint64
}

// pending is a step that must run if its round has been committed on the node Home.
type pending struct {
	Round    int
	Home     string
	Scope    Scope
	Commands []Command
	Keep     bool
	Under    uint64
}

// mark says that a round is committed.
type mark struct {
	Round   int
	Writers []string
	// Open says that the request goes on from Note.
	Open  bool
	Scope Scope
	Note  []byte
	Under uint64
}

// Commit is a copy of an attempt's mark, for a server may evict its journal.
type Commit struct {
	Node string
	Mark []byte
}

func encode(v any) []byte { return encodeSized(v, 0) }

// encodeSized is for a value that holds so many bytes, which are then copied only once.
func encodeSized(v any, size int) []byte {
	const usual = 256
	data, encoder := bytes.NewBuffer(make([]byte, 0, size+usual)), msgpack.GetEncoder()
	defer msgpack.PutEncoder(encoder)
	encoder.Reset(data)
	_ = encoder.Encode(v) // our own plain types always encode
	return data.Bytes()
}

// entry is what one node has of one attempt.
type entry struct {
	intent        *intent
	pending       *pending
	mark          *mark
	request, kept []byte
}

// Journal is a node's journal, as it was read.
type Journal struct {
	Fence   string
	roll    roll
	entries map[string]*entry
}

// ReadJournal decodes the fields that Inspect returned.
func ReadJournal(fields []Field) (Journal, error) {
	j := Journal{entries: map[string]*entry{}}
	for _, f := range fields {
		if err := j.add(f); err != nil {
			return Journal{}, fmt.Errorf("the journal's field %.64q cannot be read: %w", f.Name, err)
		}
	}
	return j, nil
}

func (j *Journal) add(f Field) error {
	switch f.Name {
	case FenceField:
		j.Fence = string(f.Value)
		return nil
	case membersField:
		return msgpack.Unmarshal(f.Value, &j.roll)
	}
	id, _, _ := strings.Cut(f.Name, "/")
	if j.entries[id] == nil {
		j.entries[id] = new(entry)
	}
	switch e := j.entries[id]; f.Name[len(id):] {
	case intentPart:
		return msgpack.Unmarshal(f.Value, &e.intent)
	case pendingPart:
		return msgpack.Unmarshal(f.Value, &e.pending)
	case markPart:
		return msgpack.Unmarshal(f.Value, &e.mark)
	case requestPart:
		e.request = f.Value
	case keptPart:
		e.kept = f.Value
	}
	return nil
}

// Empty reports whether the journal has no entries.
func (j Journal) Empty() bool { return len(j.entries) == 0 }

// LostSince reports whether the journal has begun anew since the fence of that number.
func (j Journal) LostSince(number uint64) bool { return j.roll.Since == 0 || j.roll.Since > number }

// FenceNumber returns the number of a fence, or 0 for none.
func FenceNumber(fence string) uint64 {
	text, _, _ := strings.Cut(fence, " ")
	number, _ := strconv.ParseUint(text, 10, 64)
	return number
}

// Head returns the operation that reads a node's fence, and what goes with it.
func Head(node string) Op {
	return Op{Kind: Inspect, Node: node, Fields: []string{FenceField, membersField}}
}

// Raising is the replacement of a pool's fence.
type Raising struct {
	Fence string
	// Members is nil unless a leader does it. Newcomers is from the function of that name.
	Members   []string
	Newcomers map[string]bool
	// Commits, by the IDs of their attempts, are put back in journals that have been lost.
	Commits map[string]Commit
}

// On returns the operation for one node, whose Head has been read.
func (r Raising) On(node string, head Journal) Op {
	op := Op{Kind: Change, Node: node, Fence: head.Fence, Set: []Field{{FenceField, []byte(r.Fence)}}}
	if r.Members == nil {
		return op
	}
	next := roll{FenceNumber(r.Fence), r.Members, head.roll.Since}
	if next.Since == 0 || r.Newcomers[node] {
		next.Since = next.Number
	}
	op.Set = append(op.Set, Field{membersField, encode(next)})
	for id, c := range r.Commits {
		if c.Node == node && head.roll.Since == 0 && !r.Newcomers[node] {
			op.Set = append(op.Set, Field{id + markPart, c.Mark})
		}
	}
	return op
}

// Wipe returns the operation that deletes the entries among a journal's fields.
func Wipe(node, fence string, fields []Field) Op {
	op := Op{Kind: Change, Node: node, Fence: fence}
	for _, f := range fields {
		if f.Name != FenceField && f.Name != membersField {
			op.Fields = append(op.Fields, f.Name)
		}
	}
	return op
}
