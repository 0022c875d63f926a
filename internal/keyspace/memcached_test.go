package keyspace

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/internal/protocol"
)

func TestMemcachedKeepsFlagsAndDeadlines(t *testing.T) {
	t.Parallel()
	testbed.NeedMemcached(t, protocol.SinceMetaSet, "ms")
	servers := testbed.StartServers(t, testbed.Memcached, 2)
	source, target := servers[0].Dial(), servers[1].Dial()
	const days40 = 40 * 24 * 3600
	source.Exchange("ms forever 1 F4294967295\r\nx\r\nms soon 0 T100 F1\r\n\r\n", "HD\r\nHD\r\n")
	source.Exchange(fmt.Sprintf("ms late 1 T%d F2\r\nx\r\n", time.Now().Unix()+days40), "HD\r\n")
	source.Exchange("ms YSBiCg== 1 b\r\nx\r\n", "HD\r\n") // "a b\n"
	from := connect(t, servers[0])
	if found, _ := drain(t, from.List(nil)); !found["0/a b\n"] {
		t.Errorf("the listing lacks the binary key: %v", found)
	}
	mustCopy(t, from, connect(t, servers[1]), "forever", "soon", "late", "a b\n")

	target.Exchange("mg forever t f\r\nmg YSBiCg== b v\r\n", "HD t-1 f4294967295\r\nVA 1\r\nx\r\n")
	for key, want := range map[string][2]int{"soon": {100, 1}, "late": {days40, 2}} {
		var ttl, flags int
		target.Send("mg " + key + " t f\r\n")
		line := target.ReadLine()
		if _, err := fmt.Sscanf(line, "HD t%d f%d", &ttl, &flags); err != nil || ttl > want[0]+2 || ttl < want[0]-10 || flags != want[1] {
			t.Errorf("%s: got %q, want about t%d f%d", key, line, want[0], want[1])
		}
	}
}

func TestMemcachedLeavesOutWhatIsNoValue(t *testing.T) {
	t.Parallel()
	testbed.NeedMemcached(t, protocol.SinceMetaSet, "a lease")
	from, to := testbed.StartMemcached(t, "-I", "2m"), testbed.StartMemcached(t)
	source, target := from.Client(), to.Client()
	source.Exchange("mg lease N30\r\n", "HD W\r\n")
	source.Set("huge", strings.Repeat("x", 1500_000))
	source.Set("plain", "x")
	target.Set("huge", "older")

	copied := mustCopy(t, connect(t, from), connect(t, to), "lease", "huge", "plain")
	if len(copied.Refused) != 1 || string(copied.Refused[0]) != "huge" {
		t.Errorf("Refused = %q", copied.Refused)
	}
	target.Exchange("mg lease u\r\nmg huge u\r\nmg plain u\r\n", "EN\r\nEN\r\nHD\r\n")
}

func TestMemcachedListingsTakeTurns(t *testing.T) {
	t.Parallel()
	server := testbed.StartMemcached(t)
	const count = 30_000
	var load strings.Builder
	for i := range count {
		fmt.Fprintf(&load, "set key:%d 0 0 1 noreply\r\nx\r\n", i)
	}
	server.Dial().Exchange(load.String()+"get none\r\n", "END\r\n")
	s := connect(t, server)
	// The first is not read until the others have finished.
	listings := []Listing{s.List(nil), s.List(nil), s.List(nil)}
	for _, i := range []int{2, 1, 0} {
		if found, _ := drain(t, listings[i]); len(found) != count {
			t.Errorf("listing %d has %d keys, want %d", i, len(found), count)
		}
	}
}

func TestMemcachedWithoutDumpsSaysWhy(t *testing.T) {
	t.Parallel()
	listing := connect(t, testbed.StartMemcached(t, "-X")).List(nil)
	defer listing.Close()
	var err error
	for err == nil {
		_, err = listing.Next()
	}
	if !errors.Is(err, ErrUnsupported) || !strings.Contains(err.Error(), "without -X") {
		t.Errorf("got %v", err)
	}
}
