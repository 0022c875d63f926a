package resp

import (
	"strings"
	"testing"
)

// scanInSteps returns where the first reply ends, or 0.
func scanInSteps(t *testing.T, in []byte, step int) (int, error) {
	var s Scanner
	for at, have := 0, 0; have < len(in); {
		have = min(have+step, len(in))
		n, done, err := s.Scan(in[at:have])
		if at += n; err != nil {
			return 0, err
		} else if done {
			return at, nil
		} else if have-at > 32 {
			t.Fatalf("left %d bytes unconsumed", have-at)
		}
	}
	return 0, nil
}

var replies = []string{
	"+OK\r\n", "+\r\n", "-ERR a\rb\nc\r\n", ":-12\r\n", "$0\r\n\r\n", "$4\r\n\r\n\r\n\r\n", "$-1\r\n", "*-1\r\n", "*0\r\n",
	"*5\r\n:1\r\n*0\r\n*2\r\n$-1\r\n*1\r\n$1\r\na\r\n+Y\r\n-E z\r\n",
	"_\r\n", ",1.5\r\n", "#t\r\n", "(123456789012345678901234567890\r\n", "!3\r\nERR\r\n", "=7\r\ntxt:abc\r\n",
	"%1\r\n+k\r\n~2\r\n:1\r\n:2\r\n", ">2\r\n+invalidate\r\n_\r\n", "|1\r\n+k\r\n+v\r\n:1\r\n", "*1\r\n|0\r\n_\r\n",
}

func TestScannerFindsEnds(t *testing.T) {
	long := []string{"+" + strings.Repeat("x", 200<<10) + "\r\n", strings.Repeat("*1\r\n", 100_000) + ":1\r\n"}
	for _, reply := range append(long, replies...) {
		for _, step := range []int{1, 2, 3, 5, 1 << 20} {
			if n, err := scanInSteps(t, []byte(reply+"+next\r\n"), step); n != len(reply) || err != nil {
				t.Errorf("%.40q in steps of %d: got %d, %v; want %d", reply, step, n, err, len(reply))
			}
		}
	}
}

func TestScannerNoticesNonsense(t *testing.T) {
	for _, in := range []string{"ERROR\r\n", "$1\r\nabc\r\n", "$-2\r\n", "%-1\r\n", "*x\r\n", "$9223372036854775807\r\n", "*1\r\n\r\n"} {
		for _, step := range []int{1, 100} {
			if _, err := scanInSteps(t, []byte(in), step); err == nil {
				t.Errorf("%q in steps of %d passed", in, step)
			}
		}
	}
}

func FuzzScanner(f *testing.F) {
	for _, reply := range replies {
		f.Add([]byte(reply), uint8(0))
	}
	f.Fuzz(func(t *testing.T, in []byte, step uint8) {
		n, err := scanInSteps(t, in, len(in))
		if m, errAgain := scanInSteps(t, in, int(step)+1); n != m || (err == nil) != (errAgain == nil) {
			t.Fatalf("whole: %d, %v; in steps: %d, %v", n, err, m, errAgain)
		}
		if count, _ := Open(in[:n]); count >= 0 && len(Elements(in[:n])) != count {
			t.Fatalf("%q has %d elements, not %d", in[:n], len(Elements(in[:n])), count)
		}
		Number(in[:n])
	})
}
