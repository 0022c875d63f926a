package recent

import (
	"os"
	"path/filepath"
	"reflect"
	"strconv"
	"testing"

	"ringproxy/internal/admin/api"
)

func all(r *Record, since int64) (entries []api.RecentKey) {
	for i := range r.parts {
		entries = append(entries, r.Part(i, since)...)
	}
	return Merge(entries)
}

func TestAScanNeitherGrowsTheRecordNorDisplacesHotKeys(t *testing.T) {
	const size, hot = 5000, 20
	r := New(size)
	for i := range hot {
		r.Add(api.RecentKey{Key: []byte("hot" + strconv.Itoa(i)), Reads: 10, Last: 1})
	}
	for i := range 20 * size {
		r.Add(api.RecentKey{Key: []byte(strconv.Itoa(i)), Reads: 1, Last: 2})
	}
	if entries := all(r, 0); len(entries) > size || len(entries) < size-Parts(size) || entries[hot-1].Reads != 10 {
		t.Errorf("%d entries, starting with %v", len(entries), entries[:hot])
	}
}

func TestOldReadsCountLessAndSurviveSaving(t *testing.T) {
	const day = 24 * 3600
	r, path := New(10), filepath.Join(t.TempDir(), "record")
	for _, e := range []api.RecentKey{{Key: []byte("once hot"), Reads: 16, Last: day}, {Key: []byte("\xff"), Database: 1, Reads: 8, Last: 3 * day}, {Key: []byte("\xff"), Database: 1, Reads: 1, Last: 4 * day}} {
		r.Add(e)
	}
	r.Add(api.RecentKey{Key: make([]byte, LongestKey+1), Reads: 1, Last: day})
	loaded := New(10)
	if err := r.save(path); err != nil {
		t.Fatal(err)
	} else if err := loaded.load(path); err != nil {
		t.Fatal(err)
	}
	want := []api.RecentKey{{Key: []byte("\xff"), Database: 1, Reads: 5, Last: 4 * day}, {Key: []byte("once hot"), Reads: 16, Last: day}}
	if got := all(loaded, 0); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v", got)
	}
	if got := all(loaded, 2*day); !reflect.DeepEqual(got, want[:1]) {
		t.Errorf("since the second day: %v", got)
	}
	if err := os.WriteFile(path, []byte(`{"format":2}`), 0o600); err != nil || loaded.load(path) == nil {
		t.Errorf("a later format is accepted, or %v", err)
	}
}
