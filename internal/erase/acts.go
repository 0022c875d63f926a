package erase

import (
	"context"
	"errors"
	"fmt"

	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

var errPartial = errors.New("a consent is to erase a whole server, and not some of its keys")

// Listed deletes the keys that it names, behind a fence.
type Listed struct {
	Server keyspace.Server
	Fence  keyspace.Fence
	// Keys go by database. Reserved ones are deleted too, and not counted.
	Keys map[int][][]byte
	// Erased, unless nil, is told how many keys each batch found and deleted.
	Erased func(keys int64)
}

func (l Listed) describe() (addr, name string) { return l.Server.Addr(), "delete" }

func (l Listed) perform(_ context.Context, consent *router.Consent) (erased int64, err error) {
	if consent != nil {
		return 0, errPartial
	}
	for database, keys := range l.Keys {
		var clients, reserved [][]byte
		for _, key := range keys {
			if router.Reserved(key) {
				reserved = append(reserved, key)
			} else {
				clients = append(clients, key)
			}
		}
		if len(clients) > 0 {
			var deleted int64
			deleted, err = l.Server.Delete(l.Fence, database, clients)
			if erased += deleted; l.Erased != nil {
				l.Erased(deleted)
			}
		}
		if err == nil && len(reserved) > 0 {
			_, err = l.Server.Delete(l.Fence, database, reserved)
		}
		if err != nil {
			break
		}
	}
	return erased, err
}

// Selected lists some databases, and deletes the keys that it chooses, a batch at
// a time and behind a fence.
type Selected struct {
	Server    keyspace.Server
	Fence     keyspace.Fence
	Databases []int
	// Choose returns the keys of a batch that are to go. An error ends the act.
	Choose func(keyspace.Batch) ([][]byte, error)
	// Erased, unless nil, is told how many keys each batch found and deleted.
	Erased func(keys int64)
}

func (s Selected) describe() (addr, name string) { return s.Server.Addr(), "delete" }

func (s Selected) perform(ctx context.Context, consent *router.Consent) (erased int64, err error) {
	if consent != nil {
		return 0, errPartial
	}
	err = each(s.Server.List(s.Databases), func(batch keyspace.Batch) error {
		keys, err := s.Choose(batch)
		if err != nil {
			return err
		}
		deleted, err := Listed{s.Server, s.Fence, map[int][][]byte{batch.Database: keys}, s.Erased}.perform(ctx, nil)
		erased += deleted
		return err
	})
	return erased, err
}

// Overwrite has a server replace all its keys with another's, as REPLICAOF does.
type Overwrite struct {
	Addr string
	// Keys is how many keys of clients the server has.
	Keys int64
	// Order sends the command. It must first check, on the same connection, that
	// the server is still the process which the proof is about.
	Order func(context.Context) error
}

func (o Overwrite) describe() (addr, name string) { return o.Addr, "overwrite" }

func (o Overwrite) perform(ctx context.Context, consent *router.Consent) (int64, error) {
	if consent != nil && (consent.Addr != o.Addr || outgrows(o.Keys, consent.Keys.Total())) {
		return 0, fmt.Errorf("server %s, with %d keys, %w: that was %s with %v", o.Addr, o.Keys, ErrLapsed, consent.Addr, consent.Keys)
	}
	if err := o.Order(ctx); err != nil {
		return 0, err
	}
	return o.Keys, nil
}
