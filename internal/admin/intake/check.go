package intake

import (
	"context"
	"fmt"
	"time"

	"ringproxy/ha/owner"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/backend"
	"ringproxy/internal/erase"
	"ringproxy/internal/keyspace"
	"ringproxy/internal/protocol"
	"ringproxy/internal/tools/plan"
	"ringproxy/router"
)

// askWait bounds a brief question to one server.
const askWait = 2 * time.Second

// check is what the newcomers of one change are judged by.
type check struct {
	Options
	cluster string
	census  census
}

func (c *check) review(ctx context.Context, n plan.Newcomer) (Review, error) {
	identity := c.census.identity(n)
	shared, seated, err := c.census.sharing(n)
	if err == nil {
		err = c.census.vetAliases(n, identity)
	}
	switch {
	case err != nil || n.Role == plan.Replica && seated:
		return Review{}, err
	case identity == "" && n.Role == plan.Replica:
		return reviewNameless(ctx, n)
	case identity == "" || n.Role == plan.Founder: // a move refuses the one, and nothing erases the other
		return Review{}, nil
	}
	var info protocol.Info
	if n.Pool.Protocol == router.Redis {
		if info, err = ask(ctx, n.Pool, n.Addr); err != nil {
			return Review{}, fmt.Errorf("server %s: %w", n.Addr, err)
		}
	}
	empty := erase.Empty{Pool: n.Pool, Addr: n.Addr, Spared: shared, OnlyListed: true}
	if n.Role == plan.Replica {
		if linked, err := vetLink(ctx, n, info); linked || err != nil {
			return Review{}, err
		}
		empty.Spared, empty.OnlyListed = nil, false // replication replaces every database
	} else if info.Get("role") == "slave" {
		return Review{}, keyspace.ReplicaRefusal(n.Addr)
	}
	found, err := empty.Survey(ctx)
	if err == nil && found.Identity != identity {
		err = fmt.Errorf("server %s has just restarted; try again", n.Addr)
	}
	if err == nil {
		err = owner.VetServer(ctx, c.cluster, n.Pool, found, c.TakeOver)
	}
	if err == nil {
		err = c.vetMarkers(found)
	}
	switch {
	case err != nil || len(found.Keys) == 0:
		return Review{}, err
	case !c.Flush && n.Role == plan.Replica:
		return Review{}, fmt.Errorf("replica %s is not empty, and attaching it would erase its %v; check the address, or pass --flush to erase them", n.Addr, found.Keys)
	case !c.Flush:
		return Review{}, fmt.Errorf("server %s is not empty: it has %v; check the address, or pass --flush to erase them", n.Addr, found.Keys)
	}
	shown := api.Erasure{Consent: found.Consent(), Replicas: int(info.Int("connected_slaves"))}
	return Review{Erasures: []Erasure{{Erasure: shown, act: empty}}}, nil
}

func unchecked(n plan.Newcomer, why string) Review {
	return Review{Notes: []string{fmt.Sprintf("pool %s: replica %s of node %s %s, so it was not checked; it will be attached only if it is empty or a copy of its primary, and otherwise set aside",
		n.Pool.Name, n.Addr, n.Node.Name, why)}}
}

func ask(ctx context.Context, pool *router.Pool, addr string) (protocol.Info, error) {
	ctx, cancel := context.WithTimeout(ctx, askWait)
	defer cancel()
	conn, err := backend.Open(ctx, pool, addr)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.Info(ctx)
}

// vetLink reports whether a new replica is replicating its primary already. It
// fails if it is the other way round, when emptying one would empty both.
func vetLink(ctx context.Context, n plan.Newcomer, replica protocol.Info) (linked bool, err error) {
	primary, err := ask(ctx, n.Pool, n.Node.Addr)
	if err != nil || primary.Get("master_replid") != replica.Get("master_replid") {
		return false, nil // nothing shows that its keys are a copy
	}
	if replica.Get("role") == "master" && primary.Get("role") == "slave" {
		return false, fmt.Errorf("%s replicates %s, which is listed as its replica; swap the two addresses", n.Node.Addr, n.Addr)
	}
	return replica.Get("master_link_status") == "up", nil
}

// vetMarkers fails on the marker of another cluster, in any database. It also
// fails on one of this cluster if the keys may be those of a server that could not
// be asked who it is.
func (c *check) vetMarkers(found erase.Contents) error {
	if c.TakeOver {
		return nil
	}
	for _, keys := range found.Reserved {
		for _, key := range keys {
			if cluster, isMarker := router.MarkerCluster(key); isMarker && cluster != c.cluster {
				return fmt.Errorf("server %s, with %v, carries the marker %s of another cluster, which may still be using it; if it is not, pass --take-over",
					found.Addr, found.Keys, keyspace.Quote([]byte(key)))
			}
			if s, silent := c.census.silentOwner(c.cluster, key); silent && len(found.Keys) > 0 {
				return fmt.Errorf("server %s, with %v, has served pool %q, and may be the same as %s, which does not answer; if it is not, pass --take-over",
					found.Addr, found.Keys, s.Pool.Name, s.Addr)
			}
		}
	}
	return nil
}
