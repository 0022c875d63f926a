package erase

import (
	"context"
	"fmt"

	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// Reserved deletes keys of the proxies' own, on a server that no proxy is using. If any key that it
// names is a client's, it deletes none.
type Reserved struct {
	Server keyspace.Server
	// Keys go by database.
	Keys map[int][][]byte
}

func (r Reserved) describe() (addr, name string) { return r.Server.Addr(), "release" }

func (r Reserved) perform(ctx context.Context, consent *router.Consent) (int64, error) {
	for _, keys := range r.Keys {
		for _, key := range keys {
			if !router.Reserved(key) {
				return 0, fmt.Errorf("server %s: key %s is a client's: %w", r.Server.Addr(), keyspace.Quote(key), ErrNoProof)
			}
		}
	}
	return Listed{Server: r.Server, Fence: Unfenced(), Keys: r.Keys}.perform(ctx, consent)
}
