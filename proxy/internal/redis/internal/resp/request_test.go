package resp

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

var small = Limits{Arguments: 12, ValueSize: 40, LineLength: 60, RequestSize: 120}

// parseInSteps offers the input step bytes at a time, at a new address each
// time, and returns the first request as an array.
func parseInSteps(in []byte, step int) (frame []byte, n int, err error) {
	var p Parser
	for have := 0; n == 0 && err == nil && have < len(in); {
		have = min(have+step, len(in))
		piece := bytes.Clone(in[:have])
		if in[0] != '*' {
			frame, n, err = p.Inline(nil, piece, &small)
			continue
		}
		var args [][]byte
		args, n, err = p.Array(piece, nil, &small)
		frame = AppendRequest(nil, args...)
	}
	if n == 0 {
		frame = nil
	}
	return frame, n, err
}

var requestCases = []struct {
	name, in string
	want     []string
	err      error
}{
	{name: "array", in: "*2\r\n$3\r\nGET\r\n$11\r\nhello\r\nyou!\r\n", want: []string{"GET", "hello\r\nyou!"}},
	{name: "empty argument", in: "*1\r\n$0\r\n\r\n", want: []string{""}},
	{name: "empty array", in: "*0\r\n"},
	{name: "null array", in: "*-1\r\n"},
	{name: "count with a leading zero", in: "*01\r\n", err: errCount},
	{name: "count of minus zero", in: "*-0\r\n", err: errCount},
	{name: "count that never ends", in: "*" + strings.Repeat("1", 19), err: errCount},
	{name: "count with a bare LF", in: "*1\n$1\n", err: errCount},
	{name: "too many arguments", in: "*2000000000\r\n", err: errManyArgs},
	{name: "length with a plus", in: "*1\r\n$+4\r\n", err: errLength},
	{name: "length with a leading zero", in: "*1\r\n$04\r\n", err: errLength},
	{name: "null argument", in: "*1\r\n$-1\r\n", err: errLength},
	{name: "length that overflows", in: "*1\r\n$9223372036854775807\r\n", err: errLength},
	{name: "long argument", in: "*1\r\n$41\r\n", err: errLongArg},
	{name: "long request", in: "*3\r\n" + strings.Repeat("$40\r\n"+strings.Repeat("x", 40)+"\r\n", 3), err: errLongRequest},
	{name: "wrong length", in: "*1\r\n$1\r\nab\r\n", err: errTerminator},
	{name: "not a bulk string", in: "*1\r\n:1\r\n", err: ProtocolError("expected '$', got ':'")},
	{name: "inline", in: " set\tk  v \r\n", want: []string{"set", "k", "v"}},
	{name: "inline with a bare LF", in: "ping\n", want: []string{"ping"}},
	{name: "blank line", in: "\r\n"},
	{name: "inline with a dollar", in: "$4 PING\r\n", want: []string{"$4", "PING"}},
	{name: "unclosed quote", in: "get \"a\r\n", err: errQuotes},
	{name: "text after a quote", in: "get 'a'b\r\n", err: errQuotes},
	{name: "long line", in: strings.Repeat("x", 62), err: errLongLine},
	{name: "too many words", in: strings.Repeat("x ", 13) + "\n", err: errManyArgs},
}

func TestRequests(t *testing.T) {
	for _, tt := range requestCases {
		t.Run(tt.name, func(t *testing.T) {
			want, size := Request(tt.want...), len(tt.in)
			if tt.err != nil {
				want, size = nil, 0
			}
			for step := 1; step <= len(tt.in); step++ {
				frame, n, err := parseInSteps([]byte(tt.in), step)
				if !bytes.Equal(frame, want) || n != size || fmt.Sprint(err) != fmt.Sprint(tt.err) {
					t.Fatalf("in steps of %d: got %q, %d, %v; want %q, %d, %v", step, frame, n, err, want, size, tt.err)
				}
			}
		})
	}
}

func TestInlineQuotingMatchesRedis(t *testing.T) {
	redis := testbed.StartRedis(t).Dial()
	for _, word := range []string{`"a b"`, `'a b'`, `""`, `a"b c"`, `"\x41\x4g\x"`, `"\n\r\t\b\a\q\\\""`, `'\n\'\\x'`, `a\nb`, "a\vb", "\fa", "é"} {
		line := "ECHO " + word + "\r\n"
		frame, _, err := parseInSteps([]byte(line), 1)
		if err != nil {
			t.Fatalf("%s: %v", word, err)
		}
		redis.Send(line + string(frame))
		if direct, parsed := redis.ReadRESP(), redis.ReadRESP(); direct != parsed {
			t.Errorf("%s: Redis reads %q, we read %q", word, direct, parsed)
		}
	}
}

func TestResumingKeepsItsPlace(t *testing.T) {
	in := Request(slices.Repeat([]string{"key"}, 10)...)
	var p Parser
	if _, n, err := p.Array(in[:len(in)-3], nil, &small); n != 0 || err != nil {
		t.Fatalf("got %d, %v", n, err)
	}
	if want := (Parser{checked: len(in) - len("$3\r\nkey\r\n"), missing: 1}); p != want {
		t.Errorf("got %+v, want %+v", p, want)
	}
}

func FuzzRequest(f *testing.F) {
	for _, tt := range requestCases {
		f.Add([]byte(tt.in), uint8(3))
	}
	f.Fuzz(func(t *testing.T, in []byte, step uint8) {
		frame, n, err := parseInSteps(in, len(in))
		again, m, errAgain := parseInSteps(in, int(step)+1)
		if !bytes.Equal(frame, again) || n != m || (err == nil) != (errAgain == nil) {
			t.Fatalf("whole: %q, %d, %v; in steps: %q, %d, %v", frame, n, err, again, m, errAgain)
		}
		// What is forwarded must be the one canonical spelling of its arguments.
		if n > 0 && in[0] == '*' && in[1] != '-' && !bytes.Equal(frame, in[:n]) {
			t.Fatalf("accepted %q for %q", in[:n], frame)
		}
	})
}
