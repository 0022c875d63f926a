package store

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"
)

func newStore(t *testing.T, name string, limit int64) *Store {
	t.Helper()
	policy, err := NewPolicy(name)
	if err != nil {
		t.Fatal(err)
	}
	return New(limit, policy, time.Now)
}

func TestWhatEachPolicyEvicts(t *testing.T) {
	// A store has room for four. A capital is a write, and a small letter a read.
	tests := []struct{ policy, uses, evicted string }{
		{"lru", "ABCDbaE", "c"},
		{"fifo", "ABCDbaAE", "a"},
		{"second-chance", "ABCDbaEFG", "cde"},
		{"second-chance", "ABCDdcbaE", "a"},
		{"clock", "ABCDbaEFG", "cde"},
		{"clock", "ABCDdcbaE", "a"},
		{"nru", "ABCDaE", "b"},
		{"nru", "ABCDaAbcEF", "db"}, // a was used before b, but written
		{"nfu", "ABCDaaaaaaaabcdbcE", "d"},
	}
	for _, tt := range tests {
		s, evicted := newStore(t, tt.policy, 4*Size(Key{Name: "a"}, Item{})), ""
		s.Changed = func(key Key) {
			if !strings.Contains(evicted, key.Name) && s.stats.Bytes > s.stats.Limit && s.entries[key].Version != 0 {
				evicted += key.Name
			}
		}
		for _, use := range strings.Split(tt.uses, "") {
			if key := (Key{Name: strings.ToLower(use)}); key.Name == use {
				s.Get(key)
			} else {
				_ = s.Set(key, Item{})
			}
		}
		if evicted != tt.evicted {
			t.Errorf("%s after %s: evicted %q, want %q", tt.policy, tt.uses, evicted, tt.evicted)
		}
	}
}

func TestEveryPolicyKeepsTheLimitAndTheNewestWrite(t *testing.T) {
	const limit = 4000
	for _, name := range Policies() {
		s, random := newStore(t, name, limit), rand.New(rand.NewPCG(3, 4))
		for step := range 20000 {
			key := Key{Name: strconv.Itoa(random.IntN(30))}
			switch n := random.IntN(100); {
			case n == 0:
				s.Flush(func(int) bool { return true })
			case n < 10:
				s.Delete(key)
			case n < 60:
				s.Get(key)
			default:
				_ = s.Set(key, Item{Value: make([]byte, 3800>>random.IntN(10))})
				if _, kept := s.Peek(key); !kept || s.Stats().Bytes > limit {
					t.Fatalf("%s, step %d: kept is %v, with %d bytes", name, step, kept, s.Stats().Bytes)
				}
			}
		}
	}
}
