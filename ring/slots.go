package ring

import (
	"cmp"
	"fmt"
	"slices"
)

// SlotCount is the number of slots, as in Redis Cluster.
const SlotCount = 16384

const slotTag = "{}"

// SlotRange gives the slots from First to Last, inclusive, to the node of that name.
type SlotRange struct {
	First int    `json:"first"`
	Last  int    `json:"last"`
	Node  string `json:"node"`
}

// Slot returns the key's slot, as Redis's CLUSTER KEYSLOT does.
func Slot(key []byte) int { return int(crc16(Tag(key, slotTag)) % SlotCount) }

// AssignSlots shares the slots among nodes in proportion to their weights,
// taking as few as possible from the nodes that previous gives them to. With
// no previous table, each node gets one range.
func AssignSlots(previous []SlotRange, nodes []Node) []SlotRange {
	if len(nodes) == 0 {
		return nil
	}
	members := sortedMembers(nodes)
	owners := slotOwners(previous, members)
	room := slotQuotas(members, owners)
	for slot, m := range owners {
		if m != unowned && room[m] > 0 {
			room[m]--
		} else {
			owners[slot] = unowned
		}
	}

	var table []SlotRange
	taker := 0
	for slot, m := range owners {
		if m == unowned {
			for room[taker] == 0 {
				taker++
			}
			room[taker]--
			m = taker
		}
		if last := len(table) - 1; last >= 0 && table[last].Node == members[m].name {
			table[last].Last = slot
		} else {
			table = append(table, SlotRange{slot, slot, members[m].name})
		}
	}
	return table
}

const unowned = -1

// slotOwners returns the member that the table gives each slot to, or unowned.
func slotOwners(table []SlotRange, members []member) []int {
	owners := slices.Repeat([]int{unowned}, SlotCount)
	byName := indexByName(members)
	for _, r := range table {
		if m, ok := byName[r.Node]; ok {
			for slot := max(r.First, 0); slot <= min(r.Last, SlotCount-1); slot++ {
				owners[slot] = m
			}
		}
	}
	return owners
}

// slotQuotas returns each member's exact share of the slots, rounded down or
// up. Members that already own the extra slot are the first to be rounded up.
func slotQuotas(members []member, owners []int) []int {
	owned := make([]int, len(members))
	for _, m := range owners {
		if m != unowned {
			owned[m]++
		}
	}
	total := int64(totalWeight(members))
	quotas, spare := make([]int, len(members)), SlotCount
	var keepers, others []int
	for i, m := range members {
		share := int64(m.weight) * SlotCount
		quotas[i] = int(share / total)
		spare -= quotas[i]
		switch {
		case share%total == 0:
		case owned[i] > quotas[i]:
			keepers = append(keepers, i)
		default:
			others = append(others, i)
		}
	}
	for _, i := range append(keepers, others...)[:spare] {
		quotas[i]++
	}
	return quotas
}

func indexByName(members []member) map[string]int {
	byName := make(map[string]int, len(members))
	for i, m := range members {
		byName[m.name] = i
	}
	return byName
}

// slotPoints puts a point at the end of each range of a table, which must
// cover every slot once.
func slotPoints(members []member, table []SlotRange) ([]point, error) {
	table = slices.SortedFunc(slices.Values(table), func(a, b SlotRange) int { return cmp.Compare(a.First, b.First) })
	byName := indexByName(members)
	points := make([]point, len(table))
	next := 0
	for i, r := range table {
		m, known := byName[r.Node]
		switch {
		case !known:
			return nil, fmt.Errorf("slots %d-%d belong to %q, which is not a node", r.First, r.Last, r.Node)
		case r.First < 0 || r.First > r.Last || r.Last >= SlotCount:
			return nil, fmt.Errorf("slots %d-%d are not a range within 0-%d", r.First, r.Last, SlotCount-1)
		case r.First < next:
			return nil, fmt.Errorf("slot %d is assigned twice", r.First)
		case r.First > next:
			return nil, fmt.Errorf("slots %d-%d have no node", next, r.First-1)
		}
		points[i], next = newPoint(uint32(r.Last), m), r.Last+1
	}
	if next < SlotCount {
		return nil, fmt.Errorf("slots %d-%d have no node", next, SlotCount-1)
	}
	return points, nil
}
