package keyspace

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/devnode"
	"ringproxy/internal/protocol"
	"ringproxy/router"
)

func TestRedisBigKeyOnAnEvictingReceiverIsWholeOrAbsent(t *testing.T) {
	testbed.EachFlavour(t, func(t *testing.T, flavour testbed.Flavour) {
		giver, receiver := startFlavour(t, flavour), startFlavour(t, flavour)
		for _, kind := range everyKind {
			giver.grow(kind, kind, 4)
		}
		receiver.leaveFree(3<<20, "allkeys-lfu")
		for _, kind := range everyKind {
			copied := mustCopy(t, giver.ours, receiver.ours, kind)
			if got := receiver.must("DBSIZE").Int; got != 0 || copied.Added != 0 || fmt.Sprintf("%s", copied.Evicted) != "["+kind+"]" {
				t.Errorf("%s: the receiver has %d keys; added %d, evicted %q", kind, got, copied.Added, copied.Evicted)
			}
		}

		// Such a policy would never evict the key under its own name.
		receiver.must("CONFIG", "SET", "maxmemory-policy", "volatile-lru")
		expectFailure(t, giver, receiver, "list", ErrFull, "evicted")
		giver.must("EXPIRE", "list", "1000")
		if copied := mustCopy(t, giver.ours, receiver.ours, "list"); len(copied.Evicted) != 1 {
			t.Errorf("a key that expires: evicted %q", copied.Evicted)
		}
	})
}

func TestRedisBigKeyNeedsRoomForOneCopy(t *testing.T) {
	t.Parallel()
	giver, receiver := startFlavour(t, testbed.Redis7), startFlavour(t, testbed.Redis7)
	giver.grow("k", "set", 4)
	receiver.grow("k", "string", 4)
	receiver.leaveFree(1<<20, "noeviction")
	if copied := mustCopy(t, giver.ours, receiver.ours, "k"); copied.Added != 0 {
		t.Errorf("added %d", copied.Added)
	}
	expectSame(t, giver, receiver, "k")
}

func TestRedisCopyWaitsForMemoryThatIsBeingFreed(t *testing.T) {
	t.Parallel()
	giver, receiver := startFlavour(t, testbed.Redis7), startFlavour(t, testbed.Redis7)
	giver.must("SET", "k", "v")
	receiver.leaveFree(500_000, "noeviction")
	// A script may go on writing past the limit. The set takes many milliseconds to free.
	receiver.must("EVAL", "for i = 1, 200000 do redis.call('SADD', 'k', 'm' .. i) end", "0")
	mustCopy(t, giver.ours, receiver.ours, "k")
	expectSame(t, giver, receiver, "k")
}

func TestRedisBigKeyThatChangesMidwayIsAbsent(t *testing.T) {
	testbed.EachFlavour(t, func(t *testing.T, flavour testbed.Flavour) {
		giver, receiver := startFlavour(t, flavour), startFlavour(t, flavour)
		for _, kind := range everyKind {
			for change, act := range map[string]func(string){
				"vanishes":     func(string) { giver.must("DEL", "k") },
				"changes type": func(string) { giver.script("DEL k; SET k v") },
				"grows and is evicted": func(name string) {
					giver.script("DEL k")
					giver.grow("k", kind, 2.6)
					receiver.must("DEL", name)
				},
			} {
				giver.must("DEL", "k")
				giver.grow("k", kind, 2.5)
				copied, err := giver.ours.CopyTo(receiver.ours, midway(receiver, act), 0, keys("k"))
				if left := receiver.must("DBSIZE").Int; err != nil || left != 0 || copied.Added != 0 || len(copied.Evicted) > 0 {
					t.Errorf("a %s that %s: %v; %d keys left, %d added, evicted %q", kind, change, err, left, copied.Added, copied.Evicted)
				}
			}
		}
	})
}

func TestRedisUnfinishedCopyIsHiddenAndShortLived(t *testing.T) {
	t.Parallel()
	giver, receiver := startFlavour(t, testbed.Redis7), startFlavour(t, testbed.Redis7)
	giver.grow("k", "list", 4)
	deposed, verdict := errors.New("deposed"), error(nil)
	watching := midway(receiver, func(name string) {
		_, isMarker := router.MarkerCluster(name)
		if ttl := receiver.must("PTTL", name).Int; isMarker || ttl <= 0 || ttl > stagingLife.Milliseconds() || receiver.must("EXISTS", "k").Int > 0 {
			t.Errorf("%s has a PTTL of %d, is a marker, or shows as the key", name, ttl)
		}
		verdict = deposed
	})
	fence := Fence{Key: testMarker, Check: func(addr string, value []byte) error { return errors.Join(watching.Check(addr, value), verdict) }}
	if _, err := giver.ours.CopyTo(receiver.ours, fence, 0, keys("k")); !errors.Is(err, deposed) || receiver.must("DBSIZE").Int != 0 {
		t.Errorf("a fenced copy left keys, or ended with %v", err)
	}
}

