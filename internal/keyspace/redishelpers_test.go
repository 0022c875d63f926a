package keyspace

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/protocol"
	"ringproxy/router"
)

var withoutRestore = []string{"--rename-command", "RESTORE", ""}

// redisUnderTest is a server, a client's connection to it, and ours.
type redisUnderTest struct {
	*testbed.Server
	t      *testing.T
	client *testbed.Conn
	ours   *Redis
}

func startFlavour(t *testing.T, flavour testbed.Flavour, args ...string) *redisUnderTest {
	t.Helper()
	server := flavour.Start(t, args...)
	return &redisUnderTest{server, t, server.Dial(), connect(t, server).(*Redis)}
}

// must runs a command that has to succeed.
func (r *redisUnderTest) must(words ...string) protocol.Reply {
	r.t.Helper()
	answer, err := protocol.ParseReply([]byte(r.client.Do(words...)))
	if err != nil || answer.Failed() {
		r.t.Fatalf("%.80q: %s %v", words, answer.Text, err)
	}
	return answer
}

// script runs commands that are separated by semicolons.
func (r *redisUnderTest) script(commands string) {
	r.t.Helper()
	for command := range strings.SplitSeq(commands, ";") {
		r.must(strings.Fields(command)...)
	}
}

func (r *redisUnderTest) stat(name string) int64 {
	return protocol.ParseInfo(string(r.must("INFO").Text)).Int(name)
}

func (r *redisUnderTest) calls(command string) int64 {
	return protocol.ParseInfo(string(r.must("INFO", "commandstats").Text)).Parts("cmdstat_" + command).Int("calls")
}

// leaveFree limits the server to what it uses and so many bytes more.
func (r *redisUnderTest) leaveFree(bytes int64, policy string) {
	r.must("CONFIG", "SET", "maxmemory-policy", policy)
	r.must("CONFIG", "SET", "maxmemory", fmt.Sprint(r.stat("used_memory")+bytes))
	info, err := r.ours.info()
	testbed.Must(r.t, err)
	r.ours.room.note(info)
}

// staging returns the names of the unfinished copies.
func (r *redisUnderTest) staging() (names []string) {
	for _, name := range r.must("KEYS", router.ReservedPrefix+"copy-*").Texts() {
		names = append(names, string(name))
	}
	return names
}

// noise returns bytes that DUMP cannot compress.
func noise(n int) string {
	bytes := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n)}).Read(bytes)
	return string(bytes)
}

// growValue gives KEYS[1], of type ARGV[1], ARGV[2] elements of 4 KB.
const growValue = `local pad = string.rep('p', 4000)
for i = 1, tonumber(ARGV[2]) do
  local e = pad .. i
  redis.call(unpack(({string = {'APPEND', KEYS[1], e}, list = {'RPUSH', KEYS[1], e}, set = {'SADD', KEYS[1], e},
    zset = {'ZADD', KEYS[1], i / 7, e}, hash = {'HSET', KEYS[1], 'f' .. i, e}, stream = {'XADD', KEYS[1], i .. '-1', 'f', e}})[ARGV[1]]))
end`

var everyKind = []string{"string", "list", "set", "zset", "hash", "stream"}

// grow makes a key of about so many megabytes.
func (r *redisUnderTest) grow(key, kind string, megabytes float64) {
	r.must("EVAL", growValue, "1", key, kind, fmt.Sprint(int(megabytes*250)))
}

