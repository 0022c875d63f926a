package remap

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"iter"
	"math/rand/v2"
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

// Lines yields each line that is not empty. Spaces are part of a key; a byte
// order mark and a carriage return before the newline are not.
func Lines(r io.Reader) Keys {
	return func(yield func([]byte, error) bool) {
		lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
		lines.Buffer(nil, MaxKeyLength+len("\r\n"))
		line := 1
		for ; lines.Scan(); line++ {
			if key := lines.Bytes(); len(key) > 0 && !yield(key, nil) {
				return
			}
		}
		if err := lines.Err(); errors.Is(err, bufio.ErrTooLong) {
			yield(nil, fmt.Errorf("line %d is longer than the limit of %d MiB; give one key a line", line, MaxKeyLength>>20))
		} else if err != nil {
			yield(nil, fmt.Errorf("read keys: %w", err))
		}
	}
}
