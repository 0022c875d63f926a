package intake

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"time"

	"ringproxy/internal/erase"
	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

const (
	// ownerSilence is how long an owner record is watched for a refresh, which a
	// running cluster makes every two seconds.
	ownerSilence = 3 * time.Second
	ownerPoll    = 200 * time.Millisecond
	largestOwner = 1 << 20
)

// vetOwners fails on another cluster's owner record, in any database. TakeOver
// overrides one that is no longer being refreshed.
func (c *check) vetOwners(ctx context.Context, pool *router.Pool, found erase.Contents) error {
	for _, database := range slices.Sorted(maps.Keys(found.Reserved)) {
		if !slices.Contains(found.Reserved[database], router.OwnerKey) {
			continue
		}
		if err := c.vetOwner(ctx, pool, found, database); err != nil {
			return err
		}
	}
	return nil
}

func (c *check) vetOwner(ctx context.Context, pool *router.Pool, found erase.Contents, database int) error {
	server, err := keyspace.Dial(ctx, pool, found.Addr)
	if err != nil {
		return err
	}
	defer server.Close()
	first, err := readOwner(server, database)
	var owner struct {
		Cluster string `json:"cluster"`
	}
	_ = json.Unmarshal(first, &owner) // one that cannot be read is someone else's
	if err != nil || first == nil || owner.Cluster == c.cluster {
		return err
	}
	belongs := fmt.Sprintf("server %s, with %v, belongs to another cluster (%s)", found.Addr, found.Keys, keyspace.Quote([]byte(owner.Cluster)))
	if !c.TakeOver {
		return fmt.Errorf("%s; check the address, or stop that cluster and pass --take-over", belongs)
	}
	for began := time.Now(); time.Since(began) < ownerSilence; time.Sleep(ownerPoll) {
		now, err := readOwner(server, database)
		if err != nil || now == nil {
			return err
		}
		if !bytes.Equal(now, first) {
			return fmt.Errorf("%s, which is running; stop it, or take the server out of it, first", belongs)
		}
	}
	return nil
}

// readOwner returns nil if there is no record.
func readOwner(server keyspace.Server, database int) (value []byte, err error) {
	err = keyspace.Read(server, database, [][]byte{[]byte(router.OwnerKey)}, keyspace.Reading{Largest: largestOwner}, func(items []keyspace.Item) error {
		for _, item := range items {
			value = append([]byte{}, item.Value...)
		}
		return nil
	})
	return value, err
}
