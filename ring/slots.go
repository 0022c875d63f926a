package ring

import (
	"bytes"
	"cmp"
	"fmt"
	"slices"
)

// SlotCount is the number of slots, as in Redis Cluster.
const SlotCount = 16384

// codisSlotCount is the number of slots under Codis.
const codisSlotCount = 1024

const slotTag = "{}"

// SlotRange gives the slots from First to Last, inclusive, to the node of that name.
type SlotRange struct {
	First int    `json:"first"`
	Last  int    `json:"last"`
	Node  string `json:"node"`
}

// Slot returns the key's slot, as Redis's CLUSTER KEYSLOT does.
func Slot(key []byte) int { return int(crc16(Tag(key, slotTag)) % SlotCount) }

// SlotCount returns the number of slots in the distribution's table, or 0 if it has none.
func (d Distribution) SlotCount() int {
	switch d {
	case Slots:
		return SlotCount
	case Codis:
		return codisSlotCount
	default:
		return 0
	}
}

// Slot returns the key's slot, under a distribution that has slots.
func (d Distribution) Slot(key []byte) int {
	if d == Codis {
		return int(hashCodis.sum(key) % codisSlotCount)
	}
	return Slot(key)
}

// codisTag is Tag as Codis has it: an empty tag counts, so "a{}b" is in slot 0.
func codisTag(key []byte) []byte {
	if _, rest, opened := bytes.Cut(key, []byte(slotTag[:1])); opened {
		if tag, _, closed := bytes.Cut(rest, []byte(slotTag[1:])); closed {
			return tag
		}
	}
	return key
}

// AssignSlots is Slots.AssignSlots.
func AssignSlots(previous []SlotRange, nodes []Node) []SlotRange {
	return Slots.AssignSlots(previous, nodes)
}

// AssignSlots shares the slots among nodes in proportion to their weights,
// taking as few as possible from the nodes that previous gives them to. With
// no previous table, each node gets one range. It returns nil for a
// distribution that has no slots.
func (d Distribution) AssignSlots(previous []SlotRange, nodes []Node) []SlotRange {
	if len(nodes) == 0 {
		return nil
	}
	members := sortedMembers(nodes)
	owners := slotOwners(previous, members, d.SlotCount())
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
func slotOwners(table []SlotRange, members []member, count int) []int {
	owners := slices.Repeat([]int{unowned}, count)
	byName := indexByName(members)
	for _, r := range table {
		if m, ok := byName[r.Node]; ok {
			for slot := max(r.First, 0); slot <= min(r.Last, count-1); slot++ {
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
	quotas, spare := make([]int, len(members)), len(owners)
	var keepers, others []int
	for i, m := range members {
		share := int64(m.weight) * int64(len(owners))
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
func slotPoints(members []member, table []SlotRange, count int) ([]point, error) {
	table = slices.SortedFunc(slices.Values(table), func(a, b SlotRange) int { return cmp.Compare(a.First, b.First) })
	byName := indexByName(members)
	points := make([]point, len(table))
	next := 0
	for i, r := range table {
		m, known := byName[r.Node]
		switch {
		case !known:
			return nil, fmt.Errorf("slots %d-%d belong to %q, which is not a node", r.First, r.Last, r.Node)
		case r.First < 0 || r.First > r.Last || r.Last >= count:
			return nil, fmt.Errorf("slots %d-%d are not a range within 0-%d", r.First, r.Last, count-1)
		case r.First < next:
			return nil, fmt.Errorf("slot %d is assigned twice", r.First)
		case r.First > next:
			return nil, fmt.Errorf("slots %d-%d have no node", next, r.First-1)
		}
		points[i], next = newPoint(uint32(r.Last), m), r.Last+1
	}
	if next < count {
		return nil, fmt.Errorf("slots %d-%d have no node", next, count-1)
	}
	return points, nil
}
