package txn

import (
	"slices"
	"testing"
	"time"
)

// willingStore does every operation, and willingLock grants everything.
type (
	willingStore struct{ Store }
	willingLock  struct{ Lock }
)

func (willingStore) Do(ops ...Op) []Outcome { return make([]Outcome, len(ops)) }
func (willingLock) ID() string              { return "x" }
func (willingLock) Release()                {}

// FuzzJournals gives two nodes any entries of one attempt. Whatever can be read must get
// a verdict that can be acted on, and one that goes on only with all that it needs.
func FuzzJournals(f *testing.F) {
	scope, both := Scope{Names: []uint64{1, 2}}, []string{"a", "b"}
	opened := encode(intent{scope, both, 1})
	waiting := encode(pending{Round: 1, Home: "a", Under: 1, Scope: scope, Commands: []Command{{Frame: []byte("x")}}})
	closed, open := encode(mark{Round: 1, Writers: both, Under: 1}), encode(mark{Round: 1, Writers: both, Open: true, Scope: scope, Under: 1})
	var none []byte
	f.Add(none, closed, none, none, waiting, encode(roll{1, both, 1}), uint8(0))
	f.Add(opened, open, opened, none, none, encode(roll{1, both, 1}), uint8(0))
	f.Add(none, none, opened, open, waiting, none, uint8(4))
	f.Add(opened, open, opened, closed, waiting, none, uint8(1))
	f.Add(none, encode(mark{Open: true}), none, none, none, none, uint8(0))
	f.Add(encode(intent{}), encode(mark{Open: true, Writers: both[:1]}), none, none, none, none, uint8(2))
	f.Fuzz(func(t *testing.T, intentA, markA, intentB, markB, pendingB, members []byte, trouble uint8) {
		journals := map[string]Journal{}
		for node, fields := range map[string][]Field{
			"a": {{"x" + intentPart, intentA}, {"x" + markPart, markA}, {membersField, members}},
			"b": {{"x" + intentPart, intentB}, {"x" + markPart, markB}, {"x" + pendingPart, pendingB}, {membersField, encode(roll{2, both, 1 + uint64(trouble&2)})}},
		} {
			j, err := ReadJournal(slices.DeleteFunc(fields, func(f Field) bool { return len(f.Value) == 0 }))
			if err == nil && (node != "a" || trouble&1 == 0) {
				journals[node] = j
			}
		}
		commits := map[string]Commit{}
		if trouble&4 != 0 {
			commits["x"] = Commit{"a", markB}
		}
		for _, c := range Judge(both, journals, commits) {
			switch {
			case c.Verdict == Wait && c.Missing == nil:
				t.Fatalf("%+v waits for no node", c)
			case c.Verdict == Wait:
				continue
			case c.Verdict != Apply && c.Missing != nil, c.Verdict == Resume && c.Broken != nil:
				t.Fatalf("%+v goes on without a node", c)
			}
			if err := c.Advance(willingStore{}, willingLock{}, "2 x", time.Second, func(*Txn, Record) {}); err != nil {
				t.Fatal(err)
			}
		}
	})
}
