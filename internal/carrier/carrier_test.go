package carrier_test

import (
	"bytes"
	"errors"
	"net"
	"testing"

	"ringproxy/internal/carrier"
)

type recording struct {
	net.Conn
	input *bytes.Reader
}

func (r recording) Read(p []byte) (int, error) { return r.input.Read(p) }

// FuzzReadsStopAtRecords detaches at any place of any stream, which then arrives in pieces.
func FuzzReadsStopAtRecords(f *testing.F) {
	records := []byte("\x17\x03\x03\x00\x02ab\x17\x03\x03\x00\x00\x15\x03\x03\x00\x03abc\x17\x03\x03\x01\x00a")
	for detachAt := range records {
		f.Add(records, uint8(detachAt), uint8(detachAt*7), uint8(20))
	}
	f.Fuzz(func(t *testing.T, stream []byte, detachAt, arrival, room uint8) {
		ends := map[int]bool{0: true}
		for at := 0; at+5 <= len(stream); ends[at] = true {
			at += 5 + int(stream[at+3])<<8 + int(stream[at+4])
		}
		c := &carrier.Conn{Conn: recording{input: bytes.NewReader(stream)}}
		got := make([]byte, min(int(detachAt), len(stream)))
		_, _ = c.Read(got)
		c.Detach()
		for p := make([]byte, int(room)+1); len(got) < len(stream); {
			n, err := c.Read(p)
			if errors.Is(err, carrier.ErrEmpty) {
				c.In = stream[len(got):min(len(got)+int(arrival)+1, len(stream))]
			}
			for at := len(got) + 1; at < len(got)+n; at++ {
				if ends[at] {
					t.Fatalf("a read of %d bytes at %d passed the end of a record", n, len(got))
				}
			}
			if got = append(got, p[:n]...); c.MidRecord() == ends[len(got)] {
				t.Fatalf("at %d, MidRecord is %t", len(got), c.MidRecord())
			}
		}
		if !bytes.Equal(got, stream) {
			t.Errorf("read %q of %q", got, stream)
		}
	})
}
