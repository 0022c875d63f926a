// Package acks finds out from a Redis primary whether particular replicas have
// all that it has done so far. The proof is in INFO: each has acknowledged the
// offset that the primary had when first asked. WAIT only hurries them. It is no
// proof, since it counts any attached replica, such as a backup, and covers only
// what its own connection has changed. The package does no I/O:
//
//	var c acks.Confirmation // one for each connection
//	frame, n := c.Request(nil, len(names)) // send it, and read n replies
//	confirmed, err := c.Judge(replies, names) // if not, request again
package acks

import (
	"bytes"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/tidwall/redcon"

	"ringproxy/internal/protocol"
	"ringproxy/router"
)

const (
	// Channel is the shard channel of an empty message that is sent before WAIT,
	// so that WAIT covers a write that changed nothing too. A full server accepts
	// it, and no pattern subscription matches a shard channel.
	Channel = router.ReservedPrefix + "sync"
	// Grace is how long past its pool's timeout a write waits for the replicas. It
	// is time for the leader to drop a stalled one, even after an election.
	Grace = 5 * time.Second
	// LongestBlock is how long a Request may hold up its connection. An idle server
	// notices the end of a WAIT up to 100 ms late.
	LongestBlock = wait + 150*time.Millisecond

	wait = 50 * time.Millisecond
)

var (
	infoRequest    = command("INFO", "replication")
	messageRequest = command("SPUBLISH", Channel, "")
)

func command(words ...string) []byte {
	var p protocol.Pipeline
	p.Add(words...)
	return p.Bytes()
}

// ErrRefused means that the server will not say what its replicas have, or is no
// longer the primary that it was.
var ErrRefused = errors.New("the server cannot confirm the write")

// Confirmation is the progress of one connection's question. Its zero value is
// ready, and it is ready again after a confirmation, an error or Reset.
type Confirmation struct {
	// Denied is "WAIT" or "SPUBLISH" once the server has refused that command.
	// Confirmations then take longer, and prove as much.
	Denied string

	// history and goal are the primary's replication id and offset when asked.
	history string
	goal    int64
	// askFor is the count of the next WAIT, if the last was satisfied in vain.
	askFor    int
	stalled   bool
	noMessage bool
}

// Stalled reports that the replicas have let a WAIT run out. Requests then never
// block, so pause between them, and they ask only about what came before that WAIT.
func (c *Confirmation) Stalled() bool { return c.stalled }

// Reset makes the next Request ask about everything up to then.
func (c *Confirmation) Reset() { c.askFor, c.stalled = 0, false }

// Request appends the next commands for a primary that must hear from count
// replicas, and returns how many replies they get.
func (c *Confirmation) Request(frame []byte, count int) (_ []byte, replies int) {
	if frame = append(frame, infoRequest...); c.stalled {
		return frame, 1
	}
	replies, limit := 3, wait
	if !c.noMessage {
		frame, replies = append(frame, messageRequest...), 4
	} else if c.askFor > count {
		limit = time.Millisecond // this WAIT only has to make the server ask its replicas
	}
	c.askFor = max(c.askFor, count)
	frame = redcon.AppendBulkString(redcon.AppendArray(frame, 3), "WAIT")
	frame = redcon.AppendBulkInt(redcon.AppendBulkInt(frame, int64(c.askFor)), limit.Milliseconds())
	return append(frame, infoRequest...), replies
}

// Judge reports whether the replies to the last Request show that each named
// replica has the writes. Any replica will do for an empty name.
func (c *Confirmation) Judge(replies []byte, names []string) (confirmed bool, err error) {
	counted := -1
	if !c.stalled {
		var reply []byte
		reply, replies = cut(replies)
		before := protocol.ParseInfo(string(reply))
		c.history, c.goal = before.Get("master_replid"), before.Int("master_repl_offset")
		if !c.noMessage {
			if reply, replies = cut(replies); bytes.HasPrefix(reply, []byte("-NOPERM")) {
				c.noMessage, c.Denied = true, "SPUBLISH"
			} else if bytes.HasPrefix(reply, []byte("-ERR unknown command")) {
				c.noMessage = true // Redis 6, whose WAIT needs none
			}
		}
		reply, replies = cut(replies)
		if n, err := strconv.Atoi(string(bytes.TrimPrefix(reply, []byte(":")))); err == nil {
			counted = n
		} else if bytes.HasPrefix(reply, []byte("-NOPERM")) || bytes.HasPrefix(reply, []byte("-ERR unknown command")) {
			c.Denied = "WAIT"
		}
	}
	reply, _ := cut(replies)
	now := protocol.ParseInfo(string(reply))
	switch {
	case now.Get("role") != "master" || c.history == "" || now.Get("master_replid") != c.history:
		c.Reset()
		return false, ErrRefused
	case c.reached(now.Replicas(), names):
		c.Reset()
		return true, nil
	case counted >= c.askFor:
		c.askFor = counted + 1
	default:
		c.stalled = true
	}
	return false, nil
}

// level returns the replicas that have acknowledged an offset. One that has yet to load its
// first copy is listed with offset 0.
func level(replicas []protocol.Replica, offset int64) []protocol.Replica {
	return slices.DeleteFunc(replicas, func(r protocol.Replica) bool { return r.Offset < max(offset, 1) })
}

func (c *Confirmation) reached(replicas []protocol.Replica, names []string) bool {
	level := level(replicas, c.goal)
	return len(level) >= len(names) && !slices.ContainsFunc(names, func(name string) bool {
		return name != "" && !slices.ContainsFunc(level, func(r protocol.Replica) bool { return r.Name == name })
	})
}

// cut returns the first reply, which is a string's text or else a whole line.
func cut(replies []byte) (first, rest []byte) {
	line, rest, _ := bytes.Cut(replies, []byte("\r\n"))
	if len(line) == 0 || line[0] != '$' && line[0] != '=' {
		return line, rest
	}
	n, err := strconv.Atoi(string(line[1:]))
	if err != nil || n < 0 || n > len(rest)-2 {
		return nil, nil
	}
	return rest[:n], rest[n+2:]
}