// state returns all that a client can tell of a key, less the named properties
// of a stream. Times to live are in hundreds of seconds, rounded up.
func (r *redisUnderTest) state(key string, ignored ...string) string {
	r.t.Helper()
	coarse := func(ttl int64) int64 { return min(ttl, (ttl+99_999)/100_000) }
	var parts []string
	kind := string(r.must("TYPE", key).Text)
	switch kind {
	case "none":
	case "string":
		parts = append(parts, string(r.must("GET", key).Text))
	case "list":
		parts = append(parts, flatten(r.must("LRANGE", key, "0", "-1"), nil))
	case "set":
		for _, member := range r.must("SMEMBERS", key).Texts() {
			parts = append(parts, string(member))
		}
	case "zset":
		for pair := range slices.Chunk(r.must("ZRANGE", key, "0", "-1", "WITHSCORES").Texts(), 2) {
			score, err := strconv.ParseFloat(string(pair[1]), 64)
			testbed.Must(r.t, err)
			parts = append(parts, fmt.Sprint(string(pair[0]), score))
		}
	case "hash":
		var fields []string
		for pair := range slices.Chunk(r.must("HGETALL", key).Texts(), 2) {
			fields, parts = append(fields, string(pair[0])), append(parts, string(pair[0])+"="+string(pair[1]))
		}
		if r.ours.release.expiresFields() {
			for i, ttl := range r.must(append([]string{"HPTTL", key, "FIELDS", fmt.Sprint(len(fields))}, fields...)...).Items {
				if ttl.Int != noTTL {
					parts[i] += fmt.Sprint(" for ", coarse(ttl.Int))
				}
			}
		}
	case "stream":
		ignored = append(ignored, "radix-tree-keys", "radix-tree-nodes")
		parts = append(parts, flatten(r.must("XINFO", "STREAM", key, "FULL", "COUNT", "0"), ignored))
	case "array":
		parts = append(parts, flatten(r.must("ARSCAN", key, "0", "1000000"), nil), flatten(r.must("ARNEXT", key), nil))
	case "vectorset":
		parts = append(parts, flatten(r.must("VEMB", key, "e"), nil), flatten(r.must("VGETATTR", key, "e"), nil))
	default:
		r.t.Fatalf("key %q is a %s", key, kind)
	}
	slices.Sort(parts)
	return fmt.Sprint(kind, " for ", coarse(r.must("PTTL", key).Int), ": ", strings.Join(parts, "|"))
}

func flatten(answer protocol.Reply, ignored []string) string {
	if answer.Kind != protocol.Array {
		return fmt.Sprint(string(answer.Text), "/", answer.Int)
	}
	var parts []string
	for i := 0; i < len(answer.Items); i++ {
		if slices.Contains(ignored, string(answer.Items[i].Text)) {
			i++
		} else {
			parts = append(parts, flatten(answer.Items[i], ignored))
		}
	}
	return "[" + strings.Join(parts, " ") + "]"
}

// expectSame compares keys on two servers, but for what either release does not keep.
func expectSame(t *testing.T, giver, receiver *redisUnderTest, names ...string) {
	t.Helper()
	var ignored []string
	ignoreUnless := func(kept bool, properties string) {
		if !kept {
			ignored = append(ignored, strings.Fields(properties)...)
		}
	}
	for _, release := range []redisRelease{giver.ours.release, receiver.ours.release} {
		ignoreUnless(release.atLeast(7, 0), "max-deleted-entry-id entries-added recorded-first-entry-id entries-read lag")
		ignoreUnless(release.atLeast(7, 2), "active-time")
		ignoreUnless(release.hasIDMP(), "idmp-duration idmp-maxsize pids-tracked iids-tracked iids-added iids-duplicates")
		ignoreUnless(release.atLeast(8, 8), "nacked-count")
	}
	for _, name := range names {
		got, want := receiver.state(name, ignored...), giver.state(name, ignored...)
		if got != want {
			from := 0
			for from < min(len(got), len(want)) && got[from] == want[from] {
				from++
			}
			from = max(from-40, 0)
			t.Errorf("key %q differs:\n got %.20q...%.300q\nwant %.20q...%.300q", name, got, got[from:], want, want[from:])
		}
	}
	if left := receiver.staging(); len(left) > 0 {
		t.Errorf("unfinished copies are left: %q", left)
	}
}

// expectFailure wants a copy of one key to fail by name, and to leave none of it.
func expectFailure(t *testing.T, giver, receiver *redisUnderTest, key string, kind error, cause string) {
	t.Helper()
	_, err := giver.ours.CopyTo(receiver.ours, openFence, 0, keys(key))
	if !errors.Is(err, kind) || !strings.Contains(err.Error(), Quote([]byte(key))) || !strings.Contains(err.Error(), cause) {
		t.Errorf("key %q: got %v, want %q with the key's name and %q", key, err, kind, cause)
	}
	if receiver.must("EXISTS", key).Int != 0 || len(receiver.staging()) > 0 {
		t.Errorf("some of key %q is on the receiver", key)
	}
}

// midway returns a fence that calls act once, when the receiver has some of a
// key in pieces, and passes it that key's name there.
func midway(receiver *redisUnderTest, act func(name string)) Fence {
	sightings := 0
	receiver.t.Cleanup(func() {
		if sightings < 2 {
			receiver.t.Error("no key was copied in pieces")
		}
	})
	return Fence{Key: testMarker, Check: func(string, []byte) error {
		if names := receiver.staging(); len(names) > 0 {
			if sightings++; sightings == 2 {
				act(names[0])
			}
		}
		return nil
	}}
}
