package evictions

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strconv"
	"strings"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/tools/remap"
)

const (
	// fileEvents is how many reads of a file are replayed before keys are sampled.
	fileEvents = 2_000_000
	// longestLine holds a line of MONITOR's with a large value in it.
	longestLine = 64 << 20
	// titleLines is how far down a header is looked for, to refuse the title above it.
	titleLines = 10
)

// format reads the lines of one kind of file into a Trace.
type format interface {
	read(line []byte) error
	// finish says what it has left out or doubts.
	finish(warn func(string))
}

// ReadFile reads a trace: one key a line, a table with a header, or the output of Redis's
// MONITOR. It skips lines that start with #. A value whose size is not given has valueSize.
func ReadFile(r io.Reader, valueSize int, warn func(string)) (t Trace, err error) {
	var lines format
	var comments, entries int
	var heldOK bool // the first line is OK, which is MONITOR's reply or else a key
	keys := &keyLines{trace: &t, valueSize: valueSize, allLookSized: true}
	for line, err := range remap.LinesUpTo(r, longestLine, warn) {
		if err != nil {
			return t, err
		}
		if bytes.HasPrefix(bytes.TrimSpace(line), []byte("#")) {
			comments++
			continue
		}
		if entries++; entries == 1 && string(bytes.TrimPrefix(line, []byte("+"))) == "OK" {
			heldOK = true
			continue
		}
		if lines == nil {
			if table := readHeader(line, &t, valueSize); table != nil && !heldOK {
				lines = table
				continue
			}
			if lines = keys; monitorStart.Match(line) {
				lines = &monitorLines{trace: &t, valueSize: valueSize}
			} else if heldOK {
				_ = keys.read([]byte("OK")) // which is a good key
			}
		}
		if err := lines.read(line); err != nil {
			return t, fmt.Errorf("read %d, %.80q: %w", t.Reads+1, line, err)
		}
	}
	if lines != nil {
		lines.finish(warn)
	}
	if comments > 0 {
		warn(fmt.Sprintf("lines that start with # are taken for comments; the file has %d", comments))
	}
	return t, nil
}

// keyLines have a key each, and optionally a tab and the bytes in its value.
type keyLines struct {
	trace        *Trace
	valueSize    int
	allLookSized bool
}

var sizeAfterKey = regexp.MustCompile(`[ ,;]"?\d+"?\s*$`)

func (k *keyLines) read(line []byte) error {
	key, text, sized := bytes.Cut(line, []byte("\t"))
	if len(key) == 0 {
		return errors.New("there is no key before the tab")
	}
	if monitorStart.Match(line) {
		return errors.New("this is a line of MONITOR's, but the first line is not; delete what comes before its output")
	}
	if k.trace.Reads < titleLines {
		if table := readHeader(line, nil, 0); table != nil && (table.size >= 0 || table.command >= 0) {
			return errors.New("this looks like a header, but is not the first line; delete the lines above it")
		}
	}
	size, ok := parseValueSize(string(text), k.valueSize)
	if !ok {
		return fmt.Errorf("after the tab must come the value's bytes, from 0 to %d, and nothing else; for other columns, add a header", largestItem)
	}
	k.allLookSized = k.allLookSized && !sized && sizeAfterKey.Match(line)
	k.trace.Add(key, 0, size, api.KeyUse{}, fileEvents)
	return nil
}

func (k *keyLines) finish(warn func(string)) {
	if k.allLookSized {
		warn("every line ends in a number, which counts as part of the key; put a tab before it if it is a size")
	}
}

// parseValueSize returns the usual size for a blank text.
func parseValueSize(text string, usual int) (size int, ok bool) {
	if text = strings.TrimSpace(text); text == "" {
		return usual, true
	}
	size, err := strconv.Atoi(strings.TrimSuffix(text, ".0"))
	return size, err == nil && size >= 0 && size <= largestItem
}
