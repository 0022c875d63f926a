// Package setting knows which of a Redis server's settings a client may see, and when two
// spellings of one mean the same. It shows only those that it lists. So a credential stays
// hidden even if it belongs to a module or a later release, and so does a node's address or path.
package setting

import (
	"math/bits"
	"slices"
	"strconv"
	"strings"
)

// Kind is how a setting's values are spelt.
type Kind uint8

// The kinds.
const (
	// Hidden settings are all that are not listed.
	Hidden Kind = iota
	// plain values are numbers, or words in any case.
	plain
	// Fixed is plain, for a setting that a server takes only when it starts.
	Fixed
	// size is bytes, with or without a unit.
	size
	// Events is letters in any order.
	Events
	// bufferLimits is four words for each class of client.
	bufferLimits
)

// listed has the settings of Redis 6.2 to 8 and Valkey that bear on the data or on commands.
var listed = map[Kind]string{
	plain: `maxmemory-policy maxmemory-samples maxmemory-eviction-tenacity lfu-decay-time lfu-log-factor active-expire-effort
		lazyfree-lazy-eviction lazyfree-lazy-expire lazyfree-lazy-server-del lazyfree-lazy-user-del lazyfree-lazy-user-flush
		activedefrag active-defrag-cycle-max active-defrag-cycle-min active-defrag-cycle-us active-defrag-max-scan-fields
		active-defrag-threshold-lower active-defrag-threshold-upper activerehashing jemalloc-bg-thread hz dynamic-hz

		hash-max-listpack-entries hash-max-ziplist-entries list-compress-depth list-max-listpack-size list-max-ziplist-size
		set-max-intset-entries set-max-listpack-entries set-max-listpack-value zset-max-listpack-entries zset-max-ziplist-entries
		stream-node-max-entries stream-idmp-duration stream-idmp-maxsize array-slice-size array-sparse-kmax array-sparse-kmin

		save stop-writes-on-bgsave-error rdbcompression rdb-del-sync-files rdb-save-incremental-fsync sanitize-dump-payload
		appendonly appendfsync no-appendfsync-on-rewrite auto-aof-rewrite-percentage aof-load-truncated
		aof-rewrite-incremental-fsync aof-timestamp-enabled aof-use-rdb-preamble key-load-delay rdb-key-save-delay

		min-replicas-max-lag min-replicas-to-write min-slaves-max-lag min-slaves-to-write repl-backlog-ttl repl-disable-tcp-nodelay
		repl-diskless-load repl-diskless-sync repl-diskless-sync-delay repl-diskless-sync-max-replicas repl-timeout
		repl-ping-replica-period repl-ping-slave-period replica-ignore-maxmemory slave-ignore-maxmemory replica-lazy-flush
		slave-lazy-flush replica-priority slave-priority replica-read-only slave-read-only replica-serve-stale-data
		slave-serve-stale-data

		busy-reply-threshold lua-time-limit lua-replicate-commands latency-monitor-threshold loglevel`,
	Fixed: "databases io-threads io-threads-do-reads rdbchecksum daemonize disable-thp",
	size: `maxmemory maxmemory-clients proto-max-bulk-len client-query-buffer-limit active-defrag-ignore-bytes
		hash-max-listpack-value hash-max-ziplist-value zset-max-listpack-value zset-max-ziplist-value hll-sparse-max-bytes
		stream-node-max-bytes auto-aof-rewrite-min-size repl-backlog-size`,
	Events:       "notify-keyspace-events",
	bufferLimits: "client-output-buffer-limit",
}

var kinds = func() map[string]Kind {
	byName := map[string]Kind{}
	for kind, names := range listed {
		for name := range strings.FieldsSeq(names) {
			byName[name] = kind
		}
	}
	return byName
}()

// KindOf takes a name in lower case.
func KindOf(name string) Kind { return kinds[name] }

// Lower changes the case of ASCII letters alone, as Redis does.
func Lower(text string) string {
	lower := []byte(text)
	for i, b := range lower {
		if 'A' <= b && b <= 'Z' {
			lower[i] = b - 'A' + 'a'
		}
	}
	return string(lower)
}

// Keeps reports whether a server that shows current for a setting would be unchanged if it were
// set to wanted. It is false where that cannot be known, and always for a hidden setting, so that
// nobody can test a guess of one. version is the server's, in numbers, and matters only for Events.
func (k Kind) Keeps(current, wanted string, version []int) bool {
	switch k {
	case Hidden:
		return false
	case size:
		return inBytes(Lower(wanted)) == current
	case Events:
		return eventSet(wanted, version) == eventSet(current, version)
	case bufferLimits:
		return keepsBufferLimits(strings.Split(current, " "), strings.Split(Lower(wanted), " "))
	}
	return Lower(wanted) == Lower(current)
}

var units = map[string]uint64{"": 1, "b": 1, "k": 1e3, "kb": 1 << 10, "m": 1e6, "mb": 1 << 20, "g": 1e9, "gb": 1 << 30}

// inBytes returns a size without its unit, and any other text as it is.
func inBytes(text string) string {
	unit := strings.TrimLeft(text, "0123456789")
	n, err := strconv.ParseUint(text[:len(text)-len(unit)], 10, 64)
	if overflow, product := bits.Mul64(n, units[unit]); err == nil && overflow == 0 && units[unit] > 0 {
		return strconv.FormatUint(product, 10)
	}
	return text
}

// eventSet returns the classes that letters turn on. A stands for those of all types of value.
func eventSet(letters string, version []int) (set [256]bool) {
	all := "g$lshzxetd"
	if slices.Compare(version, []int{8, 8}) >= 0 {
		all += "a" // arrays
	}
	if strings.Contains(letters, "A") {
		for _, letter := range []byte(all) {
			set[letter] = true
		}
	}
	for i := range len(letters) {
		set[letters[i]] = letters[i] != 'A'
	}
	return set
}

// keepsBufferLimits allows for wanted to name only some of the classes.
func keepsBufferLimits(current, wanted []string) bool {
	const words = 4 // the class, the hard and the soft limit, and seconds
	if len(current)%words != 0 || len(wanted)%words != 0 {
		return false
	}
	limits := func(list []string) map[string][3]string {
		byClass := map[string][3]string{}
		for class := range slices.Chunk(list, words) {
			byClass[strings.Replace(class[0], "replica", "slave", 1)] = [3]string{inBytes(class[1]), inBytes(class[2]), class[3]}
		}
		return byClass
	}
	now := limits(current)
	for class, limit := range limits(wanted) {
		if was, known := now[class]; !known || was != limit {
			return false
		}
	}
	return true
}
