package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"ringproxy/internal/backend"
	"ringproxy/internal/keyspace"
	"ringproxy/internal/protocol"
	"ringproxy/router"
)

const (
	// defaultLinkWaitLimit is how long a replica may go without a sign of getting
	// its first copy, and longestLink how long that copy may take.
	defaultLinkWaitLimit = 15 * time.Second
	longestLink          = 30 * time.Minute
	// mostFullCopies for each replica show that one cannot load what it is sent.
	mostFullCopies = 3
	// linkPoll is the pause between two looks at the replicas.
	linkPoll = 100 * time.Millisecond
	// lookWait bounds one look at a server.
	lookWait = 2 * time.Second
)

// witness is a replica of a new node that had every key at the last check.
type witness struct {
	addr, runID string
	// name is how its primary lists it, or "" if address translation hides that.
	name                  string
	primary, primaryRunID string
}

// linking is the wait for one replica's first link.
type linking struct {
	began, lastSign time.Time
	fullCopies      int64 // that its primary had made at the start
}

// receivingNodes returns the receivers that have replicas.
func (c *copier) receivingNodes(pool *router.Pool) []router.Node {
	return slices.DeleteFunc(rebase(c.other, pool).Nodes, func(n router.Node) bool {
		return len(n.Replicas) == 0 || !slices.Contains(c.receivers, n.Addr)
	})
}

// needsAll reports whether the switch waits for every replica of a receiver. A
// cold move is the way out of an outage, and brings an old node nothing.
func (c *copier) needsAll(node router.Node) bool {
	return c.pool.SyncReplication && (c.joining(node.Addr) || !c.options.Cold)
}

// look returns a server's INFO, and the address at which it answered.
func (c *copier) look(addr string) (info protocol.Info, reached string, err error) {
	ctx, cancel := context.WithTimeout(c.ctx, lookWait)
	defer cancel()
	conn, err := backend.Open(ctx, c.pool, addr)
	if err != nil {
		return nil, "", err
	}
	defer conn.Close()
	info, err = conn.Info(ctx)
	return info, conn.RemoteAddr().String(), err
}

func (c *copier) unlinked(pool *router.Pool) (waitingFor string, err error) {
	for _, node := range c.receivingNodes(pool) {
		// Under async a new node's replicas are waited for too, but fail nothing.
		if !c.needsAll(node) && (!c.joining(node.Addr) || c.options.Cold) {
			continue
		}
		primary, _, err := c.look(node.Addr)
		if err != nil {
			return "", fmt.Errorf("server %s: %w", node.Addr, err)
		}
		for _, addr := range node.Replicas {
			linked, err := c.checkLink(node, primary, addr)
			if err != nil && !c.needsAll(node) {
				continue
			} else if err != nil {
				return "", refuse("under replication: sync the keys must reach every replica, but replica %s of node %q %w; %s, or leave that replica out",
					addr, node.Name, err, c.linkRemedy(node, err))
			}
			if !linked {
				waitingFor = fmt.Sprintf("replica %s of node %s", addr, node.Name)
			}
		}
	}
	return waitingFor, nil
}

var errUnattached = errors.New("has keys that cannot be shown to be copies of what its primary has now, so it was left alone")

// linkRemedy allows for status, which lists no node that has yet to join.
func (c *copier) linkRemedy(node router.Node, cause error) string {
	switch {
	case !c.joining(node.Addr):
		return "see proxyctl status"
	case errors.Is(cause, errUnattached):
		return "if the primary restarted during the move, they are the move's earlier copies. To see and erase them, repeat the change with --flush"
	}
	return "see its log and the leader's, and repeat the change"
}

// checkLink fails once there is no more hope that a replica will link.
func (c *copier) checkLink(node router.Node, primary protocol.Info, addr string) (linked bool, err error) {
	replica, _, err := c.look(addr)
	if err == nil && replica.Get("master_link_status") == "up" && replica.Get("master_replid") == primary.Get("master_replid") {
		delete(c.linking, addr)
		return true, nil
	}
	wait := c.linking[addr]
	if wait == nil {
		wait = &linking{began: time.Now(), lastSign: time.Now(), fullCopies: primary.Int("sync_full")}
		c.linking[addr] = wait
	}
	var cause error
	switch {
	case err != nil && !c.needsAll(node):
		return false, err
	case err != nil:
		cause = fmt.Errorf("does not answer: %w", err)
	case replica.Get("role") != "slave" && len(replica.Keys()) > 0:
		cause = errUnattached
	case replica.Get("role") != "slave":
		cause = errors.New("could not be attached")
	case primary.Int("sync_full")-wait.fullCopies > int64(mostFullCopies*len(node.Replicas)):
		return false, errors.New("keeps failing to load its primary's data, as its log should explain")
	case replica.Int("master_sync_in_progress") == 1 || replica.Int("loading") == 1 || preparesCopy(primary):
		wait.lastSign = time.Now()
	default:
		cause = errors.New("has no link to its primary")
	}
	switch {
	case time.Since(wait.began) > longestLink:
		return false, fmt.Errorf("has not finished its first copy in %v", longestLink)
	case time.Since(wait.lastSign) > c.linkWaitLimit:
		return false, cause
	}
	return false, nil
}

