package redis

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"ringproxy/internal/acks"
	framing "ringproxy/internal/protocol"
	"ringproxy/proxy/internal/redis/cluster"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/ring"
	"ringproxy/router"
)

// witness is a primary that a client's WAIT or WAITAOF asks.
type witness struct {
	wire.Written
	// idle says that the client has written nowhere, so that any replica counts.
	idle bool
	// conn is used for nothing else, since a transaction on it would end a WATCH.
	conn *private
	// process is the run_id at its other end.
	process string
	// goal is an offset that covers the writes, or 0 until the server has told one.
	goal int64
	// marked says that conn has made a write after the client's, so that WAITAOF covers those.
	marked bool
	// inMemory and onDisk are the latest counts.
	inMemory, onDisk copies
}

// witnesses go by address.
type witnesses map[string]*witness

const (
	// waitSlice bounds each wait on a server, so that a silent one is noticed.
	waitSlice = time.Second
	// markKey is set and deleted at once, to give a connection a write of its own.
	markKey = router.ReservedPrefix + "wait"
)

var (
	errOtherProcess = errors.New("the server has restarted")
	// errNotYet is a server that cannot tell for now.
	errNotYet = wire.Unavailable("the server cannot count its copies")

	replicationRequest = resp.Request("INFO", "replication")
)

func unknownCommand(err error) bool {
	return err != nil && strings.HasPrefix(err.Error(), "ERR unknown command")
}

// update returns the witnesses of a client's writes, of which there is at least one.
func (all *witnesses) update(routes *router.Routes, primaries []wire.Written) []*witness {
	// A drained node's keys have been moved.
	primaries = slices.DeleteFunc(slices.Clone(primaries), func(p wire.Written) bool { return routes.Pool.PrimaryAt(p.Addr).Drained })
	idle := len(primaries) == 0
	if idle {
		for _, node := range serving(routes) {
			primaries = append(primaries, wire.Written{Addr: routes.Pool.Nodes[node].Addr})
		}
	}
	old := *all
	*all = make(witnesses, len(primaries))
	for _, p := range primaries {
		n := old[p.Addr]
		if delete(old, p.Addr); n == nil {
			n = new(witness)
		} else if p.Fresh {
			*n = witness{conn: n.conn, process: n.process}
		}
		n.Written, n.idle, (*all)[p.Addr] = p, idle, n
	}
	old.close()
	return slices.Collect(maps.Values(*all))
}

func (all witnesses) close() {
	for _, n := range all {
		if n.conn != nil {
			n.conn.close()
		}
	}
}

func (n *witness) have(onDisk bool) *copies {
	if onDisk {
		return &n.onDisk
	}
	return &n.inMemory
}

// await brings the count up to date until it is enough, or the time is up. A server that
// is away keeps the count that it last gave for these writes. It fails only if waiting is of no use.
func (n *witness) await(ctx context.Context, w *copyWait, routes *router.Routes) error {
	have := n.have(w.onDisk)
	if n.idle {
		*have = copies{}
	}
	for pause := firstPoll; ; pause = min(2*pause, slowestPoll) {
		err := n.connect(ctx, w.s.peer, routes)
		if err == nil && w.onDisk {
			err = n.countOnDisk(ctx, w, routes)
		} else if err == nil {
			err = n.countInMemory(ctx, w, routes)
		}
		if err != nil && ctx.Err() == nil && (errors.Is(err, wire.ErrFull) || !errors.Is(err, wire.ErrUnavailable)) {
			return err
		} else if w.done(*have) {
			return nil
		}
		select {
		case <-time.After(min(pause, time.Until(w.deadline))):
		case <-ctx.Done():
			return nil
		}
	}
}

func (w *copyWait) done(have copies) bool {
	return have.covers(w.wanted) || !time.Now().Before(w.deadline)
}

// slice returns the timeout of the next wait on a server, which is never 0.
func (w *copyWait) slice() string {
	return strconv.FormatInt(min(max(time.Until(w.deadline), 0), waitSlice).Milliseconds()+1, 10)
}

func (n *witness) connect(ctx context.Context, peer wire.Peer, routes *router.Routes) error {
	if n.conn == nil || !n.conn.alive() {
		conn, err := dial(ctx, peer, endpoint{n.Addr, wire.ConnMode{Database: uint16(routes.Pool.Database)}})
		if err != nil {
			return err
		}
		n.conn, n.marked = conn, false
		info, err := n.inform(ctx, routes, serverInfoRequest)
		if err != nil {
			conn.close()
			return err
		}
		n.process = info.Get("run_id")
	}
	if n.RunID != "" && n.RunID != n.process {
		return errOtherProcess
	}
	return nil
}

// ask returns the replies to some requests.
func (n *witness) ask(ctx context.Context, routes *router.Routes, requests ...[]byte) ([][]byte, error) {
	result := n.conn.call(ctx, waitSlice+lookTime+routes.Pool.WaitLimit(), slices.Concat(requests...), len(requests))
	return resp.Values(result.Reply), result.Err
}

