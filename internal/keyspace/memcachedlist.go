package keyspace

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"time"

	"ringproxy/internal/protocol"
	"ringproxy/router"
)

const (
	// spoolPoll is the longest that Next waits for the spool.
	spoolPoll = 50 * time.Millisecond
	// crawlerPatience is how long a listing waits for the server's one crawler.
	crawlerPatience = 2 * time.Minute
)

var errCrawlerBusy = errors.New("its LRU crawler stays busy")

// dump is a Listing by metadump. A metadump that is read slowly blocks the
// server's other clients, so it is first spooled to a file at full speed.
type dump struct {
	cancel  context.CancelFunc
	spooled chan struct{} // closed when the fields below are set
	err     error
	file    *os.File
	keys    *bufio.Reader // one URL-encoded key a line
}

func (m *memcached) List([]int) Listing { return m.list(nil) }

func (m *memcached) ListReserved() Listing {
	// The part of the prefix that URL encoding leaves as it is.
	return m.list(bytes.TrimSuffix([]byte(router.ReservedPrefix), []byte(":")))
}

func (m *memcached) list(prefix []byte) Listing {
	ctx, cancel := context.WithCancel(m.ctx)
	d := &dump{cancel: cancel, spooled: make(chan struct{})}
	go func() {
		defer close(d.spooled)
		d.err = d.spool(ctx, m, prefix)
	}()
	return d
}

func (d *dump) spool(ctx context.Context, m *memcached, prefix []byte) (err error) {
	if d.file, err = os.CreateTemp("", "ringproxy-keys-"); err != nil {
		return fmt.Errorf("spool the keys of server %s: %w; set TMPDIR to a writable directory", m.addr, err)
	}
	if err := os.Remove(d.file.Name()); err != nil {
		return err
	}
	out := bufio.NewWriterSize(d.file, longestLine)
	for start := time.Now(); ; time.Sleep(spoolPoll) {
		if err = metadump(ctx, m, prefix, out); !errors.Is(err, errCrawlerBusy) || time.Since(start) > crawlerPatience {
			break
		}
	}
	if err == nil {
		err = out.Flush()
	}
	if err == nil {
		_, err = d.file.Seek(0, io.SeekStart)
	}
	d.keys = bufio.NewReaderSize(d.file, longestLine)
	return err
}

// metadump walks the hash table, because a walk of the LRUs misses keys that
// are in use.
func metadump(ctx context.Context, m *memcached, prefix []byte, out *bufio.Writer) error {
	c, err := dial(ctx, m.pool, m.addr)
	if err != nil {
		return err
	}
	defer c.Close()
	return c.exchange([]byte("lru_crawler metadump hash\r\n"), func() error { return readDump(c.in, prefix, out) })
}

func readDump(in *bufio.Reader, prefix []byte, out *bufio.Writer) error {
	for {
		line, err := protocol.ReadLine(in)
		if err != nil {
			return err
		}
		rest, isKey := bytes.CutPrefix(line, []byte("key="))
		switch key, _, _ := bytes.Cut(rest, []byte(" ")); {
		case isKey && bytes.HasPrefix(key, prefix):
			_, _ = out.Write(key) // a failure stays in out
			if err := out.WriteByte('\n'); err != nil {
				return err
			}
		case isKey:
		case string(line) == "END":
			return nil
		case bytes.HasPrefix(line, []byte("BUSY")) || bytes.HasPrefix(line, []byte("ERROR locked")):
			return errCrawlerBusy
		default:
			return fmt.Errorf("it answers %s when asked for its keys; it must be memcached 1.6.18 or later, without -X or no_lru_crawler", Quote(line))
		}
	}
}

func (d *dump) Next() (batch Batch, err error) {
	select {
	case <-d.spooled:
	case <-time.After(spoolPoll):
		return batch, nil
	}
	for n := 0; n < 2*batchKeys && d.err == nil; n++ {
		var line []byte
		if line, d.err = protocol.ReadLine(d.keys); d.err != nil {
			break
		}
		key, err := url.PathUnescape(string(line))
		if err != nil {
			return batch, fmt.Errorf("listed key %s: %w", Quote(line), err)
		}
		batch.add([]byte(key))
	}
	if len(batch.Keys)+len(batch.Reserved) > 0 {
		return batch, nil
	}
	return batch, d.err
}

func (d *dump) Close() {
	d.cancel()
	<-d.spooled
	_ = d.file.Close()
}
