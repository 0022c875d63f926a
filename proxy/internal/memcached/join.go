package memcached

import (
	"bytes"
	"fmt"

	"github.com/cespare/xxhash/v2"

	"ringproxy/proxy/internal/wire"
)

const getVerb = "get"

var endOfHits = []byte(replyEnd)

// joiner sends neighbouring gets of one key each as one get of them all.
// memcached answers every get line with a write of its own, and those many
// small packets cost it and the proxy more than the lookups do.
//
// A server lists its hits in the order asked and leaves out the misses, so a key
// has missed if the reply goes on with anything but its value.
type joiner struct {
	textScanner

	// lines holds get commands. Before answered they are done with, and from
	// sent on they have yet to be handed to the link.
	lines          []byte
	answered, sent int

	// The last line, while it is unfinished:
	size int
	seen [32]uint64 // a bit for each key's hash

	ending []byte
}

func (j *joiner) Join(frame []byte, shape wire.Shape) (wire.Shape, bool) {
	const start = len(getVerb + " ")
	end := len(frame) - len(crlf)
	if shape != shapeValues || !hasPrefix(frame, getVerb+" ") || plainKeyEnd(frame, start) != end {
		return shape, false
	}
	// A key that is twice on a line and has one hit would not show which get it was.
	hash := xxhash.Sum64(frame[start:end])
	word, bit := &j.seen[hash/64%uint64(len(j.seen))], uint64(1)<<(hash%64)
	if *word&bit != 0 || j.size+len(frame) > safeLine {
		j.finishLine()
	}
	added := frame[:end]
	if j.size > 0 {
		added = added[len(getVerb):]
	}
	j.lines, j.size, *word = append(j.lines, added...), j.size+len(added), *word|bit
	return shape | joined, true
}

func (j *joiner) finishLine() {
	j.lines, j.size = append(j.lines, crlf...), 0
	clear(j.seen[:])
}

func (j *joiner) Joined() []byte {
	if j.size == 0 {
		return nil
	}
	j.finishLine()
	if open := j.lines[j.answered:]; j.answered >= len(open) {
		if cap(j.lines) > keptBytes {
			j.lines = nil
		}
		j.lines, j.sent, j.answered = append(j.lines[:0], open...), j.sent-j.answered, 0
	}
	frames := j.lines[j.sent:]
	j.sent = len(j.lines)
	return frames
}

func (j *joiner) Ending() []byte { return j.ending }

func (j *joiner) Scan(in []byte, shape wire.Shape) (n int, done bool, err error) {
	if j.ending = nil; shape&joined == 0 {
		return j.textScanner.Scan(in, shape)
	} else if j.answered == j.sent {
		return 0, false, fmt.Errorf("%w: it came before the request", errOutOfStep)
	}
	start := j.answered + len(" ")
	if j.lines[j.answered] != ' ' {
		start += len(getVerb)
	}
	end := plainKeyEnd(j.lines, start)
	last := j.lines[end] != ' '

	if j.left > 0 || j.found == 0 && startsWithHit(in, j.lines[start:end]) {
		if n, done, err = j.textScanner.Scan(in, shape); !done {
			return n, false, err
		}
	}
	if !last && j.found > 0 {
		j.ending, j.answered = endOfHits, end
		return n, true, nil
	}
	ending, err := j.endingAt(in[n:], last)
	switch {
	case ending == nil:
		return n, false, err
	case last:
		j.answered = end + len(crlf)
		return n + len(ending), true, nil
	}
	j.ending, j.answered = ending, end
	return n, true, nil
}

// endingAt returns the line that ends a key's reply when no more of it is to
// come, or nil until enough has arrived to tell.
func (j *joiner) endingAt(in []byte, last bool) ([]byte, error) {
	if hasPrefix(in, replyEnd) {
		return endOfHits, nil
	}
	line := in[:bytes.IndexByte(in, '\n')+1]
	switch {
	case len(line) == 0 && len(in) <= maxReplyLine:
		return nil, nil
	case hasPrefix(line, valuePrefix) && !last:
		return endOfHits, nil
	case bytes.HasSuffix(line, []byte(crlf)) && isServerError(line[:len(line)-len(crlf)]):
		j.refused = true
		return line, nil
	}
	return nil, strayLine(line)
}
