package adopt

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"ringproxy/internal/backend"
	"ringproxy/internal/protocol"
	"ringproxy/router"
)

// This file asks a server about given keys, with commands that count as no use of them.

const (
	// probeBatch bounds the keys of one round trip, and probeWait its time.
	probeBatch = 100
	probeWait  = 10 * time.Second
)

// trace is what a server says of a key.
type trace struct {
	there bool
	// recency is higher for a key that memcached stored later, or that Redis served later.
	// It is the same for all keys of a server that keeps no such order.
	recency int64
	// idle is how many seconds ago the key was last used, or 0 if the server does not say.
	idle int64
}

// probe returns a trace for each key.
func probe(ctx context.Context, pool *router.Pool, addr string, keys [][]byte) (traces []trace, _ error) {
	opening, cancel := context.WithTimeout(ctx, probeWait)
	defer cancel()
	conn, err := backend.Open(opening, pool, addr)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	ask := probeRedis
	if pool.Protocol == router.Memcached {
		ask = probeMemcached
	} else if pool.Database != 0 {
		if _, err := conn.Do(opening, "SELECT", strconv.Itoa(pool.Database)); err != nil {
			return nil, err
		}
	}
	for batch := range slices.Chunk(keys, probeBatch) {
		asking, cancel := context.WithTimeout(ctx, probeWait)
		some, err := ask(asking, conn, batch)
		if cancel(); err != nil {
			return nil, err
		}
		traces = append(traces, some...)
	}
	return traces, nil
}

func probeRedis(ctx context.Context, conn *backend.Conn, keys [][]byte) (traces []trace, _ error) {
	var p protocol.Pipeline
	for _, key := range keys {
		p.AddBytes("EXISTS", key)
		p.AddBytes("OBJECT", []byte("IDLETIME"), key) // which an LFU policy refuses
	}
	replies, err := conn.Run(ctx, &p)
	if err != nil {
		return nil, err
	}
	for pair := range slices.Chunk(replies, 2) {
		if err := backend.Check("EXISTS", pair[0]); err != nil {
			return nil, err
		}
		idle := max(pair[1].Int, 0)
		traces = append(traces, trace{there: pair[0].Int > 0, recency: -idle, idle: idle})
	}
	return traces, nil
}

func probeMemcached(ctx context.Context, conn *backend.Conn, keys [][]byte) ([]trace, error) {
	lines, err := conn.Describe(ctx, keys)
	traces := make([]trace, len(lines))
	for i := 0; i < len(lines) && err == nil; i++ {
		traces[i], err = parseTrace(lines[i])
	}
	return traces, err
}

var errNoTrace = errors.New("it does not answer the command me, which came with memcached 1.6")

// parseTrace reads the answer to me. An item's CAS value counts the server's writes. A key that
// could not be asked about counts as absent.
func parseTrace(line []byte) (trace, error) {
	switch {
	case line == nil, bytes.HasPrefix(line, []byte("EN")):
		return trace{}, nil
	case !bytes.HasPrefix(line, []byte("ME ")):
		return trace{}, errNoTrace
	}
	field := func(label string) int64 {
		_, text, _ := bytes.Cut(line[len("ME "):], []byte(label))
		text, _, _ = bytes.Cut(text, []byte(" "))
		n, _ := strconv.ParseInt(string(text), 10, 64) // one that is missing is the same for every key
		return n
	}
	return trace{there: true, recency: field(" cas="), idle: field(" la=")}, nil
}
