package owner

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"ringproxy/internal/erase"
	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// ownerPoll is how often an owner record is read while it is watched for a refresh.
const ownerPoll = 200 * time.Millisecond

// VetServer fails if a server that cluster is about to use has another cluster's owner
// record, in any database. With takeOver it fails only if that record is still being
// refreshed, which takes router.OwnerSilence to rule out.
func VetServer(ctx context.Context, cluster string, pool *router.Pool, found erase.Contents, takeOver bool) error {
	for _, database := range slices.Sorted(maps.Keys(found.Reserved)) {
		if !slices.Contains(found.Reserved[database], router.OwnerKey) {
			continue
		}
		if err := vetDatabase(ctx, cluster, pool, found, database, takeOver); err != nil {
			return err
		}
	}
	return nil
}

func vetDatabase(ctx context.Context, cluster string, pool *router.Pool, found erase.Contents, database int, takeOver bool) error {
	server, err := keyspace.Dial(ctx, pool, found.Addr)
	if err != nil {
		return err
	}
	defer server.Close()
	first, err := keyspace.ReadOwner(server, database)
	owner := router.OwnerCluster(first) // a record that cannot be read is someone else's
	if err != nil || first == nil || owner == cluster {
		return err
	}
	belongs := fmt.Sprintf("server %s, with %v, belongs to another cluster (%s)", found.Addr, found.Keys, keyspace.Quote([]byte(owner)))
	if !takeOver {
		return fmt.Errorf("%s; check the address, or stop that cluster and pass --take-over", belongs)
	}
	for began := time.Now(); time.Since(began) < router.OwnerSilence; time.Sleep(ownerPoll) {
		now, err := keyspace.ReadOwner(server, database)
		if err != nil || now == nil {
			return err
		}
		if !bytes.Equal(now, first) {
			return fmt.Errorf("%s, which is running; stop it, or take the server out of it, first", belongs)
		}
	}
	return nil
}
