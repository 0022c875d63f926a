package move

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"ringproxy/ring"
	"ringproxy/router"
)

func TestRolesCoverEveryKeyThatMoves(t *testing.T) {
	t.Parallel()
	distributions := []ring.Distribution{ring.VirtualNodes, ring.VirtualNodes, ring.Modulo, ring.Ketama, ring.Slots}
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		from := router.Placement{Distribution: distributions[random.IntN(len(distributions))]}
		if from.Distribution == ring.VirtualNodes {
			from.VNodes = 16
		}
		for i := range 4 {
			from.Nodes = append(from.Nodes, router.Node{Name: fmt.Sprint("n", i), Addr: fmt.Sprint("s", i), Weight: 1})
		}
		to := from.Clone()
		for i := range 1 + random.IntN(2) {
			switch fresh, node := fmt.Sprint("new", i), &to.Nodes[random.IntN(len(to.Nodes))]; random.IntN(7) {
			case 0:
				to.Nodes = append(to.Nodes, router.Node{Name: fresh, Addr: fresh, Weight: 1})
			case 1:
				to.Nodes = to.Nodes[1:]
			case 2:
				node.Addr = fresh
			case 3:
				node.Name = fresh
			case 4:
				node.Weight++
			case 5:
				slices.Reverse(to.Nodes)
			case 6:
				to.Together = []string{"key:1"}
			}
		}
		l, err := newLayout(&router.Pool{Placement: from}, to)
		if err != nil {
			t.Fatal(err)
		}
		givers, receivers := roles(&from, &to)
		for i := range 200 {
			key := fmt.Append(nil, "key:", i)
			giver, receiver := l.home(key), l.away(key).Addr
			if giver != receiver && (!slices.Contains(givers, giver) || !slices.Contains(receivers, receiver)) {
				t.Fatalf("%s goes from %s to %s, but the roles are %v and %v\nfrom %+v\n  to %+v", key, giver, receiver, givers, receivers, from, to)
			}
		}
	}
}
