package ring

import (
	"fmt"
	"testing"
)

func TestAppendOwnersAgreesWithOwner(t *testing.T) {
	keys := [][]byte{{}}
	for i := range 500 {
		keys = append(keys, fmt.Appendf(nil, "key:{%d}:%d", i%50, i))
	}
	for _, c := range []Config{{}, {HashTag: "{}", Hash: "murmur"}, {Distribution: Modulo}, {Distribution: Ketama}, {Distribution: Slots}, {Distribution: Dalli}, {Distribution: Rendezvous}, {Distribution: Codis}} {
		c.Nodes = []Node{{Name: "a"}, {Name: "b", Weight: 2}, {Name: "c"}}
		if !c.Distribution.Weighted() {
			c.Nodes[1].Weight = 1
		}
		r, err := New(c)
		if err != nil {
			t.Fatal(err)
		}
		owners := r.AppendOwners([]int32{-1}, keys)
		for i, key := range keys {
			if owners[0] != -1 || int(owners[i+1]) != r.Owner(key) {
				t.Fatalf("%+v: %q has the owner %d, and alone %d", c, key, owners[i+1], r.Owner(key))
			}
		}
	}
}
