package keyspace

import (
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/protocol"
	"ringproxy/router"
)

// storeOdd gives each of testbed.OddKeys its own name as its value, the flags 7
// and 1000 seconds to live.
func storeOdd(s *testbed.Server) []string {
	c, names := s.Dial(), testbed.OddKeys("k")
	for _, name := range names {
		c.Binary(protocol.Packet{Opcode: protocol.OpSet, Key: []byte(name), Value: []byte("v" + base64.StdEncoding.EncodeToString([]byte(name))), Flags: 7, Expiry: 1000})
	}
	return names
}

// readListed reads a server's items as warm and analyze do, a batch of the listing at a time.
func readListed(t *testing.T, server Server, want router.Reading) map[string]router.Item {
	t.Helper()
	found := map[string]router.Item{}
	eachBatch(t, server, func(batch Batch) {
		testbed.Must(t, Read(server, 0, batch.Keys, want, func(items []router.Item) error {
			for _, item := range items {
				found[string(item.Key)] = item
			}
			return nil
		}))
	})
	return found
}

func eachBatch(t *testing.T, server Server, visit func(Batch)) {
	t.Helper()
	listing := server.List(nil)
	defer listing.Close()
	for batch, err := listing.Next(); !errors.Is(err, io.EOF); batch, err = listing.Next() {
		testbed.Must(t, err)
		visit(batch)
	}
}

func expectOdd(t *testing.T, server Server, names []string, ttl int64) {
	t.Helper()
	found := readListed(t, server, router.Reading{Largest: 1000})
	for _, name := range names {
		item := found[name]
		if string(item.Value) != "v"+base64.StdEncoding.EncodeToString([]byte(name)) || item.Flags != 7 || item.Base64 || item.TTL > 1000*(ttl+5) || item.TTL < 1000*(ttl-60) {
			t.Errorf("%q is %+v", name, item)
		}
	}
}

func TestEveryMemcachedKeyIsListedReadAndDeleted(t *testing.T) {
	testbed.EachGuise(t, func(t *testing.T, guise testbed.Guise) {
		s := guise.Start(t)
		names, server := storeOdd(s), connect(t, s)
		expectOdd(t, server, names, 1000)
		deleted, err := server.Delete(openFence, 0, keys(append(names, "absent", "absent too")...))
		if left := s.Stat("curr_items"); err != nil || deleted != int64(len(names)) || left != "0" {
			t.Errorf("deleted %d of %d, leaving %s (%v)", deleted, len(names), left, err)
		}
	})
}

func TestEveryMemcachedKeyMovesAsItIs(t *testing.T) {
	testbed.NeedMemcached(t, protocol.SinceHashWalk, "copying a server's keys")
	testbed.EachGuise(t, func(t *testing.T, guise testbed.Guise) {
		giver := testbed.StartMemcached(t)
		names, from, to := storeOdd(giver), connect(t, giver), connect(t, guise.Start(t))
		eachBatch(t, from, func(batch Batch) {
			var admitted []int64
			fence := openFence
			fence.Admit = func(sizes []int64) error { admitted = append(admitted, sizes...); return nil }
			sizes, err := from.Sizes(0, batch.Keys)
			testbed.Must(t, err)
			_, err = from.CopyTo(to, fence, 0, batch.Keys)
			if err != nil || !slices.Equal(admitted, batch.Sizes) || !slices.Equal(sizes, batch.Sizes) {
				t.Errorf("listed the sizes %v\nmeasured %v\nadmitted %v (%v)", batch.Sizes, sizes, admitted, err)
			}
		})
		expectOdd(t, to, names, 1000)
	})
}

// A move may copy a key that was written before its listing comes to that key.
func TestAListedDeadlineNeverUndoesALaterOne(t *testing.T) {
	t.Parallel()
	testbed.NeedMemcached(t, protocol.SinceHashWalk, "copying a server's keys")
	servers := testbed.StartServers(t, testbed.Memcached, 2)
	source, from, to := servers[0].Dial(), connect(t, servers[0]), connect(t, servers[1])
	name := " " + strings.Repeat("k", 200)
	store := func(ttl uint32) {
		source.Binary(protocol.Packet{Opcode: protocol.OpSet, Key: []byte(name), Expiry: ttl})
	}
	store(5000)
	listing := from.List(nil)
	defer listing.Close()
	<-listing.(*dump).spooled
	store(100)
	mustCopy(t, from, to, name)
	batch, err := listing.Next()
	testbed.Must(t, err)
	mustCopy(t, from, to, string(batch.Keys[0]))
	if ttl := readListed(t, to, router.Reading{})[name].TTL; ttl == 0 || ttl > 105_000 {
		t.Errorf("the copy has %d ms left, want 100 s", ttl)
	}
}

func TestBase64AndStalenessSurviveACopy(t *testing.T) {
	testbed.NeedMemcached(t, protocol.SinceMetaSet, "storing a key in base64")
	testbed.EachGuise(t, func(t *testing.T, guise testbed.Guise) {
		giver, receiver := testbed.StartMemcached(t), guise.Start(t)
		source, target := giver.Dial(), receiver.Dial()
		source.Exchange("ms cGxhaW4= 1 b\r\nx\r\nms stale 1 F3\r\ny\r\nmd stale I q\r\nmn\r\n", "HD\r\nHD\r\nMN\r\n")
		copied := mustCopy(t, connect(t, giver), connect(t, receiver), "plain", "stale")
		source.Exchange("mg stale u\r\n", "HD X W\r\n") // as after an aborted move

		skipped := int64(0)
		if guise.Release(t) < protocol.SinceMetaGet {
			skipped = 1
			target.Exchange("get plain stale\r\n", "VALUE plain 0 1\r\nx\r\nEND\r\n")
		} else {
			target.Exchange("mg cGxhaW4= b k\r\nmg stale v f\r\n", "HD kcGxhaW4= b\r\nVA 1 f3 X W\r\ny\r\n")
		}
		if copied.Skipped != skipped || copied.Added != 2-skipped {
			t.Errorf("got %+v, want %d skipped", copied, skipped)
		}
	})
}

