package memcached

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/proxy/internal/wire"
)

// joinGets has a new joiner take a get of each key.
func joinGets(t testing.TB, keys ...string) (j *joiner, shape wire.Shape) {
	j = new(joiner)
	for _, key := range keys {
		var ok bool
		if shape, ok = j.Join([]byte("get "+key+crlf), shapeValues); !ok {
			t.Fatalf("a get of %q was not joined", key)
		}
	}
	return j, shape
}

// takeApart returns the replies that the gets of keys are given as the input
// arrives in pieces.
func takeApart(t testing.TB, keys []string, input string, piece int) (replies []string, err error) {
	j, shape := joinGets(t, keys...)
	j.Joined()
	var pending, reply []byte
	for chunk := range slices.Chunk([]byte(input), piece) {
		pending = slices.Clip(slices.Concat(pending, chunk))
		for done := true; done && len(pending) > 0 && len(replies) < len(keys); {
			var n int
			if n, done, err = j.Scan(pending, shape); err != nil {
				return replies, err
			}
			if reply, pending = append(reply, pending[:n]...), pending[n:]; done {
				replies, reply = append(replies, string(reply)+string(j.Ending())), nil
				j.Outcome(1)
			}
		}
	}
	return replies, nil
}

func TestOnlyPlainGetsOfOneKeyAreJoined(t *testing.T) {
	for _, tt := range []struct {
		frame string
		shape wire.Shape
	}{
		{"get a b|", shapeValues}, {"get  a|", shapeValues}, {"get a\r|", shapeValues}, {"gat 1 a|", shapeValues},
		{"gets a|", shapeValues | tokens}, {"get a|", shapeValues | renamed}, {"version|", shapeLine},
	} {
		j := new(joiner)
		if shape, ok := j.Join([]byte(lines(tt.frame)), tt.shape); ok || shape != tt.shape || j.Joined() != nil {
			t.Errorf("%q was joined", tt.frame)
		}
	}
}

func TestAJoinedLineIsShortAndHasNoKeyTwice(t *testing.T) {
	var keys, sent []string
	for i := range 2000 {
		keys = append(keys, strings.Repeat("k", i%maxKey/10)+fmt.Sprint(i%7), strings.Repeat("l", maxKey-i%maxKey))
	}
	j, _ := joinGets(t, keys...)
	count := 0
	for line := range strings.Lines(string(j.Joined())) {
		words := strings.Fields(line)
		if words[0] != "get" || len(line) > safeLine || len(slices.Compact(slices.Sorted(slices.Values(words)))) != len(words) {
			t.Fatalf("sent %q", line)
		}
		sent, count = append(sent, words[1:]...), count+1
	}
	if !slices.Equal(sent, keys) || count > len(keys)/4 {
		t.Errorf("%d keys went as %d on %d lines", len(keys), len(sent), count)
	}
	j, _ = joinGets(t, "a", "a")
	if got := string(j.Joined()); got != lines("get a|get a|") {
		t.Errorf("sent %q", got)
	}
}

// joinedReplies answer gets of a, ab and b. Fewer than three replies mean that
// the link is out of step.
var joinedReplies = map[string][]string{
	"END|": {"END|", "END|", "END|"},
	"VALUE a 1 1|A|VALUE ab 0 0||VALUE b 0 5|END||END|": {"VALUE a 1 1|A|END|", "VALUE ab 0 0||END|", "VALUE b 0 5|END||END|"},
	"VALUE ab 0 1|x|END|":                               {"END|", "VALUE ab 0 1|x|END|", "END|"},
	"VALUE a 0 1|x|SERVER_ERROR busy|":                  {"VALUE a 0 1|x|END|", "SERVER_ERROR busy|", "SERVER_ERROR busy|"},
	"VALUE c 0 1|x|END|":                                {"END|", "END|"},
	"VALUE b 0 1|x|VALUE a 0 1|y|END|":                  {"END|", "END|"},
	"VALUE a 0 1|xyz|END|":                              nil,
	"SERVER_ERROR out of memory writing get response|":  nil,
	"STORED|": nil,
}

var joinedKeys = []string{"a", "ab", "b"}

func TestJoinedRepliesAreTakenApart(t *testing.T) {
	for input, want := range joinedReplies {
		for _, piece := range []int{whole, 1, 5} {
			got, err := takeApart(t, joinedKeys, lines(input), piece)
			if !slices.EqualFunc(got, want, func(got, want string) bool { return got == lines(want) }) || (err != nil) != (len(want) < len(joinedKeys)) {
				t.Errorf("%q in pieces of %d gave %q, %v", input, piece, got, err)
			}
		}
	}
}

func TestAReplyBeforeItsJoinedRequestIsOutOfStep(t *testing.T) {
	j, shape := joinGets(t, "a")
	if _, _, err := j.Scan([]byte(replyEnd), shape); err == nil {
		t.Error("it was accepted")
	}
}

func TestJoiningKeepsNothingThatIsAnswered(t *testing.T) {
	j, frame, miss := new(joiner), []byte(lines("get key|")), []byte(replyEnd)
	shape, _ := j.Join(frame, shapeValues) // so that one is always under way
	j.Joined()
	allocations := testing.AllocsPerRun(1000, func() {
		j.Join(frame, shapeValues)
		j.Joined()
		if _, done, err := j.Scan(miss, shape); !done {
			t.Fatal("the reply did not end: ", err)
		}
	})
	if allocations != 0 || len(j.lines) > 10*len(frame) {
		t.Errorf("%v allocations a request, and %d bytes kept", allocations, len(j.lines))
	}
}

// Whatever a server sends, a get is given a whole reply with no other key's value.
func FuzzJoinedReplies(f *testing.F) {
	for input := range joinedReplies {
		f.Add(lines(input), uint8(0))
	}
	f.Fuzz(func(t *testing.T, input string, piece uint8) {
		replies, _ := takeApart(t, joinedKeys, input, whole)
		if inPieces, _ := takeApart(t, joinedKeys, input, int(piece)+1); !slices.Equal(replies, inPieces) && len(input) <= maxReplyLine {
			t.Fatalf("got %q whole and %q in pieces", replies, inPieces)
		}
		for i, reply := range replies {
			if size, err := scan(reply, shapeValues, whole); size != len(reply) {
				t.Fatalf("%q is not one reply: %v", reply, err)
			}
			rest := []byte(reply)
			if startsWithHit(rest, []byte(joinedKeys[i])) {
				_, rest = cutHit(rest, shapeValues)
			}
			if hasPrefix(rest, valuePrefix) {
				t.Fatalf("the get of %s was given %q", joinedKeys[i], reply)
			}
		}
	})
}
