package erase

import (
	"context"
	"time"

	"golang.org/x/sync/errgroup"

	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// Servers are asked who they are mostAsked at a time, for identifyWait each.
const (
	mostAsked    = 128
	identifyWait = 2 * time.Second
)

// Member is an address in a pool, and the process that answers there.
type Member struct {
	Pool       *router.Pool
	Node, Addr string
	// Identity is empty if the server did not answer.
	Identity string
}

// Identify fills in the identity of each member. Comparing those is the only way
// to tell that a server about to be erased is in use under another address.
func Identify(ctx context.Context, members []Member) {
	var askers errgroup.Group
	askers.SetLimit(mostAsked)
	for i := range members {
		askers.Go(func() error {
			ctx, cancel := context.WithTimeout(ctx, identifyWait)
			defer cancel()
			server, err := keyspace.Dial(ctx, members[i].Pool, members[i].Addr)
			if err == nil {
				members[i].Identity, err = server.Identity()
			}
			return err
		})
	}
	_ = askers.Wait() // a failure shows as an empty identity
}

// Twins returns the pairs of members that are one process under two addresses.
// Giving one address twice is a choice, of which loading the topology has warned.
func Twins(members []Member) (pairs [][2]Member) {
	first := map[string]Member{}
	for _, m := range members {
		switch twin, seen := first[m.Identity]; {
		case m.Identity == "":
		case !seen:
			first[m.Identity] = m
		case twin.Addr != m.Addr:
			pairs = append(pairs, [2]Member{twin, m})
		}
	}
	return pairs
}
