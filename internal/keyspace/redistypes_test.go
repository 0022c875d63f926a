package keyspace

import (
	"fmt"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

const (
	// jobQueue has pending entries that were trimmed and deleted, an idle
	// consumer, and a group whose name RDB stores as a number.
	jobQueue = `XGROUP CREATE K workers 0; XGROUP CREATE K 300 $; XGROUP CREATECONSUMER K workers idle;
		XREADGROUP GROUP workers busy COUNT 10 STREAMS K >; XCLAIM K workers other 0 9-1 RETRYCOUNT 70000;
		XTRIM K MINID 4; XDEL K 6-1; EXPIRE K 1000`
	oddKey = "a b\r\n\x00\xff*{}"
)

func (r *redisUnderTest) makeStream(key string, megabytes float64, commands string) {
	r.grow(key, "stream", megabytes)
	r.script(strings.ReplaceAll(commands, " K ", " "+key+" "))
}

// fillCommon makes keys that every release can hold, and returns their names.
func (r *redisUnderTest) fillCommon() (names []string) {
	for _, kind := range everyKind {
		r.grow("small "+kind, kind, 0.02)
		r.grow("big "+kind, kind, 1.1)
		r.must("EXPIRE", "big "+kind, "2000")
	}
	r.makeStream("queue", 0.05, jobQueue)
	r.makeStream("big-queue", 1.2, jobQueue)
	r.makeStream("big-unread", 1.2, "XGROUP CREATE K later 5-1; XDEL K 300-1; XADD K "+greatestStreamID+" f v")
	r.script(`ZADD scores inf a -inf b 1e-320 c 0.1 d 1.7976931348623157e308 e; SADD numbers 1 -2 9223372036854775807;
		XGROUP CREATE unused g $ MKSTREAM; XADD drained MAXLEN 0 5-5 f v; PFADD visitors a b; SET far v PX 9000000000000000`)
	r.must("ZADD", "big zset", "inf", "", "-inf", "least")
	r.must("MSET", "", "", oddKey, oddKey)
	r.must("HSET", "blank hash", "", "")
	r.must("RPUSH", "blank list", "", "")
	for _, name := range r.must("KEYS", "*").Texts() {
		names = append(names, string(name))
	}
	return names
}

func TestRedisKeysArriveWholeBetweenAllReleases(t *testing.T) {
	testbed.EachFlavour(t, func(t *testing.T, flavour testbed.Flavour) {
		giver := startFlavour(t, flavour)
		names := giver.fillCommon()
		for _, other := range testbed.Flavours {
			t.Log("to", other)
			receiver := startFlavour(t, other)
			receiver.script("SADD queue old; RPUSH scores old; SET gone old")
			copied := mustCopy(t, giver.ours, receiver.ours, append(names, "gone", "blank list")...)
			expectSame(t, giver, receiver, append(names, "gone")...)
			if len(copied.Streams) != 7 || len(copied.Big) != 8 || len(copied.Evicted) > 0 {
				t.Errorf("%d streams, %d big keys, and evicted %q", len(copied.Streams), len(copied.Big), copied.Evicted)
			}
		}
	})
}

func TestRedisFieldExpiriesArriveOrFailByName(t *testing.T) {
	t.Parallel()
	servers := []*redisUnderTest{startFlavour(t, testbed.Redis8), startFlavour(t, testbed.Valkey, "--rdb-version-check", "relaxed")}
	old := startFlavour(t, testbed.Redis7)
	for i, giver := range servers {
		receiver, small, big := servers[1-i], fmt.Sprint("small", i), fmt.Sprint("big", i)
		for key, megabytes := range map[string]float64{small: 0.02, big: 1.1} {
			giver.grow(key, "hash", megabytes)
			giver.must("HEXPIRE", key, "1000", "FIELDS", "2", "f1", "f4")
			expectFailure(t, giver, old, key, ErrUnsupported, "fields that expire")
		}
		mustCopy(t, giver.ours, receiver.ours, small, big)
		expectSame(t, giver, receiver, small, big)
		giver.must("HPEXPIRE", big, "1000000", "FIELDS", "1", "f2")
		receiver.must("DEL", big)
		// Fields that expire under the copy are no reason to lose the others.
		expiring := midway(receiver, func(name string) {
			for _, field := range receiver.must("HKEYS", name).Texts() {
				if string(field) != name {
					giver.must("HPEXPIRE", big, "0", "FIELDS", "1", string(field))
					receiver.must("HPEXPIRE", name, "0", "FIELDS", "1", string(field))
				}
			}
		})
		giver.grow(big, "hash", 3)
		_, err := giver.ours.CopyTo(receiver.ours, expiring, 0, keys(big))
		testbed.Must(t, err)
		expectSame(t, giver, receiver, big)
	}
}

func TestRedis8StateArrivesOrFailsByName(t *testing.T) {
	t.Parallel()
	giver, twin := startFlavour(t, testbed.Redis8), startFlavour(t, testbed.Redis8)
	causes := map[string]string{"array": "type, array", "big-array": "type, array", "vectors": "type, vectorset"}
	giver.script(`ARSET array 5 x y; ARINSERT array z; VADD vectors VALUES 2 1 2 e SETATTR {"a":1}; SET plain v`)
	giver.must("ARSET", "big-array", "70000", noise(bigKey))
	for cause, commands := range map[string]string{
		"XNACK":     "XGROUP CREATE K g 0; XREADGROUP GROUP g c COUNT 3 STREAMS K >; XNACK K g FAIL IDS 1 2-1",
		"XADD IDMP": "XADD K IDMP producer first * f v",
		"XCFGSET":   "XCFGSET K IDMP-DURATION 500 IDMP-MAXSIZE 7",
	} {
		for _, megabytes := range []float64{0.02, 1.1} {
			key := fmt.Sprint(cause[:4], megabytes)
			giver.makeStream(key, megabytes, commands)
			causes[key] = cause
		}
	}
	unlike := []*redisUnderTest{startFlavour(t, testbed.Redis7), startFlavour(t, testbed.Valkey, "--rdb-version-check", "relaxed")}
	denying := startFlavour(t, testbed.Redis8, withoutRestore...)
	for key, cause := range causes {
		if copied := mustCopy(t, giver.ours, twin.ours, key); len(copied.Streams) != strings.Count(key, "X") {
			t.Errorf("key %q: the streams are %q", key, copied.Streams)
		}
		expectSame(t, giver, twin, key)
		for _, receiver := range unlike {
			expectFailure(t, giver, receiver, key, ErrUnsupported, cause)
		}
		if cause == "XCFGSET" {
			mustCopy(t, giver.ours, denying.ours, key)
			expectSame(t, giver, denying, key)
		} else {
			expectFailure(t, giver, denying, key, ErrUnsupported, cause)
		}
	}
	again := []string{"XADD", "XADD1.1", "IDMP", "producer", "first", "*", "f", "v"}
	if got, want := twin.client.Do(again...), giver.client.Do(again...); got != want {
		t.Errorf("a repeated XADD gives %q, want %q", got, want)
	}
}

func TestRedisTrimmedPendingEntriesNeedRestore(t *testing.T) {
	testbed.EachFlavour(t, func(t *testing.T, flavour testbed.Flavour) {
		giver := startFlavour(t, flavour)
		giver.makeStream("queue", 0.05, jobQueue)
		expectFailure(t, giver, startFlavour(t, flavour, withoutRestore...), "queue", ErrUnsupported, "pending entry 1-1")
	})
}

func TestRedisUnreadableKeyDoesNotDivertOthers(t *testing.T) {
	t.Parallel()
	giver, receiver := startFlavour(t, testbed.Redis8), startFlavour(t, testbed.Valkey, "--rdb-version-check", "relaxed")
	giver.script("HSET h f v; HEXPIRE h 1000 FIELDS 1 f; RPUSH later v")
	mustCopy(t, giver.ours, receiver.ours, "h")
	mustCopy(t, giver.ours, receiver.ours, "later")
	expectSame(t, giver, receiver, "h", "later")
	if restores := receiver.calls("restore"); restores != 1 || receiver.calls("rpush") > 0 {
		t.Errorf("%d RESTOREs, want one, of the list", restores)
	}
}

func TestRedisRespectsTheReceiversLimits(t *testing.T) {
	testbed.EachFlavour(t, func(t *testing.T, flavour testbed.Flavour) {
		giver := startFlavour(t, flavour)
		giver.must("RPUSH", "long element", noise(2<<20))
		giver.makeStream("queue", 0.05, jobQueue)
		giver.must("XADD", "queue", "*", "f", noise(1<<20))
		giver.grow("list", "list", 2.5)
		names := []string{"list"}
		for i := range 8 {
			names = append(names, fmt.Sprint(i))
			giver.must("SET", fmt.Sprint(i), noise(300_000))
		}
		for _, setting := range []string{"proto-max-bulk-len", "client-query-buffer-limit"} {
			receiver := startFlavour(t, flavour, "--"+setting, "1mb")
			expectFailure(t, giver, receiver, "long element", ErrUnsupported, setting)
			expectFailure(t, giver, receiver, "queue", ErrUnsupported, setting)
			mustCopy(t, giver.ours, receiver.ours, names...)
			expectSame(t, giver, receiver, names...)
		}
	})
}

func TestRedisRefusedWriteNamesItsKey(t *testing.T) {
	testbed.EachFlavour(t, func(t *testing.T, flavour testbed.Flavour) {
		giver := startFlavour(t, flavour)
		giver.script("SET a v; SET secret v; SET z v")
		giver.grow("big", "list", 3)
		picky := startFlavour(t, flavour, "--user", "default", "on", "nopass", "~?", "~__ringproxy:*", "+@all")
		if _, err := giver.ours.CopyTo(picky.ours, openFence, 0, keys("a", "secret", "z")); err == nil || !strings.HasPrefix(err.Error(), `key "secret": `) {
			t.Errorf("a forbidden key: %v", err)
		}
		if mustCopy(t, giver.ours, picky.ours, "a"); picky.calls("restore") != 1 {
			t.Error("a forbidden key kept the next from RESTORE")
		}

		full := startFlavour(t, flavour)
		full.script("SET gone v")
		full.leaveFree(1<<20, "noeviction")
		expectFailure(t, giver, full, "big", ErrFull, "OOM")
		full.must("CONFIG", "SET", "maxmemory", "1")
		expectFailure(t, giver, full, "a", ErrFull, "OOM")
		if copied := mustCopy(t, giver.ours, full.ours, "gone"); copied.Added != -1 {
			t.Errorf("a deletion on a full server added %d keys", copied.Added)
		}
	})
}
