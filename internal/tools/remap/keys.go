package remap

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
	"regexp"
	"strconv"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// MaxKeyLength is the most bytes in a line of keys.
const MaxKeyLength = 1 << 20

// Keys yields keys, each valid until the next, and ends after any error.
type Keys = iter.Seq2[[]byte, error]

// List yields the given keys.
func List(keys []string) Keys {
	return func(yield func([]byte, error) bool) {
		for _, key := range keys {
			if !yield([]byte(key), nil) {
				return
			}
		}
	}
}

// Generated yields n keys, the same on every call. They are random, since
// keys in sequence would make the weaker hashes look better or worse than
// they are on another sequence.
func Generated(n int) Keys {
	return func(yield func([]byte, error) bool) {
		const prefix = "key:"
		random := rand.NewPCG(1, 1)
		key := []byte(prefix)
		for range n {
			if key = strconv.AppendUint(key[:len(prefix)], random.Uint64(), 36); !yield(key, nil) {
				return
			}
		}
	}
}

// Lines yields each line that is not blank, without a byte order mark or a
// carriage return before the newline. Any other space is part of the key, but
// may be a slip, so warn is told of the first key that looks like one, and of
// a first key that looks like a header.
func Lines(r io.Reader, warn func(message string)) Keys {
	return func(yield func([]byte, error) bool) {
		first := true
		for key, err := range LinesUpTo(r, MaxKeyLength, warn) {
			if first && header.Match(key) {
				warn(fmt.Sprintf("the first line, %q, looks like a header, and counts as a key; remove it if it is none", key))
			}
			if first = false; !yield(key, err) {
				return
			}
		}
	}
}

// header matches what a spreadsheet or a database puts above a column of keys.
var header = regexp.MustCompile(`(?i)^\s*"?(keys?|id|name)"?\s*$`)

// LinesUpTo is Lines for lines of up to so many bytes, whose caller looks for a header itself.
func LinesUpTo(r io.Reader, longest int, warn func(message string)) Keys {
	return func(yield func([]byte, error) bool) {
		lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
		lines.Buffer(nil, longest+len("\r\n"))
		line, warned := 1, false
		for ; lines.Scan(); line++ {
			key, trimmed := lines.Bytes(), bytes.TrimSpace(lines.Bytes())
			if len(trimmed) == 0 {
				continue
			}
			if !warned && (len(trimmed) != len(key) || bytes.IndexByte(key, '\r') >= 0) {
				warned = true
				warn(fmt.Sprintf("line %d has a space at one end or a carriage return inside, which counts as part of the key", line))
			}
			if !yield(key, nil) {
				return
			}
		}
		if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(nil, fmt.Errorf("line %d is longer than the limit of %d MiB; give one key a line", line, longest>>20))
		} else if err != nil {
			yield(nil, fmt.Errorf("read keys: %w", err))
		}
	}
}
