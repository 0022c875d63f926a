package proxy

import (
	"ringproxy/ring"
	"ringproxy/router"
)

// slotChange says that some slots of a Redis Cluster have gone from one primary to another.
type slotChange struct {
	from, to string
	// deposed says that from was replaced, so that the slots did not migrate.
	deposed bool
}

// slotChanges compares two layouts. Their nodes are named by address, so only the slots tell a
// failover from a migration. A replaced primary may be listed for a while longer, without slots.
func slotChanges(before, after *router.Pool) (changes []slotChange) {
	owning := map[string]bool{}
	for _, r := range after.Slots {
		owning[r.Node] = true
	}
	seen, now := map[slotChange]bool{}, slotOwners(after)
	for slot, from := range slotOwners(before) {
		c := slotChange{from: from, to: now[slot]}
		if from == "" || from == c.to || seen[c] {
			continue
		}
		seen[c] = true
		c.deposed = !owning[from] && (after.Node(from) == nil || before.Node(c.to) == nil)
		changes = append(changes, c)
	}
	return changes
}

// slotOwners returns each slot's node, which is "" until a seed has answered.
func slotOwners(pool *router.Pool) []string {
	owners := make([]string, ring.SlotCount)
	for _, r := range pool.Slots {
		for slot := r.First; slot <= r.Last; slot++ {
			owners[slot] = r.Node
		}
	}
	return owners
}
