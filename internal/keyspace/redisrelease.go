package keyspace

import (
	"cmp"
	"fmt"
	"strconv"

	"ringproxy/internal/protocol"
)

// redisRelease is the version of a Redis or Valkey.
type redisRelease struct {
	// major and minor are Redis's. Every Valkey says 7.2, from which it forked.
	major, minor int
	// valkey is Valkey's own major version, or 0.
	valkey int
}

func releaseOf(info protocol.Info) (r redisRelease) {
	// A part that is missing stays 0, which promises no feature.
	_, _ = fmt.Sscanf(info.Get("redis_version"), "%d.%d", &r.major, &r.minor)
	_, _ = fmt.Sscanf(info.Get("valkey_version"), "%d", &r.valkey)
	return r
}

func (r redisRelease) atLeast(major, minor int) bool {
	return cmp.Or(cmp.Compare(r.major, major), cmp.Compare(r.minor, minor)) >= 0
}

// expiresFields reports whether the fields of a hash can have deadlines.
func (r redisRelease) expiresFields() bool { return r.atLeast(7, 4) || r.valkey >= 9 }

// hasIDMP reports whether streams have XADD IDMP and XCFGSET.
func (r redisRelease) hasIDMP() bool { return r.atLeast(8, 6) }

// smallestRequestLimit is the least that proto-max-bulk-len and
// client-query-buffer-limit can be set to.
const smallestRequestLimit = 1 << 20

// redisSettings are those of a server's settings that bear on a copy.
type redisSettings struct {
	// A server hangs up on an argument over longestArgument, and on a command or
	// a transaction over longestRequest.
	longestArgument, longestRequest int64
	// idmp is what a stream has until XCFGSET changes it.
	idmp idmpSettings
}

// idmpSettings are for how many seconds a stream remembers the ids given to XADD
// IDMP, and how many of them.
type idmpSettings struct{ duration, size int64 }

// readSettings assumes the defaults where the server refuses CONFIG.
func (r *Redis) readSettings() (redisSettings, error) {
	s := redisSettings{longestArgument: 512 << 20, longestRequest: 1 << 30, idmp: idmpSettings{100, 100}}
	wanted := map[string]*int64{
		"proto-max-bulk-len": &s.longestArgument, "client-query-buffer-limit": &s.longestRequest,
		"stream-idmp-duration": &s.idmp.duration, "stream-idmp-maxsize": &s.idmp.size,
	}
	var p protocol.Pipeline
	for name := range wanted {
		p.Add("CONFIG", "GET", name)
	}
	replies, err := r.run(anyDatabase, &p)
	for _, answer := range replies {
		setting := wanted[string(answer.Item(0).Text)]
		if value, err := strconv.ParseInt(string(answer.Item(1).Text), 10, 64); err == nil && setting != nil {
			*setting = value
		}
	}
	return s, err
}

// exceeded returns the name of the setting that forbids an argument of so many
// bytes, or "".
func (s redisSettings) exceeded(length int) string {
	const restOfRequest = 64 << 10
	switch {
	case int64(length) > s.longestArgument:
		return "proto-max-bulk-len"
	case int64(length) > s.longestRequest-restOfRequest:
		return "client-query-buffer-limit"
	}
	return ""
}
