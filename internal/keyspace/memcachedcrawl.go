package keyspace

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash/maphash"
	"net"
	"os"
	"strconv"
	"time"

	"ringproxy/internal/protocol"
)

const (
	// crawlerWaitLimit is how long a listing waits for the server's one crawler.
	crawlerWaitLimit = 2 * time.Minute
	// A listing by LRU ends after quietWalks in a row that find no key which the
	// earlier ones missed, and fails after mostWalks.
	quietWalks, mostWalks = 2, 20
	// maintainerRounds is the statistic that rises as the LRU maintainer begins a
	// round. On an idle server it sleeps for up to a second between them.
	maintainerRounds = "lru_maintainer_juggles"
	// maintainerWaitLimit is how long one listing waits for those rounds in all.
	maintainerWaitLimit = 5 * time.Second
)

var errCrawlerBusy = errors.New("its LRU crawler stays busy")

// dumpEntry is a line of a metadump.
type dumpEntry struct {
	// encodedKey is URL-encoded, and valid until the next line is read.
	encodedKey []byte
	// deadline is a Unix time on the server's clock, or -1.
	deadline int64
	size     int64 // UnknownSize before SinceDumpEnd
	cas      uint64
}

func parseDumpEntry(line []byte) (e dumpEntry, ok bool) {
	rest, ok := bytes.CutPrefix(line, []byte("key="))
	if !ok {
		return e, false
	}
	e.encodedKey, rest, _ = bytes.Cut(rest, []byte(" "))
	e.deadline, e.size = -1, UnknownSize
	var err error
	for len(rest) > 0 && err == nil {
		var field []byte
		switch field, rest = cutField(rest); {
		case bytes.HasPrefix(field, []byte("exp=")):
			e.deadline, err = strconv.ParseInt(string(field[len("exp="):]), 10, 64)
		case bytes.HasPrefix(field, []byte("size=")):
			e.size, err = strconv.ParseInt(string(field[len("size="):]), 10, 64)
		case bytes.HasPrefix(field, []byte("cas=")):
			e.cas, err = strconv.ParseUint(string(field[len("cas="):]), 10, 64)
		}
	}
	return e, err == nil
}

// cutField is bytes.Cut at a space, and quicker than that for a few bytes.
func cutField(line []byte) (field, rest []byte) {
	for i, b := range line {
		if b == ' ' {
			return line[:i], line[i+1:]
		}
	}
	return line, nil
}

func (e dumpEntry) key() ([]byte, error) { return e.appendKey(nil) }

// appendKey decodes without allocating, since a move does so for every key of a server.
func (e dumpEntry) appendKey(dst []byte) ([]byte, error) {
	for rest := e.encodedKey; ; rest = rest[2:] {
		plain, after, escaped := bytes.Cut(rest, []byte("%"))
		if dst, rest = append(dst, plain...), after; !escaped {
			return dst, nil
		}
		var err error
		if dst, err = hex.AppendDecode(dst, rest[:min(len(rest), 2)]); err != nil || len(rest) < 2 {
			return nil, fmt.Errorf("listed key %s is not URL-encoded", Quote(e.encodedKey))
		}
	}
}

// ttl returns the seconds that an item which still exists has left, or -1.
func (e dumpEntry) ttl(now int64) int64 {
	if e.deadline < 0 {
		return -1
	}
	return max(e.deadline-now, 1)
}

// crawl passes visit each of the server's keys. It walks the hash table where
// it can, because a walk of the LRUs misses keys.
func (m *memcached) crawl(ctx context.Context, visit func(dumpEntry) error) error {
	if m.release >= protocol.SinceHashWalk {
		return m.metadump(ctx, "hash", visit)
	}
	return m.crawlLRUs(ctx, visit)
}

// crawlLRUs walks the LRUs until the walks agree. One walk passes over an item
// that is locked, is being sent to a client, or changes its LRU at that moment.
// It also passes over a cold item that was read since the LRU maintainer's last
// round, so walks in quick succession would all miss the same keys.
// This takes memory for a hash of each key.
func (m *memcached) crawlLRUs(ctx context.Context, visit func(dumpEntry) error) error {
	seed, seen := maphash.MakeSeed(), map[uint64]struct{}{}
	var newest uint64 // the highest CAS value of the first walk
	waitLimit := maintainerWaitLimit
	for walk, quiet := 0, 0; walk < mostWalks; walk++ {
		before, err := m.report("stats")
		if err != nil {
			return err
		}
		var lines int64
		quiet++
		err = m.metadump(ctx, "all", func(e dumpEntry) error {
			lines++
			hash := maphash.Bytes(seed, e.encodedKey)
			if _, known := seen[hash]; known {
				return nil
			}
			if walk == 0 {
				newest = max(newest, e.cas)
			}
			if e.cas <= newest { // so it is no key that a client has just written
				quiet = 0
			}
			seen[hash] = struct{}{}
			return visit(e)
		})
		if err != nil {
			return err
		}
		after, err := m.report("stats")
		if err != nil {
			return err
		}
		rise := func(name string) int64 { return after.Int(name) - before.Int(name) }
		// The server counts the expired items that it has yet to free, and its
		// crawler checks them without listing them.
		lasted, expired := after.Int("curr_items")-rise("total_items"), max(rise("crawler_items_checked")-lines, 0)
		found := int64(len(seen))
		if walk == 0 && found >= before.Int("curr_items") && rise("total_items") == 0 || quiet >= quietWalks && found+expired >= lasted {
			return nil
		}
		// Writes can hide a gap in the count, so the first wait does not depend on one.
		if walk == 0 || found+expired < lasted {
			start := time.Now()
			if err := m.awaitMaintainer(ctx, after, start.Add(waitLimit)); err != nil {
				return err
			}
			waitLimit -= time.Since(start)
		}
	}
	return fmt.Errorf("server %s is memcached %v, which leaves keys that are in use out of a listing, and some were still missing after %d passes; "+
		"try again when it is less busy, or upgrade it to %v or later", m.addr, m.release, mostWalks, protocol.SinceHashWalk)
}