func TestRedisBigKeyGoesWholeWhereRenameIsDenied(t *testing.T) {
	t.Parallel()
	giver, receiver := startFlavour(t, testbed.Redis7), startFlavour(t, testbed.Redis7, "--rename-command", "RENAME", "")
	giver.grow("list", "list", 1.1)
	giver.grow("stream", "stream", 1.1)
	mustCopy(t, giver.ours, receiver.ours, "list", "stream")
	expectSame(t, giver, receiver, "list", "stream")
}

func TestRedisBigStringPassesThroughAnEmbeddedNode(t *testing.T) {
	t.Parallel()
	n, err := devnode.Start(devnode.Config{Protocol: router.Redis, Listen: "127.0.0.1:0"})
	testbed.Must(t, err)
	defer n.Close()
	embedded, err := Dial(t.Context(), &router.Pool{Protocol: router.Redis}, n.Addr())
	testbed.Must(t, err)
	giver, receiver := startFlavour(t, testbed.Redis8), startFlavour(t, testbed.Redis7)
	giver.must("SET", "k", noise(2<<20), "EX", "1000")
	mustCopy(t, giver.ours, embedded, "k")
	mustCopy(t, embedded, receiver.ours, "k")
	expectSame(t, giver, receiver, "k")
}

func TestRedisFullnessIsFoundInEveryWording(t *testing.T) {
	const oom = "OOM command not allowed when used memory > 'maxmemory'."
	for text, want := range map[string]bool{
		oom: true, "EXECABORT Transaction discarded because of: " + oom: true,
		"ERR Error running script (call to f_1): @user_script:1: -" + oom: true, "ERR no ROOM": false,
	} {
		err := keyError([]byte("k"), &refusal{answer: protocol.Reply{Kind: protocol.Error, Text: []byte(text)}})
		if errors.Is(err, ErrFull) != want || errors.Is(err, ErrUnsupported) == want {
			t.Errorf("%s: ErrFull is %v", text, !want)
		}
	}
}

func TestRedisRehomeOnlyFillsGaps(t *testing.T) {
	t.Parallel()
	giver := startFlavour(t, testbed.Redis8)
	names := append(giver.fillCommon(), "fields")
	giver.script("HSET fields a 1 b 2; HEXPIRE fields 1000 FIELDS 1 a")
	slices.Sort(names)
	for _, flavour := range []testbed.Flavour{testbed.Redis8, testbed.Valkey} {
		receiver := startFlavour(t, flavour)
		for parity := range 2 {
			receiver.script("FLUSHALL; SET only-here theirs")
			var had, lacked []string
			for i, name := range names {
				if i%2 == parity {
					had = append(had, name)
					receiver.must("SET", name, "theirs")
				} else {
					lacked = append(lacked, name)
				}
			}
			rehomed, err := giver.ours.Rehome(receiver.ours, openFence, 0, keys(append(names, "only-here", names[1])...))
			testbed.Must(t, err)
			for want, got := range map[*[]string][][]byte{&had: rehomed.Kept, &lacked: rehomed.Copied} {
				if slices.SortFunc(got, slices.Compare); fmt.Sprintf("%q", got) != fmt.Sprintf("%q", *want) {
					t.Errorf("to %s:\n got %q\nwant %q", flavour, got, *want)
				}
			}
			expectSame(t, giver, receiver, lacked...)
			for _, name := range append(had, "only-here") {
				if got := receiver.state(name); got != "string for -1: theirs" {
					t.Errorf("to %s: key %q became %.40q", flavour, name, got)
				}
			}
		}
	}
	if left := giver.must("DBSIZE").Int; left != int64(len(names)) {
		t.Errorf("the giver has %d of %d keys", left, len(names))
	}
}

func TestRedisRehomeYieldsToAWriteMidway(t *testing.T) {
	t.Parallel()
	giver, receiver := startFlavour(t, testbed.Redis7), startFlavour(t, testbed.Redis7)
	giver.grow("k", "list", 3)
	giver.must("EXPIRE", "k", "1000")
	rehomed, err := giver.ours.Rehome(receiver.ours, midway(receiver, func(string) { receiver.script("SET k theirs") }), 0, keys("k"))
	if got := receiver.state("k"); err != nil || len(rehomed.Kept) != 1 || len(rehomed.Copied) > 0 || got != "string for -1: theirs" || len(receiver.staging()) > 0 {
		t.Errorf("%q, %v; the key is %.40q", rehomed, err, got)
	}
}
