package keyspace

import (
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"io"
	"math"

	"ringproxy/internal/protocol"
	"ringproxy/router"
)

// sampledKeyBytes is what a Sample allows each key on average, which bounds its memory.
const sampledKeyBytes = 256

// Sample is some of the clients' keys in one database of a server. Which ones
// has nothing to do with their names, sizes or ages.
type Sample struct {
	Keys [][]byte
	// Complete says that Keys has them all. Total is how many there are, about.
	Complete bool
	Total    int64

	// The rest is only for Redis. Process is equal for two addresses of one server.
	Process string
	// Replica says that the server copies another, and Replicas are those that copy it.
	Replica  bool
	Replicas []protocol.Replica
	// Counts has the number of keys in each database that has any.
	Counts map[int]int64
}

// TakeSample reads at most that many keys' names from the pool's database on a
// server. It stores nothing there, and reads no value.
func TakeSample(ctx context.Context, pool *router.Pool, addr string, most int) (Sample, error) {
	server, err := Dial(ctx, pool, addr)
	if err != nil {
		return Sample{}, err
	}
	defer server.Close()
	switch s := server.(type) {
	case *Redis:
		return s.sample(most)
	case *memcached:
		return s.sample(most)
	default:
		return Sample{}, fmt.Errorf("server %s cannot be sampled", addr)
	}
}

// sample takes the start of a SCAN, which goes by a hash that the server seeds at random.
func (r *Redis) sample(most int) (Sample, error) {
	info, err := r.info()
	if err != nil {
		return Sample{}, err
	}
	s := Sample{Process: r.runID, Replica: r.replica, Replicas: info.Replicas(), Counts: info.Keys()}
	listing, seen, room := r.List([]int{r.home}), map[string]bool{}, most*sampledKeyBytes
	defer listing.Close()
	for {
		batch, err := listing.Next()
		if errors.Is(err, io.EOF) {
			s.Complete, s.Total = true, int64(len(s.Keys))
			return s, nil
		} else if err != nil {
			return Sample{}, err
		}
		for _, key := range batch.Keys {
			if seen[string(key)] {
				continue
			}
			if len(s.Keys) == most || room <= 0 {
				s.Total = max(s.Counts[r.home], int64(len(s.Keys))+1)
				return s, nil
			}
			s.Keys, seen[string(key)], room = append(s.Keys, key), true, room-len(key)
		}
	}
}

// lotSeed is shared, so that servers with the same keys give the same sample.
var lotSeed = maphash.MakeSeed()

// sample reads the whole dump, since an older server lists its keys by size and age.
// Each key draws a lot, and the sample is those under a limit that falls as it fills.
func (m *memcached) sample(most int) (Sample, error) {
	kept, limit := map[uint64][]byte{}, uint64(math.MaxUint64)
	var total int64
	var key []byte
	err := m.crawl(m.ctx, func(entry dumpEntry) (err error) {
		if key, err = entry.appendKey(key[:0]); err != nil || router.Reserved(key) {
			return err
		}
		total++
		if lot := maphash.Bytes(lotSeed, key); lot <= limit {
			kept[lot] = append([]byte(nil), key...)
		}
		for len(kept) > most {
			limit -= limit / 8
			for lot := range kept {
				if lot > limit {
					delete(kept, lot)
				}
			}
		}
		return nil
	})
	s := Sample{Complete: limit == math.MaxUint64, Total: total}
	for _, key := range kept {
		s.Keys = append(s.Keys, key)
	}
	return s, err
}
