// Package keyspace lists, copies and deletes the keys of a pool's servers in
// bulk, over pipelined connections of its own. It works a batch at a time, so
// its memory does not grow with the number of keys, and it changes a server
// only behind a Fence:
//
//	from, err := keyspace.Dial(ctx, pool, "10.0.0.1:6379")
//	listing := from.List([]int{0})
//	batch, err := listing.Next()
//	result, err := from.CopyTo(to, fence, batch.Database, batch.Keys)
//
// A copy is exact for a key that nobody writes meanwhile. The caller must copy
// any other key again.
package keyspace

import (
	"context"
	"errors"
	"fmt"
	"time"

	"ringproxy/internal/backend"
	"ringproxy/router"
)

const (
	// batchKeys and batchBytes bound one round trip, and so how long a server's
	// other clients wait behind it.
	batchKeys  = 512
	batchBytes = 4 << 20
	// fenceTries is how often one batch may find its marker missing or touched.
	fenceTries = 8
)

// Server is a connection to one server, safe for concurrent use. It is never
// redialled: while its methods succeed, the server has not restarted.
type Server interface {
	Addr() string
	// Identity is equal for two addresses exactly when they are one server.
	Identity() (string, error)
	// Count returns the number of keys in each database that has any. It
	// includes reserved keys, and may include expired ones.
	Count() (map[int]int64, error)
	// List starts a listing. It has every key that exists from its start to its
	// end, perhaps more than once.
	List(databases []int) Listing
	// ListReserved is List for the reserved keys of the pool's database alone.
	ListReserved() Listing
	// Sizes returns about how many bytes of memory each key takes: 0 for one that
	// does not exist, and UnknownSize where the server will not say.
	Sizes(database int, keys [][]byte) ([]int64, error)
	// Memory returns how full the server is.
	Memory() (Memory, error)
	// Flushes returns how often the server has been told to flush or swap a database.
	Flushes() (int64, error)
	// CopyTo makes each key on another server of the pool what it is on this
	// one: the same value, flags and time to live, or absent.
	CopyTo(to Server, fence Fence, database int, keys [][]byte) (Copied, error)
	// Rehome is CopyTo for a receiver that clients are using. It writes only the
	// keys that the receiver lacks, and deletes none.
	Rehome(to Server, fence Fence, database int, keys [][]byte) (Rehomed, error)
	// Delete deletes keys, and returns how many existed. Given none, it still
	// passes the fence.
	Delete(fence Fence, database int, keys [][]byte) (int64, error)
	Ping() error
	Close()
}

// Listing is one pass over a server's keys, for one goroutine.
type Listing interface {
	// Next returns the next batch, which may be empty, or io.EOF.
	Next() (Batch, error)
	Close()
}

// Batch is some of the keys of one database.
type Batch struct {
	Database int
	// Keys belong to clients, and Reserved to proxies.
	Keys, Reserved [][]byte
	// Sizes has an entry for each of Keys, as Server.Sizes would have given when
	// the key was listed. It is nil if the listing does not tell.
	Sizes []int64
}

func (b *Batch) add(key []byte) {
	if router.Reserved(key) {
		b.Reserved = append(b.Reserved, key)
	} else {
		b.Keys = append(b.Keys, key)
	}
}

// Copied is what a copy did.
type Copied struct {
	// Added is by how much the receiver's number of keys rose.
	Added int64
	// Streams are the keys that may be Redis streams.
	Streams [][]byte
	// Big are the keys that had to be copied in pieces.
	Big []BigKey
	// Refused are the keys too large for the receiver, where they are now absent.
	Refused [][]byte
	// Skipped counts the stale memcached items that were left behind, because
	// the receiver would have served them as fresh.
	Skipped int64
	// Evicted are the keys that the receiver evicted while they were being copied
	// in pieces, and so lacks.
	Evicted [][]byte
}

// BigKey is a key and the time that copying it took.
type BigKey struct {
	Key  []byte
	Took time.Duration
}

// Fence keeps the batches of a deposed leader from landing. On Redis a batch
// lands only if the marker is still what Check accepted. On memcached it lands
// only on keys that are as they were before the marker was read.
type Fence struct {
	// Key is the marker's key, in the pool's database.
	Key string
	// Check judges the marker of the server at addr; value is nil if it has
	// none. ErrRecheck has the marker read again, and any other error is final.
	Check func(addr string, value []byte) error
	// Admit, unless nil, is asked before a copy writes keys of these Sizes. Its
	// error ends the copy.
	Admit func(sizes []int64) error
}

func (f Fence) admit(sizes []int64) error {
	if f.Admit == nil {
		return nil
	}
	return f.Admit(sizes)
}

// UnknownSize stands for the size of a key that its server will not measure.
const UnknownSize = -1

// The failures that another try would not mend. An error that is one of these
// has its own words, which name the server and any key.
var (
	// ErrFull means that a server refused a write for lack of memory.
	ErrFull = errors.New("the server is out of memory")
	// ErrUnsupported means that a server lacks something that the job needs, such
	// as a command, or a way to carry all of a key's state.
	ErrUnsupported = errors.New("the server does not support it")
)

// lasting is an error that is ErrFull or ErrUnsupported.
type lasting struct {
	error
	kind error
}

func (e lasting) Is(target error) bool { return target == e.kind }
func (e lasting) Unwrap() error        { return e.error }

// ErrRecheck is for Fence.Check to return after it has restored a marker.
var ErrRecheck = errors.New("the epoch marker keeps changing or being evicted")

// ErrPassword means that a server took none of the pool's passwords.
var ErrPassword = backend.ErrPassword

// retryFenced runs a fenced batch until its marker holds still.
func retryFenced(batch func() error) (err error) {
	for range fenceTries {
		if err = batch(); !errors.Is(err, ErrRecheck) {
			break
		}
	}
	return err
}

// Dial connects and authenticates to one of a pool's servers. The connection
// is closed when ctx ends. For a Redis pool the result is a *Redis.
func Dial(ctx context.Context, pool *router.Pool, addr string) (Server, error) {
	switch pool.Protocol {
	case router.Redis:
		r, err := DialRedis(ctx, pool, addr)
		if err != nil {
			return nil, err
		}
		return r, nil
	case router.Memcached:
		return dialMemcached(ctx, pool, addr)
	default:
		return nil, fmt.Errorf("the keys of a %s pool are placed by its servers", pool.Protocol)
	}
}

// Quote returns a key as messages show it: quoted, and cut short if long.
func Quote(key []byte) string {
	const longest = 200
	if len(key) > longest {
		return fmt.Sprintf("%q...", key[:longest])
	}
	return fmt.Sprintf("%q", key)
}

// byWeight cuts keys into runs whose sizes add up to about batchBytes at most.
func byWeight(keys [][]byte, sizes []int64) (runs [][][]byte) {
	start, sum := 0, int64(0)
	for i, size := range sizes {
		if sum += size; sum > batchBytes && i > start {
			runs = append(runs, keys[start:i])
			start, sum = i, size
		}
	}
	if start < len(keys) {
		runs = append(runs, keys[start:])
	}
	return runs
}
