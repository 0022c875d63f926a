package move

import (
	"context"
	"log/slog"
	"time"

	"ringproxy/router"
)

// world is all that a procedure needs besides its leader: a clock and servers.
type world interface {
	now() time.Time
	sleep(ctx context.Context, d time.Duration)
	// within runs work. If that lasts longer than d it also runs overdue, which
	// does not wait for work. It returns after both, and says whether overdue ran.
	within(d time.Duration, work, overdue func()) bool
	// open connects to the servers of the pool's Move until ctx ends, and raises
	// the receivers' markers.
	open(ctx context.Context, job job) (servers, error)
	// sweep deletes the keys that the pool's Leftovers left behind. If it fails
	// on one server it still does the others. It adds what it did to tally, and
	// takes the last readings of the servers.
	sweep(ctx context.Context, job job, tally *swept) error
}

// job is a pool as of one commit, and the right to change its servers.
type job struct {
	topology router.Topology
	pool     *router.Pool // in topology
	// epoch returns the pool's newest epoch, for as long as no other attempt or
	// move has taken the job's place. A marker above it is another leader's.
	epoch func() (uint64, error)
	// confirm proves that this proxy still leads and the job is still current.
	confirm func() error
	// record commits a change to the move's record, on the same conditions.
	record func(change func(*router.MoveRecord)) error
	log    *slog.Logger
}

// servers are the givers and receivers of one attempt. They are used by one
// goroutine, so a later copy of a key always lands after an earlier one.
type servers interface {
	// clean deletes from the receivers, for a short while, keys that they are
	// about to be given. It is called until done.
	clean() (done bool, err error)
	// copy is like clean, for listing the givers and copying what moves.
	copy() (done bool, big []bigKey, err error)
	// recopy makes each key on its receiver what it now is on its giver.
	recopy(keys keySet) ([]bigKey, error)
	// drop deletes a key from its receiver, and never copies it again.
	drop(k key) error
	// changed adds the moving keys that the givers have announced as changed.
	changed(keys keySet) error
	// silent adds the moving keys that can change without any announcement.
	silent(keys keySet) error
	// equip gives new servers what the old ones have besides keys.
	equip() error
	// unlinked names a replica that the switch needs and that has no link to its
	// primary yet, or returns "". It fails when that is not worth waiting for.
	unlinked(pool *router.Pool) (waitingFor string, err error)
	// secure waits for the receivers' replicas as they are in pool, and fails
	// if a giver or receiver has restarted or been flushed, has keys in a database that nobody
	// claims, or may have evicted copies without leave.
	secure(pool *router.Pool) ([]witness, error)
}

// key is a key in a database.
type key struct {
	name     string
	database int
}

type keySet map[key]struct{}

// bigKey is a key that was slow to copy, or that its receiver refused.
type bigKey struct {
	key
	took    time.Duration
	refused bool
	stream  bool
}
