package keyspace

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"slices"
	"sync"
	"time"

	"ringproxy/router"
)

// spoolPoll is the longest that Next waits for the spool.
const spoolPoll = 50 * time.Millisecond

// dump is a Listing by metadump. A metadump that is read slowly blocks the
// server's other clients, so it is first spooled to a file at full speed.
type dump struct {
	server  *memcached
	cancel  context.CancelFunc
	spooled chan struct{} // closed when the fields below are set
	err     error
	file    *os.File
	entries *bufio.Reader // as appendSpooled writes them
}

func (m *memcached) List([]int) Listing { return m.list(nil) }

func (m *memcached) ListReserved() Listing {
	// The part of the prefix that URL encoding leaves as it is.
	return m.list(bytes.TrimSuffix([]byte(router.ReservedPrefix), []byte(":")))
}

func (m *memcached) list(prefix []byte) Listing {
	ctx, cancel := context.WithCancel(m.ctx)
	d := &dump{server: m, cancel: cancel, spooled: make(chan struct{})}
	go func() {
		defer close(d.spooled)
		d.err = d.spool(ctx, prefix)
	}()
	return d
}

func (d *dump) spool(ctx context.Context, prefix []byte) (err error) {
	if d.file, err = os.CreateTemp("", "ringproxy-keys-"); err != nil {
		return fmt.Errorf("spool the keys of server %s: %w; set TMPDIR to a writable directory", d.server.addr, err)
	}
	if err := os.Remove(d.file.Name()); err != nil {
		return err
	}
	out := bufio.NewWriterSize(d.file, longestLine)
	err = d.server.crawl(ctx, func(entry dumpEntry) error {
		if !bytes.HasPrefix(entry.encodedKey, prefix) {
			return nil
		}
		record, err := appendSpooled(out.AvailableBuffer(), entry)
		if err == nil {
			_, err = out.Write(record)
		}
		return err
	})
	if err == nil {
		err = out.Flush()
	}
	if err == nil {
		_, err = d.file.Seek(0, io.SeekStart)
	}
	d.entries = bufio.NewReaderSize(d.file, longestLine)
	return err
}

// A spooled entry has its deadline, its size and its key's length, and then the key.
const spooledHeader = 8 + 8 + 2

func appendSpooled(dst []byte, e dumpEntry) ([]byte, error) {
	dst = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(dst, uint64(e.deadline)), uint64(e.size))
	keyStart := len(dst) + 2
	dst, err := e.appendKey(append(dst, 0, 0))
	if err == nil {
		binary.LittleEndian.PutUint16(dst[keyStart-2:], uint16(len(dst)-keyStart)) // no line is longer
	}
	return dst, err
}

// readSpooled appends the next entry's key to names.
func (d *dump) readSpooled(names []byte) (dumpEntry, []byte, error) {
	header, err := d.entries.Peek(spooledHeader)
	if err != nil {
		return dumpEntry{}, names, err
	}
	e := dumpEntry{deadline: int64(binary.LittleEndian.Uint64(header)), size: int64(binary.LittleEndian.Uint64(header[8:]))}
	record, err := d.entries.Peek(spooledHeader + int(binary.LittleEndian.Uint16(header[16:])))
	if err != nil {
		return e, names, err
	}
	names = append(names, record[spooledHeader:]...)
	_, err = d.entries.Discard(len(record))
	return e, names, err
}

func (d *dump) Next() (batch Batch, err error) {
	select {
	case <-d.spooled:
	case <-time.After(spoolPoll):
		return batch, nil
	}
	beyondMeta := map[string]dumpEntry{}
	const most = 2 * batchKeys
	names := make([]byte, 0, 16*most) // which the keys share
	batch.Keys, batch.Sizes = make([][]byte, 0, most), make([]int64, 0, most)
	for n := 0; n < most && d.err == nil; n++ {
		var entry dumpEntry
		start := len(names)
		if entry, names, d.err = d.readSpooled(names); d.err != nil {
			break
		}
		key := slices.Clip(names[start:])
		if batch.add(key); len(batch.Sizes) < len(batch.Keys) {
			batch.Sizes = append(batch.Sizes, entry.size)
		}
		if !d.server.metaNames(key) {
			beyondMeta[string(key)] = entry
		}
	}
	d.server.listed.replace(beyondMeta)
	if slices.Contains(batch.Sizes, UnknownSize) {
		batch.Sizes = nil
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

// listedItems has the entries, from a listing's latest batch, of the keys that
// meta commands cannot name. Nothing else tells their deadlines, so this saves
// a walk of the whole server for each batch that is then read.
type listedItems struct {
	mu      sync.Mutex
	entries map[string]dumpEntry
	// overtaken has the keys that were read with no entry. A listing under way
	// may have an older deadline for them than that read found.
	overtaken map[string]bool
}

func (l *listedItems) replace(entries map[string]dumpEntry) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.entries = entries
}

func (l *listedItems) peek(key []byte) (dumpEntry, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry, listed := l.entries[string(key)]
	return entry, listed && !l.overtaken[string(key)]
}

// use returns an entry only once, since a key is read again when it has changed.
func (l *listedItems) use(key []byte) (dumpEntry, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	entry, listed := l.entries[string(key)]
	if listed {
		delete(l.entries, string(key))
		return entry, !l.overtaken[string(key)]
	}
	if l.overtaken == nil {
		l.overtaken = map[string]bool{}
	}
	l.overtaken[string(key)] = true
	return entry, false
}
