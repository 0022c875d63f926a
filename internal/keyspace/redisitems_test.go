package keyspace

import (
	"maps"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func readAll(t *testing.T, server Server, want router.Reading, names ...string) (items []router.Item) {
	t.Helper()
	testbed.Must(t, Read(server, 0, keys(names...), want, func(some []router.Item) error {
		items = append(items, some...)
		return nil
	}))
	return items
}

func TestRedisLookingLeavesNoTrace(t *testing.T) {
	testbed.EachFlavour(t, func(t *testing.T, flavour testbed.Flavour) {
		server := startFlavour(t, flavour, "--maxmemory-policy", "allkeys-lfu", "--lfu-log-factor", "0", "--lfu-decay-time", "0")
		names := server.fillCommon()
		server.must("SET", testMarker, "1")
		frequencies := func() map[string]int64 {
			all := map[string]int64{}
			for _, name := range append(names, testMarker) {
				all[name] = server.must("OBJECT", "FREQ", name).Int
			}
			return all
		}
		server.must("CONFIG", "RESETSTAT")
		before, withMissing := frequencies(), append(slices.Clone(names), "missing")

		drain(t, server.ours.List([]int{0}))
		_, err := server.ours.Sizes(0, keys(withMissing...))
		testbed.Must(t, err)
		readAll(t, server.ours, router.Reading{Largest: -1}, withMissing...)
		if server.ours.release.atLeast(7, 2) { // before which no value can be read unseen
			readAll(t, server.ours, router.Reading{Largest: 8 << 20, Dumps: true}, withMissing...)
			mustCopy(t, server.ours, startFlavour(t, testbed.Redis7).ours, withMissing...)
		}
		if after, misses := frequencies(), server.stat("keyspace_misses"); !maps.Equal(after, before) || misses > 0 {
			t.Errorf("%d misses, and the frequencies\n%v became\n%v", misses, before, after)
		}
		// The marker must still count as used, or a full server would evict it first.
		_, err = server.ours.Delete(openFence, 0, nil)
		if err != nil || frequencies()[testMarker] <= before[testMarker] {
			t.Errorf("the fence does not touch the marker: %v", err)
		}
	})
}

// The servers stand in for proxies, which pass these commands on as they are.
func TestRedisItemsArriveWholeOrAreReported(t *testing.T) {
	testbed.EachFlavour(t, func(t *testing.T, flavour testbed.Flavour) {
		source := startFlavour(t, flavour)
		names := source.fillCommon()
		items := readAll(t, source.ours, router.Reading{Largest: 8 << 20, Dumps: true}, names...)
		if len(items) != len(names) {
			t.Fatalf("read %d of %d keys", len(items), len(names))
		}
		for _, other := range testbed.Flavours {
			target := startFlavour(t, other)
			client := &redisClient{target.ours, 0}
			outcomes, err := client.Put(items, false)
			testbed.Must(t, err)
			var stored []string
			for i, outcome := range outcomes {
				if outcome == (router.PutOutcome{}) {
					stored = append(stored, string(items[i].Key))
				} else if other == flavour || items[i].Type == String || outcome.Temporary || !strings.Contains(outcome.Error, "cannot read the source's DUMP") {
					t.Errorf("key %q to %s: %+v", items[i].Key, other, outcome)
				}
			}
			expectSame(t, source, target, stored...)
			if removed, err := client.Remove(keys(names...)); err != nil || removed != int64(len(stored)) {
				t.Errorf("removed %d of %d keys: %v", removed, len(stored), err)
			}
		}
	})
}

func TestRedis8ItemsOfNewTypesArriveWhole(t *testing.T) {
	t.Parallel()
	source, target := startFlavour(t, testbed.Redis8), startFlavour(t, testbed.Redis8)
	source.script("ARSET array 5 x y; VADD vectorset VALUES 2 1 2 e; HSET hash f v; HEXPIRE hash 1000 FIELDS 1 f; XADD stream IDMP p i * f v")
	names := []string{"array", "vectorset", "hash", "stream"}
	items := readAll(t, source.ours, router.Reading{Largest: bigKey, Dumps: true}, names...)
	for _, item := range items {
		if item.Type != string(item.Key) || item.Size == 0 {
			t.Errorf("key %s is a %s of %d bytes", item.Key, item.Type, item.Size)
		}
	}
	_, err := (&redisClient{target.ours, 0}).Put(items, false)
	testbed.Must(t, err)
	expectSame(t, source, target, names...)
}
