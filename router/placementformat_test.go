package router_test

import (
	"testing"

	"ringproxy/ring"
	"ringproxy/router"
)

// A proxy of the first release could not route by these, in a pool or as the goal of its move.
func TestPlacementsOfClientsNeedTheNewFormat(t *testing.T) {
	for want, placements := range map[router.Format][]router.Placement{
		0: {{}, {Distribution: ring.Ketama, Hash: "jenkins"}, {Distribution: ring.Modulo, Hash: "xxhash"}, {Distribution: ring.Slots, Hash: "crc16"}},
		router.FormatStamps: {
			{Distribution: ring.Dalli}, {Distribution: ring.Rendezvous}, {Distribution: ring.Libmemcached}, {Distribution: ring.Codis},
			{Distribution: ring.Modulo, Hash: "java"}, {Hash: "cmemcache"}, {Hash: "murmur3"}, {Hash: "murmur3_bytes"},
		},
	} {
		for _, p := range placements {
			for _, pool := range []router.Pool{{Placement: p}, {Move: &router.Move{To: p}}} {
				if setting, got := pool.NewestSetting(); got != want {
					t.Errorf("%s with %s needs format %d for %q, want %d", p.Distribution, p.Hash, got, setting, want)
				}
			}
		}
	}
}