// inform returns the reply to the last of some requests, which is an INFO.
func (n *witness) inform(ctx context.Context, routes *router.Routes, requests ...[]byte) (framing.Info, error) {
	replies, err := n.ask(ctx, routes, requests...)
	if err != nil {
		return nil, err
	}
	return readInfo(replies[len(replies)-1])
}

func readInfo(reply []byte) (framing.Info, error) {
	if err := lastingRefusal(reply); err != nil {
		return nil, err
	}
	info := framing.ParseInfo(string(resp.Text(reply)))
	if info.Get("role") == "slave" {
		return nil, errNotYet
	}
	return info, nil
}

// lastingRefusal returns the error in a reply, or errNotYet for one that may pass.
func lastingRefusal(reply []byte) error {
	passing := []string{"BUSY", "LOADING", "READONLY", "UNBLOCKED", "MASTERDOWN", "CLUSTERDOWN", "TRYAGAIN", "ERR WAITAOF cannot be used with replica"}
	if cluster.Redirected(reply).Kind != cluster.None || slices.ContainsFunc(passing, func(code string) bool { return resp.HasCode(reply, code) }) {
		return errNotYet
	}
	return refusal(reply)
}

// countInMemory takes its proof from INFO, as package acks does. WAIT only hurries the replicas.
func (n *witness) countInMemory(ctx context.Context, w *copyWait, routes *router.Routes) error {
	info, err := n.inform(ctx, routes, replicationRequest)
	if err != nil {
		return err
	} else if n.goal == 0 && !n.idle {
		n.goal = max(info.Int("master_repl_offset"), 1)
	}
	n.inMemory.replicas = int64(acks.Count(info, n.goal))
	if routes.HoldsPrimary(n.Addr) { // whose offset a planned failover needs to stand still
		return nil
	}
	requests := [][]byte{resp.Request("SPUBLISH", acks.Channel, "")}
	if clustered(routes) { // where that would not reach the replication stream
		requests = n.mark(routes)
	}
	for askFor, limit := w.wanted.replicas, w.slice(); !w.done(n.inMemory); requests = nil {
		replies, err := n.ask(ctx, routes, append(requests, resp.Request("WAIT", strconv.FormatInt(askFor, 10), limit), replicationRequest)...)
		if err != nil {
			return err
		} else if info, err = readInfo(replies[len(replies)-1]); err != nil {
			return err
		}
		n.inMemory.replicas = int64(acks.Count(info, n.goal))
		counted, waited := resp.Number(replies[len(replies)-2])
		if !waited {
			return nil // replicas also report by themselves, each second
		} else if askFor, limit = w.wanted.replicas, w.slice(); int64(counted) >= askFor {
			askFor, limit = int64(counted)+1, "1" // which makes the server ask them all the same
		}
	}
	return nil
}

// countOnDisk relies on the server's WAITAOF, since INFO does not tell what is on disk.
func (n *witness) countOnDisk(ctx context.Context, w *copyWait, routes *router.Routes) error {
	// Within MULTI the client's own command cannot block, and the server words any refusal.
	requests := [][]byte{multiRequest, w.frame, execRequest}
	if !n.marked && !n.idle {
		mark := n.mark(routes)
		if mark == nil || routes.HoldsPrimary(n.Addr) {
			return errNotYet
		}
		requests = append(mark, requests...)
	}
	for {
		replies, err := n.ask(ctx, routes, requests...)
		if err != nil {
			return err
		}
		last := replies[len(replies)-1]
		if size, only := resp.Open(last); size == 1 {
			last = only
		}
		for _, reply := range append(replies, last) {
			if err := lastingRefusal(reply); err != nil {
				return err
			}
		}
		counts := resp.Elements(last)
		if len(counts) != 2 {
			return errUnexpected
		}
		local, _ := resp.Number(counts[0])
		replicas, _ := resp.Number(counts[1])
		if n.marked, n.onDisk = true, (copies{int64(local), int64(replicas)}); w.done(n.onDisk) {
			return nil
		}
		requests = [][]byte{resp.AppendRequest(nil, w.args[0], w.args[1], w.args[2], []byte(w.slice()))}
	}
}

// mark returns a transaction that leaves nothing behind, yet reaches the replicas and the
// AOF. It returns nil for a node of a Redis Cluster that has no slot.
func (n *witness) mark(routes *router.Routes) [][]byte {
	const tagsPerSlot = 8 // enough for the numbers to reach every slot
	key := markKey
	for tag := 0; clustered(routes) && routes.Pool.Nodes[routes.Owner([]byte(key))].Addr != n.Addr; tag++ {
		if tag == tagsPerSlot*ring.SlotCount {
			return nil
		}
		key = markKey + "{" + strconv.Itoa(tag) + "}"
	}
	return [][]byte{multiRequest, resp.Request("SET", key, "", "PX", "1000"), resp.Request("DEL", key), execRequest}
}
