package ring_test

import (
	"cmp"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"

	"ringproxy/ring"
)

var keyed = []ring.Distribution{ring.VirtualNodes, ring.Ketama, ring.Modulo, ring.Slots, ring.Dalli, ring.Rendezvous, ring.Libmemcached, ring.Codis}

func equalNodes(n int) []ring.Node {
	nodes := make([]ring.Node, n)
	for i := range nodes {
		nodes[i] = ring.Node{Name: fmt.Sprint("node", i), Weight: 1}
	}
	return nodes
}

func build(t testing.TB, c ring.Config) *ring.Ring {
	t.Helper()
	r, err := ring.New(c)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

// owners returns the name of the owner of key:0, key:1 and so on.
func owners(t *testing.T, c ring.Config, keys int) []string {
	t.Helper()
	r, names, key := build(t, c), make([]string, keys), []byte("key:")
	for i := range names {
		names[i] = c.Nodes[r.Owner(strconv.AppendInt(key[:4], int64(i), 10))].Name
	}
	return names
}

// A change here would empty the cache of everyone who upgrades.
func TestPlacementIsFrozen(t *testing.T) {
	nodes := []ring.Node{{Name: "a", Weight: 1}, {Name: "b", Weight: 1}, {Name: "c", Weight: 2}, {Name: "d", Weight: 1}}
	for _, tt := range []struct {
		config ring.Config
		want   string
	}{
		{ring.Config{}, "dcabdacaaccabbaaaccdbaaccdcbbabbdcbcccbcbbbdcbdbcaccbbaaaacd"},
		{ring.Config{VNodes: 160}, "cbccabbadcbcbcacdabcccddcbccddadaaaccdacccacdccdccaccdbcbbbc"},
		{ring.Config{Hash: "fnv1a_64"}, "dabccccdbacdccccdbdcbdcddacadbadccdcaacaacccdccccccbcbbcdcbc"},
		{ring.Config{Distribution: ring.Slots}, "accdaccdacbadcbadcbaabccabccabdcbadcbacccdaccdaccdbadccadcba"},
	} {
		tt.config.Nodes = nodes
		if got := strings.Join(owners(t, tt.config, 60), ""); got != tt.want {
			t.Errorf("%+v\n got %s\nwant %s", tt.config, got, tt.want)
		}
	}
}

// The definition in docs/placement.md, followed without the bucket index.
func TestRingFollowsItsDefinition(t *testing.T) {
	for _, vnodes := range []int{1, 3, 100} {
		nodes := equalNodes(5)
		for i, got := range owners(t, ring.Config{VNodes: vnodes, Nodes: nodes}, 300) {
			position := uint32(xxhash.Sum64String("key:" + strconv.Itoa(i)))
			want, nearest := "", uint32(math.MaxUint32)
			for _, n := range nodes {
				for v := range vnodes {
					if ahead := uint32(xxhash.Sum64String(n.Name+"-"+strconv.Itoa(v))) - position; ahead < nearest {
						want, nearest = n.Name, ahead
					}
				}
			}
			if got != want {
				t.Fatalf("with %d vnodes, key:%d is on %s, want %s", vnodes, i, got, want)
			}
		}
	}
}

func TestBusiestOfTenNodesIsNearTheMean(t *testing.T) {
	const keys = 300_000
	for _, format := range []string{"node%d", "%d", "127.0.0.1:700%d", "cache-%d.example.com:6379"} {
		nodes := equalNodes(10)
		for i := range nodes {
			nodes[i].Name = fmt.Sprintf(format, i)
		}
		held := map[string]float64{}
		for _, name := range owners(t, ring.Config{Nodes: nodes}, keys) {
			held[name]++
		}
		for name, count := range held {
			if load := count / (keys / 10); load > 1.07 {
				t.Errorf("%s holds %.3f times the mean", name, load)
			}
		}
	}
}

func TestSharesFollowWeights(t *testing.T) {
	configs := []ring.Config{{Distribution: ring.Modulo}, {Distribution: ring.Slots}}
	for _, hash := range ring.Hashes() {
		configs = append(configs, ring.Config{Hash: hash})
	}
	for _, c := range configs {
		c.Nodes = []ring.Node{{Name: "a", Weight: 1}, {Name: "b", Weight: 3}}
		if share := float64(strings.Count(strings.Join(owners(t, c, 20_000), ""), "b")) / 20_000; math.Abs(share-0.75) > 0.03 {
			t.Errorf("%+v: b holds %.3f of the keys, want 0.75", c, share)
		}
	}
}

func TestChangingOneNodeMovesOnlyItsKeys(t *testing.T) {
	before := owners(t, ring.Config{Nodes: equalNodes(5)}, 20_000)
	for changed, nodes := range map[string][]ring.Node{
		"node5": equalNodes(6),
		"node0": equalNodes(5)[1:],
		"node4": append(equalNodes(4), ring.Node{Name: "node4", Weight: 3}),
	} {
		for i, now := range owners(t, ring.Config{Nodes: nodes}, len(before)) {
			if was := before[i]; now != was && now != changed && was != changed {
				t.Fatalf("changing %s moved key:%d from %s to %s", changed, i, was, now)
			}
		}
	}
}

func TestOrderOfNodesIsIrrelevant(t *testing.T) {
	reversed := equalNodes(12)
	slices.Reverse(reversed)
	for _, d := range keyed {
		a, b := ring.Config{Distribution: d, Nodes: equalNodes(12)}, ring.Config{Distribution: d, Nodes: reversed}
		if !slices.Equal(owners(t, a, 2000), owners(t, b, 2000)) {
			t.Errorf("%s depends on the order of its nodes", d)
		}
	}
}

func TestRandomUsesEveryNode(t *testing.T) {
	r, seen := build(t, ring.Config{Distribution: ring.Random, Nodes: equalNodes(3)}), map[int]bool{}
	for range 1000 {
		seen[r.Owner([]byte("key"))] = true
	}
	if len(seen) != 3 || !seen[0] || !seen[1] || !seen[2] {
		t.Errorf("one key went to the nodes %v", seen)
	}
}

func TestOwnerDoesNotAllocate(t *testing.T) {
	for _, d := range append(keyed, ring.Random) {
		for _, hash := range ring.Hashes() {
			if !slices.Contains(d.Hashes(), hash) {
				continue
			}
			r := build(t, ring.Config{Distribution: d, Hash: hash, HashTag: "{}", VNodes: 8, Nodes: equalNodes(3)})
			key := "user:{a rather long tag}:1"
			if n := testing.AllocsPerRun(10, func() { r.Owner([]byte(key)) }); n != 0 {
				t.Errorf("%s with %s allocates %v times", d, hash, n)
			}
		}
	}
}

func TestTag(t *testing.T) {
	for key, want := range map[string]string{
		"{a}b": "a", "{a}}": "a", "a{b}{c}": "b", "{{a}}": "{a", "a{}b": "", "{}{a}": "", "a{b": "", "}a{": "",
	} {
		if got := string(ring.Tag([]byte(key), "{}")); got != cmp.Or(want, key) {
			t.Errorf("Tag(%q) = %q, want %q", key, got, cmp.Or(want, key))
		}
	}
}

func TestBadConfigsAreRefused(t *testing.T) {
	one := []ring.Node{{Name: "a"}}
	slots := func(table ...ring.SlotRange) ring.Config {
		return ring.Config{Distribution: ring.Slots, Nodes: one, Slots: table}
	}
	for want, c := range map[string]ring.Config{
		"no nodes":              {},
		"the limit is 2048":     {Nodes: equalNodes(ring.MaxNodes + 1)},
		"two nodes are named":   {Nodes: append(one, one...)},
		"weight -1":             {Nodes: []ring.Node{{Name: "a", Weight: -1}}},
		"add up to more":        {Nodes: append(one, ring.Node{Name: "b", Weight: ring.MaxWeight})},
		"unknown distribution":  {Nodes: one, Distribution: "circle"},
		"unknown hash":          {Nodes: one, Hash: "sha1"},
		"not two bytes":         {Nodes: one, HashTag: "{"},
		"lower vnodes":          {Nodes: equalNodes(2), VNodes: math.MaxInt},
		"vnodes is -1":          {Nodes: one, VNodes: -1},
		"always hashes":         {Nodes: one, Distribution: ring.Slots, Hash: "md5"},
		"murmur3 or murmur3_":   {Nodes: one, Distribution: ring.Rendezvous, Hash: "md5"},
		"has no weights":        {Nodes: []ring.Node{{Name: "a", Weight: 2}}, Distribution: ring.Rendezvous},
		"within 0-1023":         {Nodes: one, Distribution: ring.Codis, Slots: []ring.SlotRange{{First: 0, Last: 1024, Node: "a"}}},
		"11-16383 have no node": slots(ring.SlotRange{First: 0, Last: 10, Node: "a"}),
		"0-4 have no node":      slots(ring.SlotRange{First: 5, Last: 16383, Node: "a"}),
		"10 is assigned twice":  slots(ring.SlotRange{First: 0, Last: 10, Node: "a"}, ring.SlotRange{First: 10, Last: 16383, Node: "a"}),
		"which is not a node":   slots(ring.SlotRange{First: 0, Last: 16383, Node: "b"}),
		"0-16384 are not":       slots(ring.SlotRange{First: 0, Last: 16384, Node: "a"}),
	} {
		if _, err := ring.New(c); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}

// Over a random history of changes, every node has its share to within a
// slot, and no node both gives and takes.
func TestAssignSlotsMovesTheFewest(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	nodes := equalNodes(3)
	table := ring.AssignSlots(nil, nodes)
	for step := range 60 {
		switch i := random.IntN(len(nodes)); {
		case step%3 == 0 && len(nodes) > 1:
			nodes = slices.Delete(nodes, i, i+1)
		case step%5 == 0:
			nodes[i].Weight = 1 + random.IntN(9)
		default:
			nodes = append(nodes, ring.Node{Name: fmt.Sprint("added", step), Weight: 1 + random.IntN(3)})
		}
		before := bySlot(table)
		table = ring.AssignSlots(table, nodes)
		build(t, ring.Config{Distribution: ring.Slots, Nodes: nodes, Slots: table})
		if !slices.Equal(ring.AssignSlots(table, nodes), table) {
			t.Fatalf("step %d: slots moved with no change of nodes", step)
		}

		held, gave, took, total := map[string]float64{}, map[string]bool{}, map[string]bool{}, 0.0
		for slot, name := range bySlot(table) {
			if held[name]++; name != before[slot] {
				gave[before[slot]], took[name] = true, true
			}
		}
		for _, n := range nodes {
			total += float64(n.Weight)
		}
		for _, n := range nodes {
			if fair := ring.SlotCount * float64(n.Weight) / total; math.Abs(held[n.Name]-fair) >= 1 || gave[n.Name] && took[n.Name] {
				t.Fatalf("step %d: %s has %v slots for %v, gave %v, took %v", step, n.Name, held[n.Name], fair, gave[n.Name], took[n.Name])
			}
		}
	}
}

func bySlot(table []ring.SlotRange) (names []string) {
	for _, r := range table {
		names = append(names, slices.Repeat([]string{r.Node}, r.Last-r.First+1)...)
	}
	return names
}

func BenchmarkOwner(b *testing.B) {
	keys := make([][]byte, 1<<12)
	for i := range keys {
		keys[i] = fmt.Appendf(nil, "user:%011d", i*7919)
	}
	for _, d := range keyed {
		b.Run(string(d), func(b *testing.B) {
			r := build(b, ring.Config{Distribution: d, HashTag: "{}", Nodes: equalNodes(10)})
			for i := 0; b.Loop(); i++ {
				r.Owner(keys[i&(len(keys)-1)])
			}
		})
	}
}