// preparesCopy reports whether a primary owes some replica its first copy.
func preparesCopy(primary protocol.Info) bool {
	for i := range primary.Int("connected_slaves") {
		if primary.Parts(fmt.Sprint("slave", i)).Get("state") != "online" {
			return true
		}
	}
	return false
}

func (c *copier) secure(pool *router.Pool) (witnesses []witness, err error) {
	for _, node := range c.receivingNodes(pool) {
		for _, addr := range node.Replicas {
			err := c.awaitReplica(node.Addr, addr, slices.Contains(node.InSync, addr) || c.needsAll(node))
			if err != nil {
				return nil, err
			}
			if replica := c.replicas[addr]; replica != nil && c.joining(node.Addr) {
				witnesses = append(witnesses, replica.witness)
			}
		}
	}
	needed := c.receivers
	if !c.options.Cold {
		needed = union(c.givers, c.receivers)
	}
	_ = onEach(needed, func(addr string) error {
		if server, ok := c.servers[addr].(*keyspace.Redis); ok && pool.Move.Hold {
			server.AnnounceLastCopy(c.markerKey(), pool.Epoch)
		}
		return nil
	})
	if err := c.readMeters(needed); err != nil || c.options.Cold {
		return witnesses, err
	}
	return witnesses, cmp.Or(c.keepNonces(), c.vetRooms(), c.vetFlushes(), c.vetDatabases())
}

// replica is a connection to one that is replicating a receiver.
type replica struct {
	*keyspace.Redis
	witness witness
}

// awaitReplica waits until a replica has all that its primary has. One that is
// not needed gets a single chance, and is then forgotten.
func (c *copier) awaitReplica(primary, addr string, needed bool) (err error) {
	r, tried := c.replicas[addr]
	if r == nil && tried && !needed {
		return nil
	}
	if r == nil {
		r, err = c.dialReplica(primary, addr)
	}
	replicating := needed
	if err == nil && !needed {
		replicating, err = r.Replicating()
	}
	if err == nil && replicating {
		err = c.servers[primary].(*keyspace.Redis).AwaitReplica(r.Redis)
	}
	if err == nil && replicating {
		c.replicas[addr] = r
		return nil
	}
	if r != nil {
		r.Close()
	}
	if c.replicas[addr] = nil; err == nil {
		delete(c.replicas, addr) // it answers, and may have linked by the next check
	}
	if !needed {
		return nil
	}
	return err
}

func (c *copier) dialReplica(primary, addr string) (*replica, error) {
	server, err := keyspace.DialRedis(c.ctx, c.pool, addr)
	if err != nil {
		return nil, err
	}
	r := &replica{server, witness{addr: addr, primary: primary, primaryRunID: c.identities[primary]}}
	if r.witness.runID, err = server.Identity(); err != nil || !c.joining(primary) {
		return r, err
	}
	_, reached, err := c.look(addr)
	if err != nil {
		return r, err
	}
	info, _, err := c.look(primary)
	for _, listed := range info.Replicas() {
		if listed.Name == addr || listed.Name == reached {
			r.witness.name = listed.Name
		}
	}
	return r, err
}

// enlist puts the witnesses in sync, in a topology that has just switched, so that
// the first write waits for them and the first failure promotes one.
func enlist(topology *router.Topology, pool *router.Pool, witnesses []witness) error {
	if len(witnesses) == 0 {
		return nil
	}
	return topology.ChangePrimaries(pool.Name, func(recorded *router.Primaries) {
		for _, w := range witnesses {
			node := &pool.Nodes[slices.Index(addrs(&pool.Placement), w.primary)]
			if !slices.Contains(node.InSync, w.addr) {
				node.InSync = append(node.InSync, w.addr)
			}
			recorded.RunIDs[w.primary], recorded.RunIDs[w.addr] = w.primaryRunID, w.runID
			if w.name != "" {
				recorded.Names[w.addr] = w.name
			}
		}
	})
}
