package move

// A move reads each of its servers' eviction counters when it begins, as it goes
// and when it ends. The readings are kept in its record, so the count outlasts a
// leader, and a gap in them is reported as an unknown loss.

import (
	"cmp"
	"maps"
	"slices"

	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// readings has the newest of each server, by address.
type readings map[string]router.Meter

// readMemory asks a server how full it is, and notes its counters.
func (f *fleet) readMemory(addr string) (keyspace.Memory, error) {
	turn := f.reading[addr] // so that no reading is noted after a later one
	turn.Lock()
	defer turn.Unlock()
	memory, err := f.servers[addr].Memory()
	if err == nil {
		f.progress.read(addr, router.Meter{
			Process: memory.Process, Started: memory.Started, Evictions: memory.Evictions, Input: memory.Input,
			Evicts:     memory.Limit > 0 && memory.Evicts,
			Replicated: f.pool.SyncReplication && !f.pool.PromoteAny && (hasReplicas(&f.pool.Placement, addr) || hasReplicas(&f.other, addr)),
		})
	}
	return memory, err
}

// readMeters notes the counters of those of the servers that answered.
func (f *fleet) readMeters(list []string) error {
	return onEach(f.reached(list), func(addr string) error {
		_, err := f.readMemory(addr)
		return err
	})
}

// startMeters returns the meters of a move that begins now, or began with some
// earlier counts of evictions.
func (f *fleet) startMeters(earlier map[string]int64) map[string]router.Meter {
	meters := f.progress.readings()
	for _, addr := range f.involved() {
		meter, read := meters[addr]
		count, counted := earlier[addr]
		switch node := f.pool.Node(nameAt(&f.pool.Placement, addr)); {
		case read && counted:
			meter.Evicted = max(meter.Evictions-count, 0)
			meters[addr] = meter
		case !read && (node == nil || !node.Drained):
			meters[addr] = router.Meter{Gap: "did not answer when the move began"}
		}
	}
	return meters
}

// observe brings a record's meters up to date.
func observe(record *router.MoveRecord, latest readings) {
	if record.Meters == nil {
		record.Meters = map[string]router.Meter{}
	}
	for addr, now := range latest {
		meter, followed := record.Meters[addr]
		switch {
		case !followed:
			meter = router.Meter{Replicated: true}
			if now.Evictions > 0 {
				meter.Gap = "was not followed from the start"
			}
		case meter.Run() != now.Run():
			meter.Gap = cmp.Or(meter.Gap, restartGap)
		case now.Gap != "" || wasReset(meter, now):
			meter.Gap = cmp.Or(meter.Gap, resetGap)
		default:
			meter.Evicted += now.Evictions - meter.Evictions
		}
		meter.Process, meter.Started, meter.Evictions, meter.Input = now.Process, now.Started, now.Evictions, now.Input
		meter.Evicts, meter.Received = meter.Evicts || now.Evicts, meter.Received || now.Received
		record.Meters[addr] = meter
	}
}

const (
	restartGap = "restarted"
	resetGap   = "had its statistics reset"
)

func wasReset(before, now router.Meter) bool {
	return before.Run() == now.Run() && (now.Evictions < before.Evictions || now.Input < before.Input)
}

// forgetCopies clears the meters of the new servers, which had nothing of the
// pool's but the copies of an attempt that is over.
func forgetCopies(record *router.MoveRecord, joiners []string) {
	for _, addr := range joiners {
		meter := record.Meters[addr]
		meter.Evicted, meter.Gap = 0, ""
		record.Meters[addr] = meter
	}
}

// closeMeters notes each server that should have had a last reading, and has none.
// One that a switch took out of the pool was last read just before.
func closeMeters(record *router.MoveRecord, pool *router.Pool, last readings) {
	observe(record, last)
	for addr, meter := range record.Meters {
		left := record.Outcome == router.MoveSwitched && nameAt(record.Leftovers, addr) != "" && nameAt(&pool.Placement, addr) == ""
		if _, read := last[addr]; !read && !left {
			meter.Gap = cmp.Or(meter.Gap, "did not answer as a primary when the move ended")
			record.Meters[addr] = meter
		}
	}
}

// meteredLosses returns what the meters show. Until a switch, the keys of a new
// server are only copies, so what becomes of them is no loss.
func meteredLosses(record *router.MoveRecord, pool *router.Pool) (losses []router.MoveLoss) {
	for _, addr := range slices.Sorted(maps.Keys(record.Meters)) {
		abandoned := record.Outcome != "" && record.Outcome != router.MoveSwitched
		if abandoned && nameAt(&pool.Placement, addr) == "" && isNew(record, addr) {
			continue
		}
		meter := record.Meters[addr]
		loss := router.MoveLoss{Cause: router.LostEvicted, Addr: addr, Routine: !meter.Received}
		if meter.Evicted > 0 {
			loss.Keys, loss.What = meter.Evicted, "server "+addr+" evicted "+countKeys(meter.Evicted)+", by its own count, which includes any that clients' writes pushed out"
			losses = append(losses, loss)
		}
		loss.Keys, loss.Unknown = 0, true
		switch {
		case meter.Gap == "":
		case meter.Gap == restartGap || !meter.Replicated && meter.Gap != resetGap:
			loss.Cause, loss.What = router.LostServer, "server "+addr+" "+meter.Gap+", so it may have lost keys; their number is unknown"
			losses = append(losses, loss)
		case meter.Evicts:
			loss.What = "server " + addr + " " + meter.Gap + ", so it is unknown how many keys it evicted"
			losses = append(losses, loss)
		}
	}
	return losses
}

// isNew reports whether an abandoned move would have brought a server in.
func isNew(record *router.MoveRecord, addr string) bool {
	name := nameAt(record.Leftovers, addr)
	return name != "" && !slices.Contains(record.Kept, name)
}

func hasReplicas(p *router.Placement, addr string) bool {
	return slices.ContainsFunc(p.Nodes, func(n router.Node) bool { return n.Addr == addr && len(n.Replicas) > 0 })
}
