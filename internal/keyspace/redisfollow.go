package keyspace

import (
	"context"
	"errors"
	"fmt"

	"ringproxy/internal/protocol"
	"ringproxy/router"
)

// mostFollowedBytes bounds the keys that a ChangeFeed holds between two Takes.
const mostFollowedBytes = 64 << 20

// ErrCannotFollow means that a server does not offer CLIENT TRACKING.
var ErrCannotFollow = errors.New("does not offer CLIENT TRACKING")

// ChangeFeed hears from a Redis of every key that changes on it, whoever changes
// it. Redis names neither the key's database nor changes to consumer groups.
type ChangeFeed struct {
	server *Redis
	wanted func(key []byte) bool

	// These are guarded by server.mu. Announcements are read only during an
	// exchange, of which the pings that keep the connection open make enough.
	keys  map[string]struct{}
	bytes int
	lost  bool
}

// Follow starts to follow the wanted keys of a server, until ctx ends.
func Follow(ctx context.Context, pool *router.Pool, addr string, wanted func(key []byte) bool) (*ChangeFeed, error) {
	server, err := DialRedis(ctx, pool, addr)
	if err != nil {
		return nil, err
	}
	f := &ChangeFeed{server: server, wanted: wanted, keys: map[string]struct{}{}}
	server.mu.Lock()
	server.onPush = f.hear
	server.mu.Unlock()
	for _, words := range [][]string{{"HELLO", "3"}, {"CLIENT", "TRACKING", "ON", "BCAST"}} {
		if _, err := server.do(anyDatabase, words...); err != nil {
			server.Close()
			if refused, ok := errors.AsType[*refusal](err); ok && refused.answer.Unavailable() {
				err = fmt.Errorf("server %s %w", addr, ErrCannotFollow)
			}
			return nil, err
		}
	}
	return f, nil
}

func (f *ChangeFeed) hear(push protocol.Reply) {
	if string(push.Item(0).Text) != "invalidate" {
		return
	}
	keys := push.Item(1)
	f.lost = f.lost || keys.Null() // a flush
	for _, key := range keys.Items {
		if _, known := f.keys[string(key.Text)]; known || f.lost || router.Reserved(key.Text) || !f.wanted(key.Text) {
			continue
		}
		const overhead = 48
		f.keys[string(key.Text)] = struct{}{}
		f.bytes += len(key.Text) + overhead
		f.lost = f.bytes > mostFollowedBytes
	}
}

// Take returns, and forgets, the keys that changed before the call. lost means
// that the server was flushed, or that there were too many.
func (f *ChangeFeed) Take() (keys map[string]struct{}, lost bool, err error) {
	// Redis announces changes at the end of a turn of its event loop, so they
	// can follow the first reply but not the second.
	for range 2 {
		if err := f.server.Ping(); err != nil {
			return nil, false, err
		}
	}
	f.server.mu.Lock()
	defer f.server.mu.Unlock()
	keys, f.keys, f.bytes = f.keys, map[string]struct{}{}, 0
	return keys, f.lost, nil
}
