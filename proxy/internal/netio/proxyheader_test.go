package netio

import (
	"fmt"
	"strings"
	"testing"
	"testing/iotest"
)

const (
	addresses4 = "\xc0\x00\x02\x01" + "\x7f\x00\x00\x01" + "\x0f\xa0\x00\x01"
	address6   = "\x20\x01\x0d\xb8\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00\x01"
	nobody     = "invalid AddrPort"
)

var proxyHeaders = []struct{ header, want string }{
	{"PROXY TCP4 192.0.2.1 127.0.0.1 4000 1\r\n", "192.0.2.1:4000"},
	{"PROXY TCP4 192.0.2.1 127.0.0.1 4000 11\r\n", "192.0.2.1:4000"},
	{"PROXY TCP6 2001:db8::1 ::1 4000 1\r\n", "[2001:db8::1]:4000"},
	{"PROXY TCP6 ::ffff:192.0.2.1 ::1 4000 1\r\n", "192.0.2.1:4000"},
	{"PROXY UNKNOWN\r\n", nobody},
	{"PROXY UNKNOWN " + strings.Repeat("f", 91) + "\r\n", nobody},
	{"PROXY UNKNOWN " + strings.Repeat("f", 92) + "\r\n", "longer than 107 bytes"},
	{"PROXY TCP4 2001:db8::1 ::1 4000 1\r\n", "malformed"},
	{"PROXY TCP6 fe80::1%text ::1 4000 1\r\n", "malformed"},
	{"PROXY TCP4 192.0.2.1 127.0.0.1 65536 1\r\n", "malformed"},
	{"PROXY TCP4 192.0.2.1 127.0.0.1 4000 1\n", "malformed"},
	{"PROXY TCP4 192.0.2.1", "ended within"},
	{binarySignature + "\x21\x11\x00\x0c" + addresses4, "192.0.2.1:4000"},
	{binarySignature + "\x21\x11\x00\x10" + addresses4 + "\x04\x00\x01\x00", "192.0.2.1:4000"},
	{binarySignature + "\x21\x21\x00\x24" + address6 + address6 + "\x0f\xa0\x00\x01", "[2001:db8::1]:4000"},
	{binarySignature + "\x20\x11\x00\x0c" + addresses4, nobody},
	{binarySignature + "\x21\x00\x00\x00", nobody},
	{binarySignature + "\x21\x21\x00\x0c" + addresses4, "too short"},
	{binarySignature + "\x21\x12\x00\x0c" + addresses4, "not TCP"},
	{binarySignature + "\x31\x11\x00\x0c" + addresses4, "unknown version"},
	{binarySignature + "\x21\x11\xff\xff", "the limit is 4096"},
	{"GET k\r\n", "does not start with"},
}

func TestProxyHeaders(t *testing.T) {
	for _, tt := range proxyHeaders {
		client, err := readProxyHeader(strings.NewReader(tt.header))
		if got := fmt.Sprint(client); err == nil && got != tt.want || err != nil && !strings.Contains(err.Error(), tt.want) {
			t.Errorf("%q gave %v, %v; want %s", tt.header, client, err, tt.want)
		}
	}
}

// A header means the same however it arrives, and what follows it is left unread.
func FuzzProxyHeader(f *testing.F) {
	for _, tt := range proxyHeaders {
		f.Add(tt.header + "GET k\r\n")
	}
	f.Fuzz(func(t *testing.T, input string) {
		whole, pieces := strings.NewReader(input), strings.NewReader(input)
		client, err := readProxyHeader(whole)
		again, errAgain := readProxyHeader(iotest.OneByteReader(pieces))
		if client != again || (err == nil) != (errAgain == nil) || err == nil && whole.Len() != pieces.Len() {
			t.Fatalf("whole: %v, %v, %d left; in pieces: %v, %v, %d left", client, err, whole.Len(), again, errAgain, pieces.Len())
		}
		if err == nil && input[0] == 'P' && len(input)-whole.Len() != strings.Index(input, "\r\n")+2 {
			t.Fatalf("%d bytes are left", whole.Len())
		}
	})
}
