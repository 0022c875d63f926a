package survey

import (
	"bytes"
	"context"
	"strconv"
	"sync"

	"ringproxy/internal/backend"
	"ringproxy/internal/protocol"
	"ringproxy/ring"
	"ringproxy/router"
)

// Refusal is why a server refuses writes, and what to do about it.
type Refusal struct{ Cause, Remedy string }

// refusals has those of Redis, by the first word of its error.
var refusals = map[string]*Refusal{
	"MISCONF": {"it cannot save to its disk (MISCONF)",
		"free space or repair the permissions in its folder, which its log names, and run BGSAVE there; for a cache, set stop-writes-on-bgsave-error no"},
	"OOM": {"it is at maxmemory and can evict nothing (OOM)",
		"raise its maxmemory, delete keys or add a node; for a cache, set maxmemory-policy allkeys-lru"},
	"NOREPLICAS": {"it has fewer good replicas than its min-replicas-to-write (NOREPLICAS)",
		"bring its replicas back, or lower min-replicas-to-write"},
	"READONLY": {"it is a replica of another server (READONLY)",
		"give the node the address of its primary, or if this server should be that, run REPLICAOF NO ONE there"},
	"NOPERM": {"its ACL denies the pool's user a SET (NOPERM)",
		"allow backend_user the write commands, and the keys of your apps and " + router.ReservedPrefix + "*, with ACL SETUSER"},
	"LOADING":     {"it is loading its data (LOADING)", "wait; its INFO shows the progress"},
	"BUSY":        {"a script has been running for too long (BUSY)", "wait, or run SCRIPT KILL or FUNCTION KILL there"},
	"CLUSTERDOWN": {"its Redis Cluster is down (CLUSTERDOWN)", "see what is wrong with: redis-cli --cluster check ADDR"},
}

// tryWrite queues a SET in a transaction and discards it. Redis makes all its
// checks as it queues, so it refuses that SET when it would refuse any.
func (v *visitor) tryWrite(ctx context.Context, target Target, info protocol.Info) (*Refusal, error) {
	// MULTI goes alone, because the SET would run if it were denied.
	if _, err := v.conn.Do(ctx, "MULTI"); backend.Refused(err) {
		return v.infer(ctx, info)
	} else if err != nil {
		return nil, err
	}
	var p protocol.Pipeline
	key := probeKey(target)
	p.Add("SET", key, "", "XX")
	p.Add("GET", key)
	p.Add("DISCARD")
	replies, err := v.conn.Run(ctx, &p)
	if err != nil {
		return nil, err
	}
	set, get, discard := replies[0], replies[1], replies[2]
	if discard.Failed() {
		defer v.hangUp() // which ends the transaction too
	}
	if !set.Failed() {
		return nil, nil
	}
	// A user who is kept to the keys of an app may well write those.
	keptToOtherKeys := set.Says("NOPERM") && !bytes.Contains(set.Text, []byte("command")) && get.Says("NOPERM")
	if refusal := refusals[protocol.Code(set.Text)]; refusal != nil && !keptToOtherKeys {
		return refusal, nil
	}
	return v.infer(ctx, info)
}

// infer does without the SET, for a server that does not let it be tried.
func (v *visitor) infer(ctx context.Context, info protocol.Info) (*Refusal, error) {
	limit := info.Int("maxmemory")
	switch {
	case info.Get("slave_read_only") == "1":
		return refusals["READONLY"], nil
	case info.Get("min_slaves_good_slaves") == "0":
		return refusals["NOREPLICAS"], nil
	case limit > 0 && info.Get("maxmemory_policy") == "noeviction" && info.Int("used_memory")-info.Int("mem_not_counted_for_evict") > limit:
		return refusals["OOM"], nil
	}
	var p protocol.Pipeline
	p.Add("PING") // refused along with writes while the server cannot save
	replies, err := v.conn.Run(ctx, &p)
	if err != nil || !replies[0].Failed() || replies[0].Says("NOPERM") {
		return nil, err
	}
	return refusals[protocol.Code(replies[0].Text)], nil
}

// probeKey returns a key that never exists, and that the server would not redirect.
func probeKey(target Target) string {
	const name = router.ReservedPrefix + "probe"
	if target.Pool.Protocol != router.RedisCluster {
		return name
	}
	return name + "{" + strconv.Itoa(slotTags()[target.Slot]) + "}"
}

// slotTags has a number that hashes to each slot.
var slotTags = sync.OnceValue(func() []int {
	tags := make([]int, ring.SlotCount)
	for n, missing := 1, len(tags); missing > 0; n++ {
		if slot := ring.Slot([]byte(strconv.Itoa(n))); tags[slot] == 0 {
			tags[slot] = n
			missing--
		}
	}
	return tags
})