func TestLookingLeavesMemcachedItemsAlone(t *testing.T) {
	t.Parallel()
	testbed.NeedMemcached(t, protocol.SinceMetaGet, "reading an item without using it")
	s := testbed.StartMemcached(t)
	c, server := s.Client(), connect(t, s)
	c.Set("fresh", "x")
	c.Set("stale", "x")
	c.Send("md stale I\r\n")
	c.ReadLine()
	cas := func() string { c.Send("me stale\r\n"); return strings.Fields(c.ReadLine())[4] }
	before := cas()

	_, err := server.Sizes(0, keys("fresh", "stale"))
	testbed.Must(t, err)
	if after := cas(); after != before {
		t.Errorf("Sizes changed %s to %s", before, after)
	}
	if items := readListed(t, server, router.Reading{Largest: 100}); len(items) != 1 || string(items["fresh"].Value) != "x" {
		t.Errorf("read %v", items)
	}
	if after := cas(); after != before && testbed.MemcachedRelease(t) >= protocol.SinceChosenCAS {
		t.Errorf("Read changed %s to %s", before, after)
	}
	closed := Fence{Key: testMarker, Check: func(string, []byte) error { return io.ErrClosedPipe }}
	if _, err := server.Delete(closed, 0, keys("stale")); !errors.Is(err, io.ErrClosedPipe) {
		t.Errorf("a delete behind a closed fence: %v", err)
	}
	for key, want := range map[string]string{"fresh": " h0\r\n", "stale": " h0 X W\r\n"} {
		c.Send("mg " + key + " h\r\n")
		if got := c.ReadLine(); got[2:] != want {
			t.Errorf("%s: got %q, want the flags %q", key, got, want)
		}
	}
}

func TestAnOldMemcachedIsRefusedAsAGiver(t *testing.T) {
	t.Parallel()
	from := connect(t, testbed.Memcached15.Start(t))
	_, err := from.CopyTo(connect(t, testbed.StartMemcached(t)), openFence, 0, keys("k"))
	for _, err := range []error{err, CheckGiver(from)} {
		if !errors.Is(err, ErrUnsupported) || !strings.Contains(err.Error(), "memcached 1.5.6") || !strings.Contains(err.Error(), "--cold") {
			t.Errorf("got %v", err)
		}
	}
}

func TestAMemcachedWithoutTheBinaryProtocol(t *testing.T) {
	testbed.EachGuise(t, func(t *testing.T, guise testbed.Guise) {
		s := guise.Start(t, "-B", "ascii")
		c, server := s.Client(), connect(t, s)
		c.Set("k", "x")
		long := " " + strings.Repeat("k", 200)
		if deleted, err := server.Delete(openFence, 0, keys("k", long)); deleted != 1 || err != nil || s.Stat("curr_items") != "0" {
			t.Errorf("deleted %d (%v), leaving %s", deleted, err, s.Stat("curr_items"))
		}
		if guise.Release(t) >= protocol.SinceMetaSet {
			c.Exchange("ms YSBi 1 b\r\nx\r\n", "HD\r\n")
			if deleted, err := server.Delete(openFence, 0, keys("a b")); deleted != 1 || err != nil || s.Stat("curr_items") != "0" {
				t.Errorf("deleted %d keys in base64 (%v), leaving %s", deleted, err, s.Stat("curr_items"))
			}
		}
		giver := testbed.StartMemcached(t)
		giver.Dial().Binary(protocol.Packet{Opcode: protocol.OpSet, Key: []byte(long)})
		from := connect(t, giver)
		_, err := from.CopyTo(server, openFence, 0, keys(long))
		if !errors.Is(err, ErrUnsupported) || CheckGiver(from) == nil && !strings.Contains(err.Error(), fmt.Sprintf("%q", long[:200])) {
			t.Errorf("a key that it cannot have: %v", err)
		}
	})
}

func TestEveryMemcachedKeyIsRehomed(t *testing.T) {
	testbed.EachGuise(t, func(t *testing.T, guise testbed.Guise) {
		holder, owner := guise.Start(t, "-I", "2m"), guise.Start(t)
		names, from, to := storeOdd(holder), connect(t, holder), connect(t, owner)
		holder.Client().Set("taken", strings.Repeat("x", 1500_000))
		owner.Client().Set("taken", "in use")
		var copied, kept int
		eachBatch(t, from, func(batch Batch) {
			result, err := from.Rehome(to, openFence, 0, batch.Keys)
			testbed.Must(t, err)
			copied, kept = copied+len(result.Copied), kept+len(result.Kept)
		})
		sizes, err := to.Sizes(0, keys(names[len(names)-1], "absent", " "+strings.Repeat("k", 200), names[7]))
		if copied != len(names) || kept != 1 || err != nil || sizes[0] == 0 || sizes[1] != 0 || sizes[2] != 0 || sizes[3] == 0 {
			t.Errorf("copied %d of %d and kept %d; the sizes are %v (%v)", copied, len(names), kept, sizes, err)
		}
		expectOdd(t, to, names, 1000)
		owner.Client().ExpectValue("taken", "in use")
	})
}
