package erase

import (
	"context"
	"maps"
	"slices"

	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// Empty deletes every key of a server, the reserved ones too. It has no fence, so
// it is for a server that no proxy is using. A consent is checked against a
// survey made on the connection that then deletes.
type Empty struct {
	// Pool gives the protocol and the login.
	Pool *router.Pool
	Addr string
	// Spared are databases to leave alone, as other pools use them.
	Spared []int
}

func (e Empty) describe() (addr, name string) { return e.Addr, "empty" }

func (e Empty) perform(ctx context.Context, consent *Consent) (erased int64, err error) {
	server, err := keyspace.Dial(ctx, e.Pool, e.Addr)
	if err != nil {
		return 0, err
	}
	defer server.Close()
	found, err := survey(ctx, e.Pool, server, e.Spared)
	if err == nil && consent != nil {
		err = consent.Covers(found)
	}
	if err != nil {
		return 0, err
	}
	databases := slices.Concat(slices.Collect(maps.Keys(found.Keys)), slices.Collect(maps.Keys(found.Reserved)))
	slices.Sort(databases)
	err = each(server.List(slices.Compact(databases)), func(batch keyspace.Batch) error {
		deleted, err := server.Delete(Unfenced(), batch.Database, batch.Keys)
		if erased += deleted; err == nil {
			_, err = server.Delete(Unfenced(), batch.Database, batch.Reserved)
		}
		return err
	})
	return erased, err
}

// Unfenced returns a fence that lets every batch land, for keys whose worth does
// not depend on who leads.
func Unfenced() keyspace.Fence {
	return keyspace.Fence{Key: router.ReservedPrefix, Check: func(string, []byte) error { return nil }}
}
