package redis

import (
	"slices"
	"strconv"
	"time"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

// longestExpiry is far beyond any real one. Redis refuses some that are longer,
// and a shortened one might get through.
const longestExpiry = 1 << 50

// jitter returns the request in k.args with the ttl_jitter of its key taken off
// its expiry. k.args then point into the frame returned.
func (k *codec) jitter(spec *command.Spec, frame []byte) []byte {
	if spec == nil || !spec.Write || !spec.Accepts(len(k.args)) {
		return frame
	}
	at, now := findExpiry(spec.Name, k.args)
	if at == 0 {
		return frame
	}
	share := k.routes.Rule(k.args[1]).TTLJitter
	expiry, err := strconv.ParseInt(string(k.args[at]), 10, 64)
	if share == 0 || err != nil || k.args[at][0] < '1' || expiry > longestExpiry {
		return frame
	}
	k.args[at] = strconv.AppendInt(nil, wire.Jitter(expiry, now, share), 10)
	frame = resp.AppendRequest(k.jittered[:0], k.args...)
	k.jittered, k.args = frame, resp.Arguments(k.args[:0], frame)
	return frame
}

// findExpiry returns the index of a request's expiry, or 0 if it has none, and
// the present on that expiry's scale.
func findExpiry(name string, args [][]byte) (at int, now int64) {
	switch name {
	case "setex", "psetex", "expire", "pexpire":
		return 2, 0
	case "expireat":
		return 2, time.Now().Unix()
	case "pexpireat":
		return 2, time.Now().UnixMilli()
	case "restore":
		if slices.ContainsFunc(args[4:], func(option []byte) bool { return resp.Is(option, "absttl") }) {
			return 2, time.Now().UnixMilli()
		}
		return 2, 0
	case "set":
		return findExpiryOption(args, 3)
	case "getex":
		return findExpiryOption(args, 2)
	}
	return 0, 0
}

func findExpiryOption(args [][]byte, first int) (at int, now int64) {
	for i := first; i+1 < len(args); i++ {
		switch option := args[i]; {
		case resp.Is(option, "ex"), resp.Is(option, "px"):
			return i + 1, 0
		case resp.Is(option, "exat"):
			return i + 1, time.Now().Unix()
		case resp.Is(option, "pxat"):
			return i + 1, time.Now().UnixMilli()
		case len(option) == 4 && resp.Is(option[:2], "if"): // IFEQ and its kin, which a value follows
			i++
		}
	}
	return 0, 0
}
