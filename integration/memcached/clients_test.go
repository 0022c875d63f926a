package memcached_test

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/bradfitz/gomemcache/memcache"
	"golang.org/x/sync/errgroup"

	"ringproxy/integration/testbed"
	"ringproxy/internal/protocol"
)

func TestMemccapable(t *testing.T) {
	t.Parallel()
	host, port, err := net.SplitHostPort(startPool(t, patient).addr())
	testbed.Must(t, err)
	output := testbed.Host{}.Exec(t, testbed.Program(t, "memccapable"), "-h", host, "-p", port, "-t", "20").Must(t)
	if !strings.Contains(output, "All tests passed") {
		t.Error(output)
	}
}

func TestGomemcache(t *testing.T) {
	t.Parallel()
	testbed.NeedMemcached(t, protocol.SinceGat, "gat")
	client := memcache.New(startPool(t, patient).addr())
	client.Timeout = 20 * time.Second
	testbed.Must(t, client.Ping())

	var keys []string
	for i := range 100 {
		keys = append(keys, fmt.Sprint("key", i))
		testbed.Must(t, client.Set(&memcache.Item{Key: keys[i], Value: []byte(keys[i]), Flags: uint32(i)}))
	}
	items, err := client.GetMulti(append(keys, "none"))
	testbed.Must(t, err)
	for i, key := range keys {
		if item := items[key]; len(items) != len(keys) || string(item.Value) != key || item.Flags != uint32(i) {
			t.Fatalf("of %d items, %s is %+v", len(items), key, item)
		}
		testbed.Must(t, client.CompareAndSwap(items[key]))
		if err := client.CompareAndSwap(items[key]); !errors.Is(err, memcache.ErrCASConflict) {
			t.Fatalf("a token worked twice: %v", err)
		}
	}

	// Each swap that succeeds adds one byte, so none may be lost.
	const writers, swaps = 4, 25
	testbed.Must(t, client.Add(&memcache.Item{Key: "tally"}))
	var group errgroup.Group
	for range writers {
		group.Go(func() error {
			for done := 0; done < swaps; {
				item, err := client.Get("tally")
				if err != nil {
					return err
				}
				item.Value = append(item.Value, 'x')
				if err = client.CompareAndSwap(item); err == nil {
					done++
				} else if !errors.Is(err, memcache.ErrCASConflict) {
					return err
				}
			}
			return nil
		})
	}
	testbed.Must(t, group.Wait())
	if item, err := client.GetAndTouch("tally", 100); err != nil || len(item.Value) != writers*swaps {
		t.Errorf("the tally is %+v: %v", item, err)
	}

	testbed.Must(t, client.FlushAll())
	if _, err := client.Get("tally"); !errors.Is(err, memcache.ErrCacheMiss) {
		t.Errorf("after a flush: %v", err)
	}
}
