package evictions

import (
	"bytes"
	"fmt"
	"io"
	"regexp"
	"strconv"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/tools/remap"
)

// fileEvents is how many reads of a file are replayed before keys are sampled.
const fileEvents = 2_000_000

var sizeAfterKey = regexp.MustCompile(`[ ,;]"?\d+"?\s*$`)

// ReadFile reads a trace that has one read a line: a key, and optionally a tab
// and the bytes in its value, which are otherwise valueSize.
func ReadFile(r io.Reader, valueSize int, warn func(string)) (t Trace, err error) {
	allLookSized := true
	for line, err := range remap.Lines(r, warn) {
		if err != nil {
			return t, err
		}
		key, text, sized := bytes.Cut(line, []byte("\t"))
		if len(key) == 0 {
			return t, fmt.Errorf("read %d, %.80q: there is no key before the tab", t.Reads+1, line)
		}
		size := valueSize
		if text = bytes.TrimSpace(text); len(text) > 0 {
			if size, err = strconv.Atoi(string(text)); err != nil || size < 0 || size > largestItem {
				return t, fmt.Errorf("read %d, %.80q: after the tab must come the value's bytes, from 0 to %d, and nothing else", t.Reads+1, line, largestItem)
			}
		}
		allLookSized = allLookSized && !sized && sizeAfterKey.Match(line)
		t.Add(key, 0, size, api.KeyUse{}, fileEvents)
	}
	if allLookSized && t.Reads > 0 {
		warn("every line ends in a number, which counts as part of the key; put a tab before it if it is a size")
	}
	return t, nil
}
