package main

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"ringproxy/integration/testbed"
)

// batch is the requests that a client sends in one write, and their replies.
type batch struct {
	requests []byte
	awaited  []piece
	next     int // the first piece that is incomplete
}

// piece is some of a reply.
type piece struct {
	bytes []byte
	// any accepts whatever bytes come, as a CAS token needs.
	any bool
}

func (b *batch) fill(s *script, random *rand.Rand) {
	b.requests, b.awaited, b.next = b.requests[:0], b.awaited[:0], 0
	for range s.pipeline {
		e := s.pick(random)
		b.requests = append(b.requests, e.request...)
		if at := s.dialect.tokenAt; at > 0 {
			b.awaited = append(b.awaited, piece{e.reply[:at], false}, piece{e.reply[at : at+tokenSize], true})
			e.reply = e.reply[at+tokenSize:]
		}
		if len(e.reply) > 0 {
			b.awaited = append(b.awaited, piece{e.reply, false})
		}
	}
}

func (b *batch) answered() bool { return b.next == len(b.awaited) }

// check takes got off the front of the awaited replies.
func (b *batch) check(got []byte) error {
	for len(got) > 0 {
		if b.answered() {
			return fmt.Errorf("got %.80q after the last reply", got)
		}
		want := &b.awaited[b.next]
		n := min(len(got), len(want.bytes))
		if !want.any && !bytes.Equal(got[:n], want.bytes[:n]) {
			return fmt.Errorf("wrong reply: got %.80q, want %.80q", got, want.bytes)
		}
		if got, want.bytes = got[n:], want.bytes[n:]; len(want.bytes) == 0 {
			b.next++
		}
	}
	return nil
}

// driveConns is drive for connections that are more than a descriptor.
func driveConns(s *script, duration time.Duration) ([]time.Duration, error) {
	end, latencies := time.Now().Add(duration), make([][]time.Duration, s.clients)
	var clients errgroup.Group
	for i, conn := range s.conns {
		clients.Go(func() (err error) {
			_ = conn.SetDeadline(end.Add(testbed.Patience))
			var b batch
			random, scratch := rand.New(rand.NewPCG(2, uint64(i))), make([]byte, 16<<10)
			for began := time.Now(); err == nil && began.Before(end); began = time.Now() {
				b.fill(s, random)
				err = b.exchange(conn, scratch)
				latencies[i] = append(latencies[i], time.Since(began))
			}
			return err
		})
	}
	err := clients.Wait()
	return slices.Concat(latencies...), err
}

func (b *batch) exchange(conn net.Conn, scratch []byte) error {
	_, err := conn.Write(b.requests)
	for err == nil && !b.answered() {
		var n int
		if n, err = conn.Read(scratch); err == nil {
			err = b.check(scratch[:n])
		}
	}
	return err
}
