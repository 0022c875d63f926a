package erase

import (
	"context"
	"errors"
	"io"
	"slices"

	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

const (
	// mostListed is the most keys that a Redis database may have to be counted
	// one by one. In a larger one, only the reserved keys are listed.
	mostListed = 100_000
	// mostReserved bounds the names kept of one database's reserved keys.
	mostReserved = 1 << 16
)

// Contents is what a server was found to be, and to have.
type Contents struct {
	Addr string
	// Identity is a Redis's run_id, or a memcached's nonce. It is equal for two
	// addresses exactly when they lead to one process.
	Identity string
	// Keys leaves out the reserved keys, which Reserved names by database.
	Keys     router.KeyCounts
	Reserved map[int][]string
}

// Consent returns what to show an operator before the keys are erased.
func (c Contents) Consent() router.Consent {
	return router.Consent{Addr: c.Addr, Identity: c.Identity, Keys: c.Keys}
}

// Survey looks at the server at addr with a pool's login, in all databases but
// the spared ones. It fails on a server that is still loading its data. It
// changes nothing, except that a memcached is given its nonce.
func Survey(ctx context.Context, pool *router.Pool, addr string, spared ...int) (Contents, error) {
	return Empty{Pool: pool, Addr: addr, Spared: spared}.Survey(ctx)
}

// Survey looks at the databases that e would erase, as the function Survey does.
func (e Empty) Survey(ctx context.Context) (Contents, error) {
	server, err := keyspace.Dial(ctx, e.Pool, e.Addr)
	if err != nil {
		return Contents{}, err
	}
	defer server.Close()
	return e.survey(server)
}

func (e Empty) survey(server keyspace.Server) (found Contents, err error) {
	found = Contents{Addr: server.Addr(), Keys: router.KeyCounts{}, Reserved: map[int][]string{}}
	// A Redis that is loading refuses this, but would report too few keys.
	if err := server.Ping(); err != nil {
		return Contents{}, err
	}
	if found.Identity, err = server.Identity(); err != nil {
		return Contents{}, err
	}
	counts, err := server.Count()
	if err != nil {
		return Contents{}, err
	}
	if e.Pool.Protocol == router.Memcached && counts[0] == 1 {
		return found, nil // that is the nonce, and a sparse server is slow to list
	}
	for database, all := range counts {
		if slices.Contains(e.Spared, database) || e.OnlyListed && !e.Pool.MayUse(database) {
			continue
		}
		var clients, reserved int64
		tally := func(batch keyspace.Batch) error {
			clients, reserved = clients+int64(len(batch.Keys)), reserved+int64(len(batch.Reserved))
			for _, key := range batch.Reserved[:min(len(batch.Reserved), mostReserved-len(found.Reserved[database]))] {
				found.Reserved[database] = append(found.Reserved[database], string(key))
			}
			return nil
		}
		if redis, isRedis := server.(*keyspace.Redis); isRedis && all > mostListed {
			err = each(redis.ListReservedIn([]int{database}), tally)
			clients = all - reserved
		} else {
			err = each(server.List([]int{database}), tally)
		}
		if err != nil {
			return Contents{}, err
		}
		if clients > 0 {
			found.Keys[database] = clients
		}
	}
	return found, nil
}

// each visits every batch of a listing, and closes it.
func each(listing keyspace.Listing, visit func(keyspace.Batch) error) error {
	defer listing.Close()
	for {
		batch, err := listing.Next()
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil {
			err = visit(batch)
		}
		if err != nil {
			return err
		}
	}
}
