package requests

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
)

const (
	mib = 1 << 20

	smallBuffer = "client_buffer: 8388608, value_size: 1048576"
	// smallBufferGrowth allows for buffers that double and for garbage. The
	// tests offer twice that or more.
	smallBufferGrowth = 100 * mib
)

func (s *stack) expectPeakMemoryBelow(limit int) {
	s.t.Helper()
	if peak := s.proxy.PeakMemory(); peak > limit {
		s.t.Errorf("memory peaked at %d MiB, want at most %d", peak/mib, limit/mib)
	}
}

func (s *stack) awaitMemoryBelow(limit int) {
	s.t.Helper()
	testbed.Retry(s.t, "memory to come back", func() error {
		if now := s.proxy.Memory(); now > limit {
			return fmt.Errorf("it is %d KiB, want at most %d", now>>10, limit>>10)
		}
		return nil
	})
}

// sendUntilClosed repeats requests without reading, for a gigabyte at most.
func sendUntilClosed(t *testing.T, c *testbed.Conn, requests string) {
	t.Helper()
	chunk := []byte(requests)
	for sent := 0; sent < 1024*mib; sent += len(chunk) {
		if _, err := c.Write(chunk); errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("the proxy neither reads nor closes, after %d bytes", sent)
		} else if err != nil {
			return
		}
	}
	t.Fatal("the proxy took a gigabyte from a client that never reads")
}

func TestClientThatNeverReadsIsClosedAlone(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.limits = smallBuffer
		s.startWithoutRace(patient)
		key := s.keyOn(nodeC) // on the bystander's link
		s.store(s.dial(), key, filler(256<<10))
		before := s.proxy.Memory()

		sendUntilClosed(t, s.dial(), strings.Repeat(s.get(key), 4000))
		s.proxy.AwaitLog("raise limits.client_buffer")
		s.fetch(s.dial(), key, filler(256<<10))
		s.expectPeakMemoryBelow(before + smallBufferGrowth)
		s.awaitMemoryBelow(before + 12*mib)
	})
}

func TestClientsTogetherStayUnderTheTotalLimit(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.limits = smallBuffer + ", total_buffer: 16777216"
		s.startWithoutRace(patient)
		before := s.proxy.Memory()

		// Each stays far below its own limit, with a value that it never finishes.
		unfinished := []byte(s.set("k", filler(1000<<10))[:900<<10])
		const clients = 300
		for range clients {
			if _, err := s.dial().Write(unfinished); errors.Is(err, os.ErrDeadlineExceeded) {
				t.Fatal(err)
			}
		}
		s.proxy.AwaitLog("raise limits.total_buffer")
		growth := smallBufferGrowth
		if s.transport == "goroutines" {
			growth += 2 * clients * 64 << 10 // what each reads ahead, and as much garbage
		}
		s.expectPeakMemoryBelow(before + growth)
	})
}

func TestWholePipelineWrittenBeforeAnyRead(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		const thousands = 500
		s.startWithoutRace(patient)
		c, value := s.dial(), filler(100)
		s.store(c, "k", value)
		c.Send(strings.Repeat(s.get("k"), thousands*1000))
		replies := strings.Repeat(s.hit("k", value), 1000)
		for range thousands {
			c.Expect(replies)
		}
	})
}

func TestBulkLoadOntoAFrozenNodeKeepsMemoryFlat(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		writes := sized(3<<10, 16<<10) // of 64 KiB
		s.limits = smallBuffer
		s.startWithoutRace(impatient)
		c, request := s.dial(), []byte(s.set(s.keyOn(nodeA), filler(64<<10)))
		s.store(c, s.keyOn(nodeA), "v")
		before := s.proxy.Memory()
		s.nodes[nodeA].Freeze()

		sent := make(chan error, 1)
		go func() {
			var err error
			for i := 0; i < writes && err == nil; i++ {
				_, err = c.Write(request)
			}
			sent <- err
		}()
		for range writes {
			c.ExpectLine(s.failure)
		}
		testbed.Must(t, <-sent)
		s.expectPeakMemoryBelow(before + smallBufferGrowth)
	})
}

func (s *stack) goroutines() (n int) {
	s.t.Helper()
	c := testbed.Dial(s.t, s.proxy.Admin)
	defer c.Close()
	c.Send("GET /metrics HTTP/1.0\r\nHost: localhost\r\n\r\n")
	for {
		if _, err := fmt.Sscanf(c.ReadLine(), "go_goroutines %d", &n); err == nil {
			return n
		}
	}
}

func TestClientsThatLeaveWithFullQueuesAreForgotten(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		const clients = 8
		s.limits = smallBuffer
		s.start(impatient)
		s.store(s.dial(), s.keyOn(nodeA), "v")
		before, goroutines := s.proxy.Descriptors(), s.goroutines()
		s.nodes[nodeA].Freeze()

		flood := strings.Repeat(s.set(s.keyOn(nodeA), filler(64<<10)), 256)
		for range clients {
			conn, err := net.Dial("tcp", s.proxy.Addr(pool))
			testbed.Must(t, err)
			_ = conn.SetWriteDeadline(time.Now().Add(100 * time.Millisecond))
			if _, err := io.WriteString(conn, flood); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
				t.Errorf("a writer should be slowed, not closed: %v", err)
			}
			conn.Close()
		}
		// Connections that try the frozen node come and go.
		testbed.Eventually(t, "descriptors to be closed", func() bool { return s.proxy.Descriptors() <= before+2 })
		testbed.Eventually(t, "goroutines to end", func() bool { return s.goroutines() < goroutines+clients/2 })
	})
}

func TestIdleClientsHoldNoBuffers(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		clients := sized(1000, 5000)
		perClient := 4 << 10
		if s.transport == "goroutines" {
			perClient = 24 << 10 // mostly stacks
		}
		s.startWithoutRace(patient)
		value := filler(sized(40_000, 1_000_000))
		first := s.dial()
		s.store(first, "k", value)
		for range 100 {
			s.fetch(first, "k", value) // fill the pools that all clients share
		}
		before := s.proxy.Memory()

		reply := s.hit("k", value)
		for range clients {
			s.dial().Exchange(s.get("k"), reply)
		}
		s.awaitMemoryBelow(before + clients*perClient)
	})
}
