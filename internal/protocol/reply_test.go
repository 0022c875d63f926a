package protocol

import (
	"bufio"
	"bytes"
	"fmt"
	"testing"
	"testing/iotest"
)

// The strings of an array are read together if they have arrived, and else one by one.
func FuzzAReplyIsTheSameHoweverItArrives(f *testing.F) {
	f.Add([]byte("*2\r\n$1\r\n0\r\n*4\r\n$2\r\nab\r\n$0\r\n\r\n$-1\r\n$3\r\nc\r\n\r\n$1\r\nx\r\n"))
	f.Add([]byte("*2\r\n$1\r\nabc$1\r\nb\r\n"))
	f.Fuzz(func(t *testing.T, data []byte) {
		whole, err := ReadReply(bufio.NewReader(bytes.NewReader(data)))
		slow, slowErr := ReadReply(bufio.NewReader(iotest.OneByteReader(bytes.NewReader(data))))
		if fmt.Sprint(whole, err) != fmt.Sprint(slow, slowErr) {
			t.Errorf("%v, %v at once, and %v, %v byte by byte", whole, err, slow, slowErr)
		}
	})
}
