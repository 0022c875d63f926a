package adopt

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/dustin/go-humanize"

	"ringproxy/ring"
	"ringproxy/router"
)

// trySlots learns a slot table from the keys, whatever the assignment.
func (s *search) trySlots(m method) {
	d := m.distribution
	t := newTable(s.familiesUnder(m.tag), d.SlotCount(), d.Slot)
	owners := t.filled()
	if dealt := s.dealt(d, t.order()); t.agrees(dealt) {
		owners = dealt
	}
	nodes := make([]router.Node, len(s.servers))
	for i, server := range s.servers {
		nodes[i] = router.Node{Name: cmp.Or(server.Name, server.Addr), Addr: server.Addr, Weight: max(server.Weight, 1)}
	}
	var slots []ring.SlotRange
	for _, r := range runsOf(owners) {
		slots = append(slots, ring.SlotRange{First: r.first, Last: r.last, Node: nodes[r.server].Name})
	}
	f := s.newFit(m, nodes, slots)
	if f == nil {
		return
	}
	f.explained, f.learnt = t.heldOut(len(s.servers)), true
	// The biggest server's keys are explained by chance, so each server counts alike.
	const perServer = 1000
	evenly := 0
	for i := range s.servers {
		evenly += int(perServer * s.shareOn(f, i))
	}
	if s.beatsChance(evenly, perServer*len(s.servers)) {
		s.weighGaps(f, t)
		s.fits = append(s.fits, f)
	}
}

// dealt returns the owners of a new table, which gives each server one range in that order.
func (s *search) dealt(d ring.Distribution, order []int) (owners []int) {
	nodes := make([]ring.Node, len(order))
	for i, server := range order {
		nodes[i] = ring.Node{Name: strconv.Itoa(i), Weight: s.servers[server].Weight}
	}
	for _, r := range d.AssignSlots(nil, nodes) {
		i := slices.IndexFunc(nodes, func(n ring.Node) bool { return n.Name == r.Node })
		owners = append(owners, slices.Repeat(order[i:i+1], r.Last-r.First+1)...)
	}
	return owners
}

// weighGaps decides what to make of the slots in which no key was seen.
func (s *search) weighGaps(f *fit, t *table) {
	empty, longest := t.gaps()
	if empty == 0 {
		return
	}
	slots := float64(len(t.owners))
	density := float64(len(t.families)) / slots
	expected := slots * math.Exp(-density)
	some := fmt.Sprintf("%s of the %s slots", humanize.Comma(int64(empty)), humanize.Comma(int64(slots)))
	// Keys that count up, as most do, are less even than random ones, hence the wide margins.
	if density*float64(longest.size()) > 2*sureKeys {
		s.suspectMissing(f, fmt.Sprintf("no key is in slots %d-%d", longest.first, longest.last))
	} else if float64(empty) > expected+8*math.Sqrt(expected)+4 {
		s.suspectMissing(f, fmt.Sprintf("no key is in %s, where chance would leave about %.0f empty", some, expected))
	}
	if f.doubt == "" && slices.ContainsFunc(s.servers, func(s server) bool { return !s.Complete }) {
		f.doubt = fmt.Sprintf("the sample has no key in %s, and the keys that were not read may; raise --sample", some)
	}
	f.notes = append(f.notes, fmt.Sprintf("No key is in %s, so their nodes are guesses. No present key depends on those, but one "+
		"that is written the old way from now on may; compare the table with the old proxy's.", some))
}
