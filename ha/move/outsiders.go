package move

// An outsider is a server that is in only one of a move's two placements. The
// pool's right to its keys is not a given, so the move records which process it
// found there, and erases on no other.

import (
	"errors"
	"fmt"
	"slices"

	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// errUnaccepted is the state of a primary whose replicas may have better data.
var errUnaccepted = errors.New("has restarted, and has yet to be compared with its replicas")

// accept fails on a restarted primary, which a move must not read, write or sweep.
func (f *fleet) accept(addr, identity string) error {
	if hasReplicas(&f.pool.Placement, addr) && !f.primaries.Accepts(addr, identity) {
		return fmt.Errorf("server %s %w", addr, errUnaccepted)
	}
	return nil
}

// outsiders returns those that answered.
func (f *fleet) outsiders() []string {
	return slices.DeleteFunc(f.reached(f.involved()), func(addr string) bool {
		return !f.joining(addr) && slices.Contains(addrs(&f.other), addr)
	})
}

// vouched reports whether a server is the process that the move has on record.
func (f *fleet) vouched(addr string) bool {
	return f.pool.LastMove.Running() && f.pool.LastMove.Processes[addr] == f.identities[addr]
}

// vouch records the outsiders, once the new ones are known to have nothing but
// the move's copies, and before any more are made.
func (f *fleet) vouch(record *router.MoveRecord) {
	for _, addr := range f.outsiders() {
		// A cold move copies nothing, so no key on a new server is ever its own.
		if f.options.Cold && f.joining(addr) {
			continue
		}
		if record.Processes == nil {
			record.Processes = map[string]string{}
		}
		record.Processes[addr] = f.identities[addr]
	}
}

// keepNonces reads the nonce of each outsider that is a memcached, which would
// otherwise expire or be evicted in the course of a long move.
func (f *fleet) keepNonces() error {
	if f.pool.Protocol != router.Memcached {
		return nil
	}
	return onEach(f.outsiders(), func(addr string) error {
		_, err := f.servers[addr].Identity()
		return err
	})
}

// vetKeys is a visitor that refuses a new server with keys that cannot be shown to
// be the move's copies. One key that the move would never bring there puts all in
// doubt, since its writer may have written others.
func (f *fleet) vetKeys(server keyspace.Server, batch keyspace.Batch) error {
	addr := server.Addr()
	stranger := func(key []byte) bool { return !f.vouched(addr) || !f.leftover(addr, key) }
	if !f.joining(addr) || !slices.ContainsFunc(batch.Keys, stranger) {
		return nil
	}
	return refuse("server %s has keys that cannot be shown to be this move's copies, such as %s, so none was deleted; "+
		"it has been written to, restarted or replaced. To see and erase its keys, repeat the change with --flush",
		addr, keyspace.Quote(batch.Keys[slices.IndexFunc(batch.Keys, stranger)]))
}
