package keyspace

import (
	"fmt"
	"slices"
	"testing"

	"golang.org/x/sync/errgroup"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

var withoutMemory = []string{"--user", "default", "on", "nopass", "~*", "+@all", "-memory"}

// fillStrings makes n strings of one size, and returns their names.
func (r *redisUnderTest) fillStrings(n, size int) (names []string) {
	r.must("EVAL", "for i = 1, tonumber(ARGV[1]) do redis.call('SET', 'key:' .. i, ARGV[2]) end", "0", fmt.Sprint(n), noise(size))
	for i := range n {
		names = append(names, fmt.Sprint("key:", i+1))
	}
	return names
}

func TestRedisFullGiverEvictsNothing(t *testing.T) {
	testbed.EachFlavour(t, func(t *testing.T, flavour testbed.Flavour) {
		for _, tt := range []struct {
			name            string
			n, size         int
			giver, receiver []string
		}{
			{name: "large values", n: 40, size: 200_000},
			{name: "by type", n: 40, size: 200_000, receiver: withoutRestore},
			{name: "unknown sizes", n: 40, size: 200_000, giver: withoutMemory},
			{name: "small values", n: 3000, size: 1000},
		} {
			giver, receiver := startFlavour(t, flavour, tt.giver...), startFlavour(t, flavour, tt.receiver...)
			names := giver.fillStrings(tt.n, tt.size)
			// From Redis 7.0 the first use of a command takes 24 KB for its latencies.
			giver.client.Do("CONFIG", "SET", "latency-tracking", "no")
			giver.leaveFree(120_000, "allkeys-lru")

			listed, _ := drain(t, giver.ours.List([]int{0}))
			read := readAll(t, giver.ours, router.Reading{Largest: bigKey}, names...)
			var group errgroup.Group
			for part := range slices.Chunk(names, tt.n/4) {
				group.Go(func() error {
					_, err := giver.ours.CopyTo(receiver.ours, openFence, 0, keys(part...))
					return err
				})
			}
			testbed.Must(t, group.Wait())
			deleted, err := giver.ours.Delete(openFence, 0, keys(names...))
			testbed.Must(t, err)
			counts := []int{len(listed), len(read), int(receiver.must("DBSIZE").Int), int(deleted)}
			if evicted := giver.stat("evicted_keys"); evicted > 0 || slices.Min(counts) != tt.n {
				t.Errorf("%s: %d evicted; of %d keys, listed, read, copied and deleted %d", tt.name, evicted, tt.n, counts)
			}
		}
	})
}

func TestRedisReceiverTakesWhatJustFits(t *testing.T) {
	testbed.EachFlavour(t, func(t *testing.T, flavour testbed.Flavour) {
		giver, receiver := startFlavour(t, flavour), startFlavour(t, flavour)
		names := giver.fillStrings(300, 20_000)
		receiver.leaveFree(300*20_480+600_000, "allkeys-lru")
		mustCopy(t, giver.ours, receiver.ours, names...)
		mustCopy(t, giver.ours, receiver.ours, names...) // over the old copies
		if evicted := receiver.stat("evicted_keys"); evicted > 0 {
			t.Errorf("%d evicted", evicted)
		}
	})
}

func TestRedisRoomyServersKeepFullBatches(t *testing.T) {
	t.Parallel()
	giver, receiver := startFlavour(t, testbed.Redis7), startFlavour(t, testbed.Redis7, "--maxmemory", "1gb")
	names := giver.fillStrings(4*batchKeys, 1000)
	admitted := 0
	fence := openFence
	fence.Admit = func(sizes []int64) error {
		if written := receiver.must("DBSIZE").Int; written != int64(admitted) || slices.Min(sizes) < 1000 {
			t.Errorf("%d keys are written and %d admitted; the least size is %d", written, admitted, slices.Min(sizes))
		}
		admitted += len(sizes)
		return nil
	}
	_, err := giver.ours.CopyTo(receiver.ours, fence, 0, keys(names...))
	if transactions := receiver.calls("exec"); err != nil || transactions != 4 || admitted != len(names) {
		t.Errorf("%d transactions, %d keys admitted: %v", transactions, admitted, err)
	}
}

func TestRedisSizesSeeUnevenCollections(t *testing.T) {
	t.Parallel()
	server := startFlavour(t, testbed.Redis7)
	server.grow("k", "hash", 1)
	server.must("HSET", "k", "huge", noise(2<<20))
	if sizes, err := server.ours.Sizes(0, keys("k")); err != nil || sizes[0] < 3_000_000 || sizes[0] > 4_000_000 {
		t.Errorf("a hash of 3 MB has the size %d: %v", sizes, err)
	}
}

func TestRedisDeletesWhileFullOnEveryRelease(t *testing.T) {
	testbed.EachFlavour(t, func(t *testing.T, flavour testbed.Flavour) {
		server := startFlavour(t, flavour)
		server.must("SELECT", "2")
		names := server.fillStrings(3000, 10)
		server.leaveFree(-500_000, "noeviction")
		if deleted, err := server.ours.Delete(openFence, 2, keys(names...)); deleted != 3000 || err != nil {
			t.Errorf("deleted %d: %v", deleted, err)
		}
	})
}
