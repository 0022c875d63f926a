package across

import (
	"strconv"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/resp"
)

// A deadline is when a key expires, in Unix milliseconds. Steps carry deadlines and no
// times to live, since recovery may run them much later.
const (
	never   int64 = 0
	longAgo int64 = 1
)

// ttlOf reads a reply to PTTL, PEXPIRETIME or the like, and reports whether it is a time.
func ttlOf(reply []byte) (int64, bool) {
	n, err := strconv.ParseInt(string(resp.Text(reply)), 10, 64)
	return n, err == nil && n >= 0
}

// askedDeadline is the replies that give the deadline of a key that is known to expire.
type askedDeadline struct{ exact, clock, ttl Place }

func askDeadline(b *batch, node string, key []byte) askedDeadline {
	return askedDeadline{b.add(node, "PEXPIRETIME", key), b.add(node, "TIME"), b.add(node, "PTTL", key)}
}

// in returns the deadline. It is exact unless the node lacks PEXPIRETIME, as Redis 6 does.
func (a askedDeadline) in(replies []txn.Replies) (deadline int64, exact bool, err error) {
	if reply := a.exact.in(replies); !resp.IsError(reply) {
		deadline, _ = ttlOf(reply)
		return max(deadline, longAgo), true, nil
	}
	clock := resp.Elements(a.clock.in(replies))
	ttl, exists := ttlOf(a.ttl.in(replies))
	if err := firstError(a.clock.in(replies), a.ttl.in(replies)); err != nil || !exists || len(clock) != 2 {
		return longAgo, false, err
	}
	seconds, _ := ttlOf(clock[0])
	microseconds, _ := ttlOf(clock[1])
	return seconds*1000 + microseconds/1000 + ttl, false, nil
}
