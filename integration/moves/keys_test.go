package moves_test

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"ringproxy/ha/move"
	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// replaceA moves every key of a pool of one node, and small pools in one batch.
func (r *rig) replaceA() []string { return []string{"replace-node", "a", r.spare.Addr} }

func TestWritesBetweenACopysReadAndWriteHold(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		r := startRig(t, protocol, 1, patient)
		deleted, overwritten := testbed.KeyNames("deleted:", 30), testbed.KeyNames("overwritten:", 30)
		r.client(r.Proxies[0]).set(slices.Concat(deleted, overwritten), "old")

		c, leader := r.beginUntil(move.Copy, r.addSpare()...)
		other := r.client(r.Others(leader)[0])
		testbed.Must(t, other.try("delete", deleted, "", done))
		other.set(overwritten, "new")
		r.resume(move.Copy)
		if m := c.switched(); m.KeysMoved == 0 {
			t.Errorf("no key moved: %+v", m)
		}
		check := func(value string) {
			for _, p := range r.Proxies {
				r.client(p).expect(deleted, miss)
				r.client(p).expect(overwritten, value)
			}
		}
		check("new")

		// The first owner must not bring back what it once had.
		other.set(overwritten[:15], "newer")
		testbed.Must(t, other.try("delete", overwritten[15:], "", done))
		deleted, overwritten = append(deleted, overwritten[15:]...), overwritten[:15]
		r.move("remove-node", "spare")
		check("newer")
	})
}

const itemFlags = "4294967295"

// store sets a key that lives for a time, or for ever if that is 0.
func (c client) store(key string, life time.Duration) {
	c.t.Helper()
	seconds := int64(life.Seconds())
	switch {
	case c.protocol == testbed.Memcached:
		if life > 30*24*time.Hour {
			seconds += time.Now().Unix()
		}
		c.Exchange(fmt.Sprintf("set %s %s %d 1\r\nv\r\n", key, itemFlags, seconds), "STORED\r\n")
	case life == 0:
		c.Exchange(testbed.RESP("SET", key, "v"), "+OK\r\n")
	default:
		c.Exchange(testbed.RESP("SET", key, "v", "EX", fmt.Sprint(seconds)), "+OK\r\n")
	}
}

// life returns how long a key that store made has left, or -1 s for ever.
func (c client) life(key string) time.Duration {
	c.t.Helper()
	var text string
	if c.protocol == testbed.Memcached {
		c.Send("mg " + key + " f t\r\n")
		text = strings.TrimPrefix(c.ExpectLine("HD f"+itemFlags+" t"), "HD f"+itemFlags+" t")
	} else {
		text = c.Do("TTL", key)[1:]
	}
	seconds, err := strconv.Atoi(strings.TrimSpace(text))
	testbed.Must(c.t, err)
	return time.Duration(seconds) * time.Second
}

func TestDeadlinesHold(t *testing.T) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) {
		r := startRig(t, protocol, 1, patient)
		app := r.client(r.Proxies[0])
		// The copy is held up for as long as this key lives.
		const brief = 5 * time.Second
		c, _ := r.beginUntil(move.Clean, r.replaceA()...)
		lives := map[string]time.Duration{"short": 100 * time.Second, "long": 40 * 24 * time.Hour, "extended": 100 * time.Second}
		for key, life := range lives {
			app.store(key, life)
		}
		app.store("lasting", 0)
		app.store("brief", brief)
		r.pauseAt(move.Copy)
		r.resume(move.Clean)
		r.awaitPause(move.Copy)

		if protocol == testbed.Memcached {
			app.Exchange("touch extended 5000\r\n", "TOUCHED\r\n")
		} else {
			app.Exchange(testbed.RESP("EXPIRE", "extended", "5000"), ":1\r\n")
		}
		testbed.Eventually(t, "a key to expire", func() bool { return app.try("get", []string{"brief"}, "", miss) == nil })
		asked := time.Now()
		for key := range lives {
			lives[key] = app.life(key)
		}
		slack := 2*time.Second + time.Since(asked)
		r.resume(move.Copy)
		c.switched()

		app.expect([]string{"brief"}, miss)
		if life := app.life("lasting"); life != -time.Second {
			t.Errorf("a key without a deadline has %v left", life)
		}
		for key, before := range lives {
			most := before - time.Since(asked) + slack
			if life, least := app.life(key), before-time.Since(asked)-slack; life < least || life > most {
				t.Errorf("%s has %v left, want %v to %v", key, life, least, most)
			}
		}
	})
}

// Both servers count their tokens from 1, so the old one would match by chance.
func TestOldCASTokenNeverMatches(t *testing.T) {
	t.Parallel()
	r := startRig(t, testbed.Memcached, 1, patient)
	app := r.client(r.Proxies[0])
	token := func() string {
		app.Send("gets k\r\n")
		return strings.Fields(app.ReadThrough("END\r\n"))[4]
	}
	old := map[string]bool{}
	for range 100 {
		app.set([]string{"k"}, "v")
		old[token()] = true
	}
	r.move(r.replaceA()...)
	for stale := range old {
		app.Exchange("cas k 0 0 1 "+stale+"\r\nx\r\n", "EXISTS\r\n")
	}
	app.Exchange("cas k 0 0 1 "+token()+"\r\nx\r\n", "STORED\r\n")
}
