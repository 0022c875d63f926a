// Package acks finds out from a Redis primary whether particular replicas have
// a connection's writes. WAIT alone cannot say: it counts any attached replica,
// such as a backup that would never be promoted. The package does no I/O:
//
//	send(acks.Request(nil, len(names), wait)) // gets acks.Replies replies
//	confirmed, askFor, err := acks.Judge(replies, names)
package acks

import (
	"bytes"
	"cmp"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"ringproxy/internal/protocol"
)

// Replies is how many replies a Request gets.
const Replies = 2

// ErrRefused means that the server is a replica itself, or forbids WAIT.
var ErrRefused = errors.New("the server refuses WAIT")

// Request appends the commands that wait for count replicas, for a millisecond
// at least, and then list them.
func Request(frame []byte, count int, wait time.Duration) []byte {
	frame = redcon.AppendBulkString(redcon.AppendArray(frame, 3), "WAIT")
	frame = redcon.AppendBulkInt(redcon.AppendBulkInt(frame, int64(count)), max(wait.Milliseconds(), 1))
	return append(frame, "*2\r\n$4\r\nINFO\r\n$11\r\nreplication\r\n"...)
}

// Judge reports whether the replies to a Request show that each named replica
// has the writes. Any replica will do for an empty name. If they do not, askFor
// is the count to wait for next.
func Judge(replies []byte, names []string) (confirmed bool, askFor int, err error) {
	line, info, _ := bytes.Cut(replies, []byte("\r\n"))
	count, err := strconv.Atoi(string(bytes.TrimPrefix(line, []byte(":"))))
	if err != nil {
		return false, 0, ErrRefused
	} else if count < len(names) {
		return false, len(names), nil
	}
	// Those that WAIT counted are the ones furthest ahead.
	listed := protocol.ParseInfo(string(info)).Replicas()
	slices.SortFunc(listed, func(a, b protocol.Replica) int { return cmp.Compare(b.Offset, a.Offset) })
	for _, name := range names {
		counted := func(r protocol.Replica) bool { return r.Name == name && r.Offset >= listed[count-1].Offset }
		if name != "" && (len(listed) < count || !slices.ContainsFunc(listed, counted)) {
			return false, count + 1, nil
		}
	}
	return true, 0, nil
}
