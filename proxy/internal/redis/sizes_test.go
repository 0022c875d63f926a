package redis

import (
	"slices"
	"strings"
	"testing"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

func TestEveryServerTakesARequestThatIsNotLarge(t *testing.T) {
	const room = wire.LargeRequest - 100
	for _, command := range [][]byte{
		resp.Request("SET", "k", strings.Repeat("x", room)),
		resp.Request(make([]string, room/len("$0\r\n\r\n"))...),
	} {
		if size := (protocol{}).Measure(slices.Concat(multiRequest, command, execRequest)); size != (wire.Size{}) {
			t.Errorf("%.40q has the size %+v", command, size)
		}
	}
}

func FuzzSizes(f *testing.F) {
	f.Add([]byte("*1\r\n$5\r\nMULTI\r\n*2\r\n$3\r\nGET\r\n$1\r\nk\r\n"))
	f.Add([]byte("*2\r\n$1\r\na\r\n$19\r\n9223372036854775807\r\n"))
	f.Add([]byte("$19\r\nredis_version:7.4.1\r\n"))
	f.Fuzz(func(t *testing.T, in []byte) {
		countsQueue(in)
		if size := (protocol{}).Measure(in); size.Argument > len(in) || settingOf(in) < 0 {
			t.Errorf("%q has the size %+v, and sets %d", in, size, settingOf(in))
		}
	})
}
