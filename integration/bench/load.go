package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/netip"
	"time"

	"golang.org/x/sys/unix"

	"ringproxy/integration/testbed"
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
	batch
	unsent []byte
	// began is when the batch was sent or, at a fixed rate, when it was due.
	began   time.Time
	resting bool // until began
}

// toConnect is how long a load at a fixed rate waits before its first batch.
const toConnect = 20 * time.Millisecond

// drive runs a script against addr, checks every byte that comes back, and
// returns the latency of each batch.
func drive(s *script, addr string, duration time.Duration) ([]time.Duration, error) {
	if s.conns != nil {
		return driveConns(s, duration)
	}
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
		c := &clients[i]
		if c.resting = true; s.rate > 0 {
			c.began = time.Now().Add(toConnect + time.Duration(i)*time.Second/time.Duration(s.rate))
			if err := c.connect(&l.target, s.dialect.greeting); err != nil {
				return nil, fmt.Errorf("connect: %w", err)
			}
		}
	}
	for active := len(clients); active > 0; {
		rest, err := l.beginDue(clients)
		if err == nil {
			err = await(fds, rest)
		}
		if err != nil {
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

// beginDue starts the batches whose time has come, and returns how long it is
// until the next, or the load's patience.
func (l *load) beginDue(clients []loadClient) (rest time.Duration, err error) {
	rest, now := testbed.Patience, time.Now()
	for i := range clients {
		switch c := &clients[i]; {
		case !c.resting:
		case c.began.After(now):
			rest = min(rest, c.began.Sub(now))
		default:
			if err := l.begin(c); err != nil {
				return 0, err
			}
		}
	}
	return rest, nil
}

func await(fds []unix.PollFd, timeout time.Duration) error {
	for {
		ready, err := poll(fds, timeout)
		if err == nil && ready == 0 && timeout == testbed.Patience {
			return fmt.Errorf("no reply for %v", timeout)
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
	if err := c.check(l.scratch[:n]); err != nil || !c.answered() {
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
	if l.rate > 0 {
		c.resting, c.began = true, c.began.Add(time.Duration(l.clients)*time.Second/time.Duration(l.rate))
		return nil
	}
	return l.begin(c)
}

func (l *load) begin(c *loadClient) error {
	c.fill(l.script, l.random)
	if c.unsent, c.resting = c.requests, false; l.rate == 0 {
		c.began = time.Now()
	}
	if c.Fd < 0 {
		if err := c.connect(&l.target, l.dialect.greeting); err != nil {
			return fmt.Errorf("connect: %w", err)
		}
	}
	return c.flush()
}

func (c *loadClient) connect(target unix.Sockaddr, greeting exchange) error {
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
		greet(fd, greeting),
		unix.SetNonblock(fd, true),
	)
}

// greet sends a greeting, if there is one, and reads up to the end of its reply.
func greet(fd int, greeting exchange) error {
	if greeting.request == nil {
		return nil
	}
	if _, err := unix.Write(fd, greeting.request); err != nil {
		return err
	}
	for got, buffer := []byte(nil), make([]byte, 1<<10); !bytes.HasSuffix(got, greeting.reply); {
		n, err := unix.Read(fd, buffer)
		if n <= 0 {
			return cmp.Or(err, io.ErrUnexpectedEOF)
		}
		got = append(got, buffer[:n]...)
	}
	return nil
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
