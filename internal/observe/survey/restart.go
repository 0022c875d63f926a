package survey

import (
	"fmt"

	"ringproxy/internal/protocol"
	"ringproxy/router"
)

// census is a server process and how much it holds.
type census struct {
	// process is Redis's run_id, or memcached's pid.
	process string
	// started is when a memcached did, in seconds. In a container its pid never changes.
	started int64
	keys    int64
	// loaded is how many keys it started with, or keys if it does not say.
	loaded int64
	// logged is the size of its append-only file, if appendOnly.
	appendOnly bool
	logged     int64
}

// takeCensus is not complete while the server loads, or if it does not name its process.
func takeCensus(p router.Protocol, info protocol.Info) (c census, complete bool) {
	if p == router.Memcached {
		c = census{process: info.Get("pid"), started: info.Int("time") - info.Int("uptime"), keys: info.Int("curr_items")}
		// Only one with a memory file starts with items, and then has more than it was sent.
		if c.keys > info.Int("cmd_set") {
			c.loaded = c.keys
		}
		return c, c.process != ""
	}
	c = census{process: info.Get("run_id"), appendOnly: info.Int("aof_enabled") == 1, logged: info.Int("aof_current_size")}
	for _, count := range info.Keys() {
		c.keys += count
	}
	c.loaded = c.keys
	// That count leaves out what an append-only file replays, and is missing before Redis 7.
	if info.Get("rdb_last_load_keys_loaded") != "" && !c.appendOnly {
		c.loaded = info.Int("rdb_last_load_keys_loaded") + info.Int("rdb_last_load_keys_expired")
	}
	return c, c.process != "" && info.Int("loading") == 0
}

func (c census) restartedSince(before census) bool {
	const rounding = 1 // time and uptime are whole seconds
	return c.process != before.process || max(c.started-before.started, before.started-c.started) > rounding
}

// lostSince says what a restart has lost since an earlier census, or is empty.
func (c census) lostSince(before census) string {
	switch {
	case before.process == "" || !c.restartedSince(before):
		return ""
	case c.appendOnly && before.appendOnly && c.logged >= before.logged:
		return "" // any keys that are gone have expired, or were deleted
	case c.loaded == 0 && before.keys == 0 && !c.appendOnly:
		return "restarted empty; it had no keys when last counted, and any written after that are lost"
	case c.loaded == 0 && before.keys > 0:
		return fmt.Sprintf("restarted empty, and lost its keys: %d when last counted, plus any written after that", before.keys)
	case c.loaded < before.keys:
		return fmt.Sprintf("restarted with fewer keys: %d, of %d when last counted; any written after that may be lost too", c.loaded, before.keys)
	case c.loaded > before.keys && !c.appendOnly:
		return fmt.Sprintf("restarted from a snapshot with more keys: %d, where it had %d when last counted; unless it saved as it stopped, "+
			"later writes are lost and deleted keys are back", c.loaded, before.keys)
	}
	return ""
}

func restartRemedy(p router.Protocol) string {
	if p == router.Memcached {
		return "find out why it restarted; proxyctl warm can fill it again"
	}
	return "restore or refill the keys if they matter; to keep them next time, give the node a replica or set appendonly yes"
}
