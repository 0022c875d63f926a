package proxy

import (
	"bytes"
	"fmt"
	"testing"

	"ringproxy/proxy/internal/wire"
)

func TestAKeptCommandOutlastsItsInput(t *testing.T) {
	// Each command points into in, which is "MSET a 1 b 2", and into scratch.
	tests := map[string]func(in, scratch []byte) wire.Command{
		"keys in the frame": func(in, _ []byte) wire.Command {
			return wire.Command{Action: wire.Split, Frame: in, Keys: [][]byte{in[5:6], in[9:10]}, Args: [][]byte{in[:4], in[5:6], in[11:]}}
		},
		"keys with their capacity cut": func(in, _ []byte) wire.Command {
			return wire.Command{Action: wire.Split, Frame: in, Keys: [][]byte{in[5:6:6]}, Args: bytes.Fields(in)}
		},
		"keys outside the frame and far larger": func(in, scratch []byte) wire.Command {
			return wire.Command{Action: wire.Forward, Frame: in, Keys: [][]byte{in[5:6], scratch, scratch[len(scratch)-len(in):]}}
		},
		"keys before, across and after the frame": func(in, _ []byte) wire.Command {
			return wire.Command{Action: wire.Forward, Frame: in[4:8], Keys: [][]byte{in[:4], in[7:10], in[11:]}}
		},
		"an empty key": func(in, _ []byte) wire.Command {
			return wire.Command{Action: wire.Forward, Frame: in, Keys: [][]byte{in[len(in):], {}}}
		},
		"no frame": func(in, scratch []byte) wire.Command {
			return wire.Command{Action: wire.Split, Keys: [][]byte{in[5:6]}, Args: [][]byte{scratch}, Ticket: wire.Ticket{Memo: in[:4]}}
		},
	}
	describe := func(c *wire.Command, whole bool) string {
		text := fmt.Sprintf("keys %q, memo %q", c.Keys, c.Memo)
		if whole {
			text += fmt.Sprintf(", action %d, frame %q (nil: %t), args %q", c.Action, c.Frame, c.Frame == nil, c.Args)
		}
		return text
	}
	home := &workerPool{worker: new(worker)}
	for name, build := range tests {
		for _, whole := range []bool{false, true} {
			in, scratch := []byte("MSET a 1 b 2"), bytes.Repeat([]byte("0123456789"), 100)
			command := build(in, scratch)
			want := describe(&command, whole)
			r := home.newBatch(single, nil)
			r.keep(&command, whole)
			r.keep(&r.request.Command, false) // as when it is sent after a wait
			clear(in)
			clear(scratch)
			if got := describe(&r.request.Command, whole); got != want {
				t.Errorf("%s:\n got %.200s\nwant %.200s", name, got, want)
			}
			r.recycle()
		}
	}
}

func TestKeepCopiesAFrameOnceAndOnlyIfAsked(t *testing.T) {
	home := &workerPool{worker: new(worker)}
	frame := make([]byte, 1000)
	command := wire.Command{Action: wire.Split, Frame: frame, Keys: [][]byte{frame[10:30]}, Args: [][]byte{frame[:5], frame[10:30], frame[40:]}}
	for whole, want := range map[bool]int{false: 20, true: len(frame)} {
		var copied int
		allocations := testing.AllocsPerRun(10, func() {
			r := home.newBatch(single, nil)
			r.keep(&command, whole)
			copied = len(r.requestBytes.open)
			r.recycle()
		})
		if copied != want || allocations != 0 {
			t.Errorf("whole %t: copied %d bytes in %v allocations, want %d in none", whole, copied, allocations, want)
		}
	}
}
