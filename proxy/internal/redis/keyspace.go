package redis

import (
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

func readsKeyspace(spec *command.Spec) bool {
	return slices.Contains([]string{"scan", "keys", "dbsize", "randomkey"}, spec.Name)
}

// visible filters a node's keys, which are bulk strings, down to those that a
// client would find there. That leaves out reserved keys, and the copies that
// a move has made or has yet to delete. A Redis Cluster makes no copies.
func visible(routes *router.Routes, node int, keys [][]byte) [][]byte {
	return slices.DeleteFunc(keys, func(value []byte) bool { return hidden(routes, node, value) })
}

func hidden(routes *router.Routes, node int, value []byte) bool {
	key := resp.Text(value)
	return resp.IsNull(value) || router.Reserved(key) || !speaksFor(routes, routes.Pool.Nodes[node].Addr, key)
}

// keepVisible is visible for a node's array of keys, which it overwrites. It returns
// those that remain, one after another.
func keepVisible(routes *router.Routes, node int, array []byte) (keys []byte, count int) {
	_, elements := resp.Open(array)
	keys = elements[:0]
	for value, rest := resp.Cut(elements); value != nil; value, rest = resp.Cut(rest) {
		if !hidden(routes, node, value) {
			keys, count = append(keys, value...), count+1
		}
	}
	return keys, count
}

func appendList(dst []byte, values [][]byte) []byte {
	dst = redcon.AppendArray(dst, len(values))
	for _, value := range values {
		dst = append(dst, value...)
	}
	return dst
}

func planKeys(r request, routes *router.Routes) plan {
	parts := toEveryNode(routes, r.frame)
	return plan{parts, func(results []wire.Result) []byte {
		if err := problem(results...); err != nil {
			return failure(err)
		}
		pieces, total := make([][]byte, 1+len(results)), 0
		for i, result := range results {
			keys, count := keepVisible(routes, parts[i].node, result.Reply)
			pieces[1+i], total = keys, total+count
		}
		pieces[0] = redcon.AppendArray(nil, total)
		return slices.Concat(pieces...)
	}}
}

// markerCounts asks each node whether the client's database holds the marker,
// the owner records, the stamp and the journal, if the pool has them.
func markerCounts(routes *router.Routes) []part {
	if routes.Marker == "" {
		return nil
	}
	return toEveryNode(routes, resp.Request(append([]string{"EXISTS", router.RivalKey, router.JournalKey}, routes.LastingKeys()...)...))
}

func planSize(r request, routes *router.Routes) plan {
	if routes.Pool.Move != nil || routes.Pool.LastMove.Running() {
		return planSizeInMove(r, routes)
	}
	sizes := toEveryNode(routes, r.frame)
	return plan{slices.Concat(sizes, markerCounts(routes)), func(results []wire.Result) []byte {
		if err := problem(results...); err != nil {
			return failure(err)
		}
		return redcon.AppendInt(nil, int64(max(0, sum(results[:len(sizes)])-sum(results[len(sizes):]))))
	}}
}

// A DBSIZE during a move lists about sizeSample keys in all, and at least
// leastSample of each node.
const sizeSample, leastSample = 10_000, 100

// planSizeInMove leaves out the copies that a move has made or has yet to delete. It
// counts the keys of a small node, and takes a large one to be like its sample.
func planSizeInMove(r request, routes *router.Routes) plan {
	nodes := serving(routes)
	sample := resp.Request("SCAN", "0", "COUNT", strconv.Itoa(max(sizeSample/len(nodes), leastSample)))
	parts := toEveryNode(routes, r.frame, sample)
	return plan{slices.Concat(parts, markerCounts(routes)), func(results []wire.Result) []byte {
		total := 0
		for i, node := range nodes {
			counts := []wire.Result{results[2*i]}
			if len(results) > len(parts) {
				counts = append(counts, results[len(parts)+i])
			}
			if err := problem(counts...); err != nil {
				return failure(err)
			}
			size := max(0, sum(counts[:1])-sum(counts[1:]))
			next, keys, listed := readScan(results[2*i+1].Reply) // which an ACL may deny
			keys = slices.DeleteFunc(keys, func(key []byte) bool { return router.Reserved(resp.Text(key)) })
			sampled, served := len(keys), len(visible(routes, node, keys))
			if listed && next == 0 {
				size = served
			} else if sampled > 0 {
				size = size * served / sampled
			}
			total += size
		}
		return redcon.AppendInt(nil, int64(total))
	}}
}

// planRandomKey picks among one key of each node. If a node's pick is hidden,
// the first keys of a scan stand in.
func planRandomKey(r request, routes *router.Routes, d resp.Dialect) plan {
	parts := toEveryNode(routes, r.frame, resp.Request("SCAN", "0"))
	return plan{parts, func(results []wire.Result) []byte {
		var picks [][]byte
		for i := 0; i < len(parts); i += 2 {
			if problem(results[i:i+2]...) == nil {
				_, scanned, _ := readScan(results[i+1].Reply)
				keys := visible(routes, parts[i].node, append([][]byte{results[i].Reply}, scanned...))
				picks = append(picks, keys[:min(1, len(keys))]...)
			}
		}
		if len(picks) > 0 {
			return picks[rand.N(len(picks))]
		} else if err := problem(results...); err != nil {
			return failure(err)
		}
		return d.AppendNull(nil)
	}}
}
