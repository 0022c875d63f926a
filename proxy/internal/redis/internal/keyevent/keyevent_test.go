package keyevent_test

import (
	"fmt"
	"strings"
	"testing"

	"ringproxy/proxy/internal/redis/internal/keyevent"
)

func FuzzParse(f *testing.F) {
	for _, key := range []string{"k", "", "a|b", "3:a", "__keyevent@1__:x", "a\nb", "99:"} {
		f.Add(key, "f\n|", uint16(3))
	}
	f.Fuzz(func(t *testing.T, key, field string, database uint16) {
		fields := fmt.Sprintf("%d:%s", len(field), field)
		messages := [][3]string{
			{"keyspace", key, "hset"},
			{"keyevent", "hset", key},
			{"subkeyspace", key, "hset|" + fields},
			{"subkeyevent", "hset", fmt.Sprintf("%d:%s|%s", len(key), key, fields)},
			{"subkeyspaceevent", "hset|" + key, fields},
		}
		if !strings.Contains(key, "\n") {
			messages = append(messages, [3]string{"subkeyspaceitem", key + "\n" + field, "hset"})
		}
		for _, m := range messages {
			channel := fmt.Sprintf("__%s@%d__:%s", m[0], database, m[1])
			e, ok := keyevent.Parse([]byte(channel), []byte(m[2]))
			if !ok || string(e.Key) != key || string(e.Name) != "hset" || e.Database != int(database) {
				t.Errorf("%q %q is read as %+v, %t", channel, m[2], e, ok)
			}
			keyevent.Parse([]byte(channel), []byte(key)) // a client may publish anything there
		}
		if _, ok := keyevent.Parse([]byte(key), []byte(field)); ok && !keyevent.MayMatch(key, false) {
			t.Errorf("%q has notifications, and is said not to", key)
		}
	})
}

func TestMayMatch(t *testing.T) {
	for pattern, want := range map[string]bool{
		"*": true, "*:expired": true, "__key*__:*": true, "_?keyspace@0__:k": true, "[_]*": true, `\_*`: true, "__sub*": true,
		"news.*": false, "__sentinel__:*": false, "_": false, "": false,
	} {
		if got := keyevent.MayMatch(pattern, true); got != want {
			t.Errorf("pattern %q: got %t", pattern, got)
		}
	}
	if keyevent.MayMatch("*", false) {
		t.Error("the channel * is taken for a pattern")
	}
}
