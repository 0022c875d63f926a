package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"ringproxy/internal/testbed"
)

// load drives a script's clients from one thread, with one write and usually
// one read per batch, so that it takes little of the core that it shares with
// the servers. Each client sends its next batch when the last is answered.
type load struct {
	*script
	target  unix.SockaddrInet4
	random  *rand.Rand
	scratch []byte
	// latencies has the time from sending each batch to its last reply.
	latencies []time.Duration
}

// loadClient is a connection and its batch in flight.
type loadClient struct {
	*unix.PollFd
	batch   []byte
	unsent  []byte
	awaited [][]byte // the replies of the batch
	next    int      // the first of them that is incomplete
	began   time.Time
}

// drive runs a script against addr, checks every byte that comes back, and
// returns the latency of each batch.
func drive(s *script, addr string, duration time.Duration) ([]time.Duration, error) {
	target := netip.MustParseAddrPort(addr)
	l := &load{
		script:  s,
		target:  unix.SockaddrInet4{Addr: target.Addr().As4(), Port: int(target.Port())},
		random:  rand.New(rand.NewPCG(2, 2)),
		scratch: make([]byte, 256<<10),
	}
	fds, clients := make([]unix.PollFd, s.clients), make([]loadClient, s.clients)
	for i := range clients {
		fds[i].Fd, clients[i].PollFd = -1, &fds[i]
		defer clients[i].close()
	}
	end := time.Now().Add(duration)
	for i := range clients {
		if err := l.begin(&clients[i]); err != nil {
			return nil, err
		}
	}
	for active := len(clients); active > 0; {
		if err := await(fds); err != nil {
			return nil, err
		}
		for i := range clients {
			if c := &clients[i]; c.Revents != 0 {
				if err := l.advance(c, end); err != nil {
					return nil, err
				}
				if c.Fd < 0 {
					active--
				}
			}
		}
	}
	return l.latencies, nil
}

func await(fds []unix.PollFd) error {
	for {
		ready, err := unix.Poll(fds, int(testbed.Patience.Milliseconds()))
		if err == nil && ready == 0 {
			return fmt.Errorf("no reply for %v", testbed.Patience)
		}
		if !errors.Is(err, unix.EINTR) {
			return err
		}
	}
}

// advance serves a ready client, and closes it once a batch finishes after end.
func (l *load) advance(c *loadClient, end time.Time) error {
	if c.Revents&unix.POLLOUT != 0 {
		if err := c.flush(); err != nil || c.Revents == unix.POLLOUT {
			return err
		}
	}
	n, err := unix.Read(int(c.Fd), l.scratch)
	if err != nil {
		return fmt.Errorf("read: %w", err)
	}
	if n == 0 {
		return io.ErrUnexpectedEOF
	}
	if err := c.check(l.scratch[:n]); err != nil || c.next < len(c.awaited) {
		return err
	}
	now := time.Now()
	l.latencies = append(l.latencies, now.Sub(c.began))
	if l.reconnect || now.After(end) {
		c.close()
	}
	if now.After(end) {
		return nil
	}
	return l.begin(c)
}

func (l *load) begin(c *loadClient) error {
	c.batch, c.awaited, c.next = c.batch[:0], c.awaited[:0], 0
	for range l.pipeline {
		e := l.pick(l.random)
		c.batch, c.awaited = append(c.batch, e.request...), append(c.awaited, e.reply)
	}
	c.unsent, c.began = c.batch, time.Now()
	if c.Fd < 0 {
		if err := c.connect(&l.target); err != nil {
			return fmt.Errorf("connect: %w", err)
		}
	}
	return c.flush()
}

func (c *loadClient) connect(target unix.Sockaddr) error {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM, 0)
	if err != nil {
		return err
	}
	c.Fd = int32(fd)
	return errors.Join(
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		// Closing with a reset keeps TIME_WAIT from using up the ports.
		unix.SetsockoptLinger(fd, unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1}),
		unix.Connect(fd, target),
		unix.SetNonblock(fd, true),
	)
}

func (c *loadClient) close() {
	if c.Fd >= 0 {
		unix.Close(int(c.Fd))
		c.Fd = -1
	}
}

func (c *loadClient) flush() error {
	n, err := unix.Write(int(c.Fd), c.unsent)
	if err != nil && !errors.Is(err, unix.EAGAIN) {
		return fmt.Errorf("write: %w", err)
	}
	c.unsent, c.Events = c.unsent[max(n, 0):], unix.POLLIN
	if len(c.unsent) > 0 {
		c.Events |= unix.POLLOUT
	}
	return nil
}

// check takes got off the front of the awaited replies.
func (c *loadClient) check(got []byte) error {
	for len(got) > 0 {
		if c.next == len(c.awaited) {
			return fmt.Errorf("got %.80q after the last reply", got)
		}
		want := c.awaited[c.next]
		n := min(len(got), len(want))
		if !bytes.Equal(got[:n], want[:n]) {
			return fmt.Errorf("wrong reply: got %.80q, want %.80q", got, want)
		}
		got, c.awaited[c.next] = got[n:], want[n:]
		if n == len(want) {
			c.next++
		}
	}
	return nil
}
