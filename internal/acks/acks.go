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
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/redcon"
)

// Replies is how many replies a Request gets.
const Replies = 2

// ErrRefused means that the server is a replica itself, or forbids WAIT.
var ErrRefused = errors.New("the server refuses WAIT")

// Replica is one that a primary lists.
type Replica struct {
	// Name is its address as the primary knows it.
	Name string
	// Offset is how much of the primary's stream it has acknowledged.
	Offset int64
}

// Listed returns the replicas in the text of a primary's INFO.
func Listed(info string) (replicas []Replica) {
	for line := range strings.Lines(info) {
		label, fields, found := strings.Cut(line, ":ip=")
		if !found || !strings.HasPrefix(label, "slave") {
			continue
		}
		host, fields, _ := strings.Cut(fields, ",")
		var port string
		var offset int64
		for field := range strings.SplitSeq(strings.TrimSpace(fields), ",") {
			switch name, value, _ := strings.Cut(field, "="); name {
			case "port":
				port = value
			case "offset":
				offset, _ = strconv.ParseInt(value, 10, 64)
			}
		}
		replicas = append(replicas, Replica{net.JoinHostPort(host, port), offset})
	}
	return replicas
}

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
	listed := Listed(string(info))
	slices.SortFunc(listed, func(a, b Replica) int { return cmp.Compare(b.Offset, a.Offset) })
	for _, name := range names {
		counted := func(r Replica) bool { return r.Name == name && r.Offset >= listed[count-1].Offset }
		if name != "" && (len(listed) < count || !slices.ContainsFunc(listed, counted)) {
			return false, count + 1, nil
		}
	}
	return true, 0, nil
}
