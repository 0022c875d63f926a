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
}

// intent says that an open request may use the node.
type intent struct {
	Scope   Scope
	Members []string
}

// pending is a step that must run if its round has been committed on the node Home.
type pending struct {
	Round    int
	Home     string
	Scope    Scope
	Commands []Command
	Keep     bool
}

// mark says that a round is committed.
type mark struct {
	Round   int
	Writers []string
	// Open says that the request goes on from Note.
	Open  bool
	Scope Scope
	Note  []byte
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

// Raise returns the operation that replaces the fence seen on a node. Only a leader
// gives the members.
func Raise(node, seen, fence string, members []string) Op {
	op := Op{Kind: Change, Node: node, Fence: seen, Set: []Field{{FenceField, []byte(fence)}}}
	if members != nil {
		op.Set = append(op.Set, Field{membersField, encode(roll{FenceNumber(fence), members})})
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
