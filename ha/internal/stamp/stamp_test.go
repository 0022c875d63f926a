package stamp

import (
	"fmt"
	"reflect"
	"strings"
	"testing"
)

var node = Place{Cluster: "c", Pool: "p", Node: "a", Servers: []string{"one:6379", "two:6379"}}

// at returns a generation's stamp at a point in its time.
func at(generation *Stamp, seq int64) *Stamp {
	s := *generation
	s.Seq = seq
	return &s
}

func TestCovers(t *testing.T) {
	first := Begin(node, Process{RunID: "r1", History: "h1"}, Data{}, nil)
	stranger := Begin(node, Process{RunID: "r9", History: "h9"}, Data{}, nil)
	branch := Point{"h1", 500}
	// successor is the primary of a generation that began at first's stamp 20.
	successor := func(began Data, succeeded *Stamp) Data {
		began.Stamp = at(first, 20)
		return Data{Stamp: Begin(node, Process{RunID: "r2", History: "h2"}, began, succeeded), At: Point{History: "h2"}, Primary: true, Writer: true}
	}
	promoted, fromRDB, fromAOF := successor(Data{From: branch}, first), successor(Data{From: branch}, nil), successor(Data{Whole: true}, nil)
	// loaded is a server that has restarted with a file that has no replication ids.
	loaded := func(s *Stamp) Data { return Data{Stamp: s, At: Point{History: "new"}, Primary: true} }
	byHand := Data{Stamp: at(first, 10), At: Point{"new", 600}, From: Point{"h1", 300}, Primary: true, Wrote: true, WroteEarlier: true}
	byHandTwice := Data{Stamp: at(first, 10), At: Point{"newer", 600}, From: Point{"new", 600}, Primary: true, WroteEarlier: true}

	for _, tt := range []struct {
		name        string
		data, other Data
		want        bool
	}{
		{"no evidence is not covered", promoted, Data{}, false},
		{"no evidence covers nothing", Data{}, loaded(at(first, 10)), false},
		{"keys with no stamp are unknown", promoted, loaded(nil), false},
		{"another node's keys are unknown", promoted, loaded(at(stranger, 10)), false},
		{"a replica that was in sync covers the old primary's tail", promoted, loaded(at(first, 30)), true},
		{"the old primary does not cover its successor", loaded(at(first, 30)), promoted, false},
		{"a snapshot covers an earlier stamp", fromRDB, loaded(at(first, 10)), true},
		{"a snapshot may lack writes after its own stamp", fromRDB, loaded(at(first, 20)), false},
		{"a snapshot covers a replica up to its offset", fromRDB, Data{Stamp: at(first, 20), At: branch}, true},
		{"a snapshot does not cover a replica past its offset", fromRDB, Data{Stamp: at(first, 20), At: Point{"h1", 501}}, false},
		{"an AOF covers the writes after its own stamp", fromAOF, loaded(at(first, 20)), true},
		{"an AOF does not cover a later stamp", fromAOF, loaded(at(first, 21)), false},
		{"a replica that was promoted and written to is a fork", promoted, byHand, false},
		{"it stays one through another change of role", promoted, byHandTwice, false},
	} {
		if got := tt.data.Covers(tt.other); got != tt.want {
			t.Errorf("%s: Covers is %v", tt.name, got)
		}
	}
}

func TestStampStaysSmallThroughManyGenerations(t *testing.T) {
	s := Begin(node, Process{RunID: "r", History: "h"}, Data{}, nil)
	first := s.ID
	for i := range 100 {
		last := s
		s = Begin(node, Process{RunID: fmt.Sprint("r", i), History: fmt.Sprint("h", i)}, Data{Stamp: last}, last)
		if !s.Includes(last.ID) || s.Generation != last.Generation+1 {
			t.Fatalf("generation %d does not follow from %d", s.Generation, last.Generation)
		}
	}
	if len(s.Past) != mostOrigins || s.Includes(first) {
		t.Errorf("the stamp names %d generations, want the last %d", len(s.Past), mostOrigins)
	}
}

func TestParseRefusesWhatIsNotAStamp(t *testing.T) {
	good := Begin(node, Process{RunID: "r", History: "h"}, Data{}, nil).Format()
	for _, value := range []string{"", "v1 ", "v1 {}", "v1 null", good[:len(good)-1], "v2" + good[2:], good + strings.Repeat(" ", longest)} {
		if s, err := Parse(value); err == nil {
			t.Errorf("%.40q was read as %+v", value, s)
		}
	}
}

func FuzzParse(f *testing.F) {
	first := Begin(node, Process{RunID: "r1", History: "h1"}, Data{}, nil)
	f.Add(first.Format())
	f.Add(Begin(node, Process{RunID: "r2", History: "h2", Previous: "h1"}, Data{Stamp: at(first, 7)}, first).Format())
	f.Fuzz(func(t *testing.T, value string) {
		s, err := Parse(value)
		if err != nil || len(s.Format()) > longest {
			return
		}
		if len(s.Past) == 0 {
			s.Past = nil
		}
		if again, err := Parse(s.Format()); err != nil || !reflect.DeepEqual(again, s) {
			t.Errorf("%+v was written, and read back as %+v, %v", s, again, err)
		}
	})
}