// awaitMaintainer returns once the LRU maintainer has made a whole round since some
// statistics were read, or at the deadline. A read of a cold item queues it for
// that thread, and the queue's reference makes it count as in use until then.
func (m *memcached) awaitMaintainer(ctx context.Context, since protocol.Info, deadline time.Time) error {
	if since.Get(maintainerRounds) == "" { // -o no_lru_maintainer, so nothing is queued
		return nil
	}
	for ; time.Now().Before(deadline) && ctx.Err() == nil; time.Sleep(spoolPoll) {
		stats, err := m.report("stats")
		if err != nil {
			return err
		}
		// A round is over when the next has begun. "stats reset" can lower the count.
		if begun := stats.Int(maintainerRounds) - since.Int(maintainerRounds); begun >= 2 {
			return nil
		} else if begun < 0 {
			since = stats
		}
	}
	return nil // the next walk reports a cancellation
}

// metadump makes one walk, on a connection of its own, once the crawler is free.
func (m *memcached) metadump(ctx context.Context, walk string, visit func(dumpEntry) error) error {
	for start := time.Now(); ; time.Sleep(spoolPoll) {
		c, err := dial(ctx, m.pool, m.addr)
		if err != nil {
			return err
		}
		err = c.exchange(nil, func() error {
			if err := c.socket.writeAll([]byte("lru_crawler metadump " + walk + "\r\n")); err != nil {
				return err
			}
			if m.release < protocol.SinceDumpEnd {
				go askVersions(c)
			}
			return readDump(bufio.NewReaderSize(crawlReader{c.socket, m}, longestLine), visit)
		})
		c.Close()
		if errors.Is(err, net.ErrClosed) && m.ctx.Err() != nil {
			return cmp.Or(m.Ping(), err) // the first connection failed, and knows why
		}
		if !errors.Is(err, errCrawlerBusy) || time.Since(start) > crawlerWaitLimit {
			return err
		}
	}
}

// askVersions marks the end of a dump that has no END, until c is closed. The
// server answers once the dump is over, but only when a request arrives to wake it.
func askVersions(c *conn) {
	for err := c.socket.SetWriteDeadline(time.Time{}); err == nil; time.Sleep(spoolPoll) {
		_, err = c.socket.Write([]byte("version\r\n"))
	}
}

// crawlReader reads a metadump. A crawler says nothing while it walks the empty
// parts of a large hash table, so silence is a failure only if the server, asked
// on its first connection, does not answer or has no crawler running.
type crawlReader struct {
	socket patientConn
	server *memcached
}

func (r crawlReader) Read(b []byte) (int, error) {
	for crawling := true; ; {
		n, err := r.socket.Read(b)
		if n > 0 || !errors.Is(err, os.ErrDeadlineExceeded) || !crawling {
			return n, err
		}
		stats, failed := r.server.report("stats")
		if failed != nil {
			return 0, err
		}
		// One that has just finished gets another read.
		crawling = stats.Int("lru_crawler_running") > 0
	}
}

func readDump(in *bufio.Reader, visit func(dumpEntry) error) error {
	for {
		line, err := protocol.ReadLine(in)
		if err != nil {
			return err
		}
		switch entry, isEntry := parseDumpEntry(line); {
		case isEntry:
			if err := visit(entry); err != nil {
				return err
			}
		case string(line) == "OK": // which opens a dump from 1.6.43 on
		case string(line) == "END" || bytes.HasPrefix(line, []byte("VERSION ")):
			return nil
		case bytes.HasPrefix(line, []byte("BUSY")) || bytes.HasPrefix(line, []byte("ERROR locked")):
			return errCrawlerBusy
		default:
			return dumpRefusal(line)
		}
	}
}

func dumpRefusal(line []byte) error {
	var remedy string
	switch {
	case bytes.Contains(line, []byte("not allowed")):
		remedy = "start it without -X"
	case bytes.Contains(line, []byte("crawler disabled")):
		remedy = "start it without -o no_lru_crawler or -o no_modern"
	case string(line) == "ERROR":
		remedy = "it has no lru_crawler metadump, which memcached 1.5 and later have"
	default:
		return fmt.Errorf("it answers %s when asked for its keys", Quote(line))
	}
	return lasting{fmt.Errorf("it answers %s when asked for its keys; %s", Quote(line), remedy), ErrUnsupported}
}
