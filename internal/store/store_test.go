package store

import (
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"testing"
	"time"
)

// model is the store written the slow, plain way: a list, oldest use first.
type model []struct {
	Key
	Item
}

func (m *model) take(key Key) (item Item, ok bool) {
	for i, e := range *m {
		if e.Key == key {
			*m = slices.Delete(*m, i, i+1)
			return e.Item, true
		}
	}
	return item, false
}

func (m *model) put(key Key, item Item) { *m = append(*m, model{{key, item}}...) }

func (m *model) settle(now, limit int64) (bytes int64) {
	for _, e := range slices.Clone(*m) {
		if e.Deadline != 0 && e.Deadline <= now {
			m.take(e.Key)
		} else {
			bytes += Size(e.Key, e.Item)
		}
	}
	for ; bytes > limit; *m = (*m)[1:] {
		bytes -= Size((*m)[0].Key, (*m)[0].Item)
	}
	return bytes
}

func TestStoreMatchesModel(t *testing.T) {
	const limit = 4000
	random, now := rand.New(rand.NewPCG(1, 2)), int64(1)
	s := New(limit, NewLRU(), func() time.Time { return time.UnixMilli(now) })
	var m model
	for step := range 20000 {
		now += random.Int64N(2)
		bytes := m.settle(now, limit)
		if step%50 == 0 && s.Stats().Bytes != bytes {
			t.Fatalf("step %d: %d bytes, want %d", step, s.Stats().Bytes, bytes)
		}
		key := Key{random.IntN(2), strconv.Itoa(random.IntN(20))}
		want, present := m.take(key)
		switch random.IntN(5) {
		case 0:
			if got := s.Delete(key); got != present {
				t.Fatalf("step %d: Delete = %v", step, got)
			}
		case 1, 2:
			if got, ok := s.Get(key); ok != present || got.Flags != want.Flags {
				t.Fatalf("step %d: Get = step %d's item, %v; want step %d's, %v", step, got.Flags, ok, want.Flags, present)
			} else if ok {
				m.put(key, want)
			}
		default:
			item := Item{Value: make([]byte, random.IntN(300)), Flags: uint32(step), Deadline: random.Int64N(2) * (now + 1 + random.Int64N(20))}
			if err := s.Set(key, item); err != nil {
				t.Fatal(err)
			}
			m.put(key, item)
			m.settle(now, limit)
		}
	}
	if stats := s.Stats(); stats.Evicted == 0 || stats.Expired == 0 {
		t.Errorf("the run never evicted or never expired: %+v", stats)
	}
}

func TestOversizedItemChangesNothing(t *testing.T) {
	s, key := New(1000, NewLRU(), time.Now), Key{Name: "a"}
	_ = s.Set(key, Item{Value: []byte("old")})
	if err := s.Set(key, Item{Value: make([]byte, 1000)}); !errors.Is(err, ErrTooLarge) {
		t.Errorf("got %v, want ErrTooLarge", err)
	}
	if item, _ := s.Get(key); string(item.Value) != "old" {
		t.Errorf("value is %q", item.Value)
	}
}

func TestScanSeesLastingKeysOnceDespiteChurn(t *testing.T) {
	s, seen := New(1<<20, NewLRU(), time.Now), map[Key]int{}
	for i := range 200 {
		_ = s.Set(Key{i % 2, strconv.Itoa(i)}, Item{})
	}
	for cursor, i := uint64(0), 0; i == 0 || cursor != 0; i++ {
		cursor = s.Scan(cursor, 7, func(key Key, _ Item) { seen[key]++ })
		s.Flush(func(database int) bool { return database == 1 })
		_ = s.Set(Key{1, strconv.Itoa(i)}, Item{})
		_ = s.Set(Key{0, strconv.Itoa(2 * i)}, Item{})
	}
	for i := 0; i < 200; i += 2 {
		if n := seen[Key{0, strconv.Itoa(i)}]; n != 1 {
			t.Errorf("key %d seen %d times", i, n)
		}
	}
}
