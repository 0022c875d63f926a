package keyspace

import (
	"errors"
	"fmt"
	"io"

	"ringproxy/internal/protocol"
	"ringproxy/router"
)

// mostGlimpseSteps bounds the SCANs of one Glimpse.
const mostGlimpseSteps = 4

var errSeenEnough = errors.New("the glimpse is complete")

// Glimpse returns the first keys of clients that a server lists in a database, up to most.
// Its cost does not grow with the number of keys. The order is that of the server's own hash
// table, and so has nothing to do with placement, except that an old memcached starts with its smallest items.
func Glimpse(server Server, database, most int) (keys [][]byte, err error) {
	switch s := server.(type) {
	case *Redis:
		keys, err = s.glimpse(database, most)
	case *memcached:
		keys, err = s.glimpse(most)
	default:
		err = fmt.Errorf("server %s: %w", server.Addr(), ErrUnsupported)
	}
	return keys[:min(len(keys), most)], err
}

func (r *Redis) glimpse(database, most int) (keys [][]byte, err error) {
	listing := r.List([]int{database})
	defer listing.Close()
	for step := 0; step < mostGlimpseSteps && len(keys) < most; step++ {
		batch, err := listing.Next()
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, err
		}
		keys = append(keys, batch.Keys...)
	}
	return keys, nil
}

// glimpse hangs up on the crawler, which ends its walk.
func (m *memcached) glimpse(most int) (keys [][]byte, err error) {
	walk := "all"
	if m.release >= protocol.SinceHashWalk {
		walk = "hash"
	}
	enough := false
	err = m.metadump(m.ctx, walk, func(entry dumpEntry) error {
		key, err := entry.key()
		if err == nil && !router.Reserved(key) {
			keys = append(keys, key)
		}
		if enough = len(keys) >= most; enough {
			return errSeenEnough
		}
		return err
	})
	if enough {
		err = nil
	}
	return keys, err
}
