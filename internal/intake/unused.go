package intake

import (
	"context"

	"ringproxy/internal/erase"
	"ringproxy/router"
)

// VetUnused fails if a running cluster other than the given one has its owner record on
// a server. It takes router.OwnerSilence if the server has a record of a stopped one.
func VetUnused(ctx context.Context, cluster string, pool *router.Pool, found erase.Contents) error {
	return (&check{Options: Options{TakeOver: true}, cluster: cluster}).vetOwners(ctx, pool, found)
}
