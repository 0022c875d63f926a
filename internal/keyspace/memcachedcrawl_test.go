package keyspace

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/url"
	"os"
	"reflect"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/internal/protocol"
	"ringproxy/router"
)

// Dumps of a server with one item, as the named releases send them.
var recordedDumps = map[string]string{
	"1.5.0":  "key=a%20b exp=1800000000 la=1798563000 cas=2 fetch=no\nVERSION 1.5.0\r\n",
	"1.5.22": "key=a%20b exp=1800000000 la=1798563000 cas=2 fetch=no cls=1 size=63\nEND\r\n",
	"1.6.45": "OK\r\nkey=a%20b exp=1800000000 la=1798563000 cas=2 fetch=no cls=1 size=63 flags=0 \nEND\r\n",
}

func TestRecordedDumps(t *testing.T) {
	for release, text := range recordedDumps {
		want := []dumpEntry{{[]byte("a%20b"), 1800000000, 63, 2}}
		if release == "1.5.0" {
			want[0].size = UnknownSize
		}
		var got []dumpEntry
		err := readDump(bufio.NewReader(strings.NewReader(text)), func(e dumpEntry) error { got = append(got, e); return nil })
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %+v (%v)", release, got, err)
		}
	}
}

// FuzzDump checks that whatever is read of a listing comes back from the spool.
func FuzzDump(f *testing.F) {
	for _, text := range recordedDumps {
		f.Add([]byte(text))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		_ = readDump(bufio.NewReader(bytes.NewReader(data)), func(e dumpEntry) error {
			want, invalid := url.PathUnescape(string(e.encodedKey))
			record, err := appendSpooled(nil, e)
			if (err != nil) != (invalid != nil) {
				t.Errorf("%q: %v, where the library gives %v", e.encodedKey, err, invalid)
			} else if err == nil {
				again, key, err := (&dump{entries: bufio.NewReaderSize(bytes.NewReader(record), longestLine)}).readSpooled(nil)
				if err != nil || string(key) != want || again.deadline != e.deadline || again.size != e.size {
					t.Errorf("%+v comes back as %q, %+v, %v", e, key, again, err)
				}
			}
			return err
		})
	})
}

// scriptedMemcached connects to a server whose reply to each line is answer's.
func scriptedMemcached(t *testing.T, answer func(line string) string) Server {
	listener, err := net.Listen("tcp", testbed.FreeAddr(t))
	testbed.Must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for socket, err := listener.Accept(); err == nil; socket, err = listener.Accept() {
			go func() {
				defer socket.Close()
				for lines := bufio.NewScanner(socket); lines.Scan(); {
					reply := "VERSION 1\r\n"
					if lines.Text() != "version" {
						reply = answer(lines.Text())
					}
					_, _ = io.WriteString(socket, reply)
				}
			}()
		}
	}()
	server, err := Dial(t.Context(), &router.Pool{Protocol: router.Memcached}, listener.Addr().String())
	testbed.Must(t, err)
	return server
}

func listingError(t *testing.T, server Server) (err error) {
	listing := server.List(nil)
	defer listing.Close()
	testbed.Eventually(t, "the listing to end", func() bool { _, err = listing.Next(); return err != nil })
	return err
}

func TestWalksOfTheLRUsAreRepeatedUntilNoKeyIsMissing(t *testing.T) {
	t.Parallel()
	// The server leaves one of two keys out of its first walks.
	hiding := func(walks, writesPerWalk int64) Server {
		var walked atomic.Int64
		return scriptedMemcached(t, func(line string) string {
			if line == "stats" {
				return fmt.Sprintf("STAT version 1.5.22\r\nSTAT curr_items 2\r\nSTAT total_items %d\r\nEND\r\n", walked.Load()*writesPerWalk)
			} else if walked.Add(1) <= walks {
				return "key=idle exp=-1 cas=2\nEND\r\n"
			}
			return "key=idle exp=-1 cas=2\nkey=busy exp=-1 cas=1\nEND\r\n"
		})
	}
	for name, server := range map[string]Server{"the count shows the gap": hiding(6, 0), "writes hide the gap": hiding(quietWalks, 10)} {
		if found, _ := drain(t, server.List(nil)); len(found) != 2 {
			t.Errorf("%s: found %v", name, found)
		}
	}
	if err := listingError(t, hiding(mostWalks, 0)); !strings.Contains(err.Error(), "still missing after 20 passes") {
		t.Errorf("with a key that is never listed: %v", err)
	}
}

// A read of a cold item leaves it in use until the LRU maintainer next wakes.
func TestAWalkOfTheLRUsWaitsForTheMaintainer(t *testing.T) {
	t.Parallel()
	s := testbed.StartMemcached(t)
	server := connect(t, s).(*memcached)
	server.release = min(server.release, protocol.SinceHashWalk-1)
	client := s.Client()
	client.Set("k", "x")
	// Its naps grow with each round that has no work. Stop as a long one begins.
	var rounds string
	var woke time.Time
	testbed.Eventually(t, "the maintainer to take long naps", func() bool {
		stats, err := server.report("stats")
		testbed.Must(t, err)
		if stats.Get(maintainerRounds) == rounds {
			return false
		}
		long := rounds != "" && time.Since(woke) > 250*time.Millisecond
		rounds, woke = stats.Get(maintainerRounds), time.Now()
		return long
	})
	client.ExpectValue("k", "x")
	client.ExpectValue("k", "x")
	if found, _ := drain(t, server.List(nil)); !found["0/k"] {
		t.Errorf("found %v", found)
	}
}

func TestWritesDoNotHideAKeyThatWaitsForTheMaintainer(t *testing.T) {
	t.Parallel()
	// The maintainer begins a round at each tenth report, and has ended one at the second.
	var reports atomic.Int64
	server := scriptedMemcached(t, func(line string) string {
		if line == "stats" {
			n := reports.Add(1)
			return fmt.Sprintf("STAT version 1.5.22\r\nSTAT curr_items 2\r\nSTAT total_items %d\r\nSTAT %s %d\r\nEND\r\n", 10*n, maintainerRounds, n/10)
		} else if reports.Load() < 20 {
			return "key=idle exp=-1 cas=2\nEND\r\n"
		}
		return "key=idle exp=-1 cas=2\nkey=read exp=-1 cas=1\nEND\r\n"
	})
	if found, _ := drain(t, server.List(nil)); len(found) != 2 {
		t.Errorf("found %v", found)
	}
}

func TestASparseMemcachedIsWaitedFor(t *testing.T) {
	t.Parallel()
	s := testbed.StartMemcached(t, "-o", "hashpower=25")
	s.Client().Set("k", "x")
	if found, _ := drain(t, connect(t, s).List(nil)); !found["0/k"] {
		t.Errorf("found %v", found)
	}
}

func TestASilentDumpFailsOnceNothingCrawls(t *testing.T) {
	t.Parallel()
	for name, statsAfterwards := range map[string]string{"the dump was lost": "STAT lru_crawler_running 0\r\nEND\r\n", "the server froze": ""} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var dumping atomic.Bool
			server := scriptedMemcached(t, func(line string) string {
				switch {
				case line != "stats":
					dumping.Store(true)
					return ""
				case dumping.Load():
					return statsAfterwards
				}
				return "END\r\n"
			})
			if err := listingError(t, server); !errors.Is(err, os.ErrDeadlineExceeded) || !strings.Contains(err.Error(), server.Addr()) {
				t.Errorf("got %v", err)
			}
		})
	}
}
