package redis

import (
	"context"
	"time"
)

// A lone Redis serves blocked clients before it takes the next command. So the reply to a
// write that feeds commands in this proxy's lobby waits until they have been served.

// longestHandout bounds that wait.
const longestHandout = 250 * time.Millisecond

// feeds reports whether the request is one that can end a blocking command.
func (r request) feeds() bool {
	switch r.spec.Name {
	case "lpush", "rpush", "lmove", "rpoplpush", "sort", "rename", "renamenx", "copy", "move", "restore",
		"zadd", "zincrby", "zunionstore", "zinterstore", "zdiffstore", "zrangestore", "geoadd",
		"xadd", "xgroup|destroy", "xgroup|setid":
		return true
	}
	return false
}

// handOut follows a write to the keys.
func (s *session) handOut(ctx context.Context, keys [][]byte) {
	if !s.state.lobby.hungry(keys) {
		return
	}
	select {
	case <-s.state.lobby.handOut(keys):
	case <-time.After(longestHandout):
	case <-ctx.Done():
	}
}
