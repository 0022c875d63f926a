package redis

import (
	"fmt"
	"strconv"
	"testing"

	"ringproxy/proxy/internal/redis/internal/resp"
)

func FuzzElementCursor(f *testing.F) {
	f.Add("0", uint32(7), uint32(1))
	f.Add("9007199254740991", uint32(0), uint32(1<<tagBits-2))
	f.Add("-1", uint32(1<<32-1), uint32(5))
	scan := func(cursor string) request {
		frame := resp.Request("SSCAN", "k", cursor)
		return request{args: resp.Arguments(nil, frame), frame: frame}
	}
	f.Fuzz(func(t *testing.T, given string, position, server uint32) {
		if frame, _ := scan(given).untagged(); len(resp.Arguments(nil, frame)) != 3 {
			t.Fatalf("cursor %q is sent as %q", given, frame)
		}
		tag := 1 + uint64(server)%(1<<tagBits-1)
		reply := append(appendStrings([]byte("*2\r\n"), fmt.Sprint(position)), resp.Request(given)...)
		next, elements, ok := readScan(appendTagged(nil, reply, 0, tag))
		if !ok || next >= 1<<53 || (next == 0) != (position == 0) || len(elements) != 1 {
			t.Fatalf("position %d became cursor %d, with %q", position, next, elements)
		}
		frame, asked := scan(strconv.FormatUint(next, 10)).untagged()
		if string(frame) != string(scan(fmt.Sprint(position)).frame) || position != 0 && asked != tag {
			t.Fatalf("cursor %d is sent as %q, with tag %d", next, frame, asked)
		}
		next, _, _ = readScan(appendTagged(nil, reply, tag+1, tag))
		if frame, _ := scan(strconv.FormatUint(next, 10)).untagged(); next == 0 || string(frame) != string(scan("0").frame) {
			t.Fatalf("on another server the scan goes on from %d", next)
		}
	})
}
