package requests

import (
	"fmt"
	"strings"
	"sync"
	"testing"

	"ringproxy/integration/testbed"
)

func TestLateReplyReachesNobodyAndTheWriteIsNotRepeated(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.start(impatient)
		first, second := s.dial(), s.dial()
		counter, other := s.keysOn(nodeA)[0], s.keysOn(nodeA)[1]
		s.store(first, counter, "0")
		s.store(second, other, "mine")

		s.nodes[nodeA].Freeze()
		first.Send(s.incr(counter))
		first.ExpectLine(s.failure)
		second.Send(s.get(other))
		s.nodes[nodeA].Thaw()

		want := s.hit(other, "mine")
		if line := second.ReadLine(); !strings.HasPrefix(line, s.failure) {
			if got := line + second.ReadN(max(0, len(want)-len(line))); got != want {
				t.Fatalf("got %q, want an error or %q", got, want)
			}
		}
		s.awaitValue(second, other, want)
		if got := s.read(first, counter); got != s.hit(counter, "0") && got != s.hit(counter, "1") {
			t.Errorf("after one increment, got %q", got)
		}
	})
}

func TestTimedOutWriteCannotUndoALaterOne(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.start(impatient)
		c, key, node := s.dial(), s.keyOn(nodeA), s.nodes[nodeA]
		s.store(c, key, "first")

		node.Freeze()
		c.Send(s.set(key, filler(900<<10)))
		c.ExpectLine(s.failure)
		c.Send(s.set(key, "new"))
		node.Thaw()
		testbed.Eventually(t, "a write to be acknowledged", func() bool {
			if c.ReadLine() == s.stored {
				return true
			}
			c.Send(s.set(key, "new"))
			return false
		})
		// Each request gives the server another turn at reading the old link.
		for range 200 {
			s.fetch(c, key, "new")
		}
	})
}

func TestCommandsOnOneKeyKeepTheirOrder(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.prepare(patient)
		s.proxy.Args = append(s.proxy.Args, "--workers", "4")
		s.launch()
		var clients sync.WaitGroup
		for client := range 4 {
			c, key := s.dial(), fmt.Sprint("k", client)
			var send, want strings.Builder
			for i := range 1000 {
				// A request that is split must keep its place too.
				keys, values := []string{s.keyOn(nodeA), key, s.keyOn(nodeB)}, []string{"", fmt.Sprint(i), ""}
				send.WriteString(s.set(key, values[1]) + s.get(key) + s.getMany(keys...) + s.del(key))
				want.WriteString(s.stored + s.hit(key, values[1]) + s.hits(keys, values) + s.deleted)
			}
			clients.Go(func() {
				if err := exchange(c, send.String()+s.get(key), want.String()+s.miss); err != nil {
					t.Error(err)
				}
			})
		}
		clients.Wait()
	})
}

func TestHalfClosedClientGetsItsReplies(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.start(patient)
		c := s.dial()
		unfinished, two := "*2\r\n$3\r\nGET", ":2\r\n"
		if s.protocol == testbed.Memcached {
			unfinished, two = "get", "2\r\n"
		}
		c.Send(s.set("h", "1") + s.incr("h") + unfinished)
		c.CloseWrite()
		c.Expect(s.stored + two)
		c.ExpectEOF()
	})
}

func TestRepliesToAClientThatLeftReachNobodyElse(t *testing.T) {
	eachStack(t, func(t *testing.T, s *stack) {
		s.start(patient)
		c, theirs, mine := s.dial(), s.keysOn(nodeA)[0], s.keysOn(nodeA)[1]
		s.store(c, theirs, filler(20_000))
		s.store(c, mine, "mine")
		for range 50 {
			leaver := s.dial()
			leaver.Send(strings.Repeat(s.get(theirs)+s.getMany(theirs, s.keyOn(nodeB)), 10))
			leaver.Close()
			s.fetch(s.dial(), mine, "mine")
		}
	})
}
