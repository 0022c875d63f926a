package evictions

import (
	"bufio"
	"bytes"
	"encoding/csv"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ringproxy/internal/admin/api"
)

// The names of the columns that a table can have, in lower case and with no space or underscore.
var (
	keyColumns     = []string{"key", "keys", "keyname", "cachekey"}
	sizeColumns    = []string{"size", "bytes", "length", "valuesize", "valuebytes", "sizebytes"}
	commandColumns = []string{"command", "cmd", "op", "operation"}
)

// tableLines are the rows under a header.
type tableLines struct {
	trace     *Trace
	valueSize int
	comma     rune
	buffer    *bufio.Reader // lent to the CSV reader of each line
	header    []string
	// These are indexes in a row, or -1.
	key, size, command int
	unused             []string
	notReads           int
}

// readHeader returns nil unless the line names a column of keys.
func readHeader(line []byte, trace *Trace, valueSize int) *tableLines {
	t := &tableLines{trace: trace, valueSize: valueSize, comma: '\t', buffer: bufio.NewReader(nil), key: -1, size: -1, command: -1}
	if i := bytes.IndexAny(line, "\t,;"); i >= 0 {
		t.comma = rune(line[i])
	} else if words := strings.Fields(string(line)); len(words) == 2 && slices.Contains(sizeColumns, plainName(words[1])) {
		t.comma = ' '
	}
	t.header, _ = t.cells(line)
	for i, written := range t.header {
		switch name := plainName(written); {
		case t.key < 0 && slices.Contains(keyColumns, name):
			t.key = i
		case t.size < 0 && slices.Contains(sizeColumns, name):
			t.size = i
		case t.command < 0 && slices.Contains(commandColumns, name):
			t.command = i
		case name != "" && strings.Trim(name, "0123456789") == "":
			return nil // a key named "key", and its size
		case name != "":
			t.unused = append(t.unused, written)
		}
	}
	if t.key < 0 {
		return nil
	}
	return t
}

var nameFillers = strings.NewReplacer(" ", "", "_", "", "-", "", "(", "", ")", "")

func plainName(written string) string { return nameFillers.Replace(strings.ToLower(written)) }

func (t *tableLines) cells(line []byte) ([]string, error) {
	t.buffer.Reset(bytes.NewReader(line))
	row := csv.NewReader(t.buffer)
	row.Comma, row.LazyQuotes, row.TrimLeadingSpace = t.comma, true, t.comma != '\t'
	return row.Read()
}

func (t *tableLines) read(line []byte) error {
	cells, err := t.cells(line)
	if err != nil {
		return err
	}
	blank := func(cells []string) bool { return strings.TrimSpace(strings.Join(cells, "")) == "" }
	if blank(cells) || slices.Equal(cells, t.header) { // as where two files were joined
		return nil
	}
	if len(cells) > len(t.header) && !blank(cells[len(t.header):]) {
		return errors.New("a cell is under no column; put a key that has the separator in quotes")
	}
	cell := func(i int) string {
		if i < 0 || i >= len(cells) {
			return ""
		}
		return cells[i]
	}
	size, ok := parseValueSize(cell(t.size), t.valueSize)
	switch {
	case cell(t.key) == "":
		return errors.New("the key is missing")
	case !ok:
		return fmt.Errorf("the size must be the value's bytes, from 0 to %d, in digits only", largestItem)
	case t.command >= 0 && !namesRead(strings.ToLower(strings.TrimSpace(cell(t.command)))):
		if t.notReads++; cell(t.size) != "" {
			t.trace.Add([]byte(cell(t.key)), 0, size, api.KeyUse{Write: true}, fileEvents)
		}
	default:
		t.trace.Add([]byte(cell(t.key)), 0, size, api.KeyUse{}, fileEvents)
	}
	return nil
}

// namesRead reports whether a word stands for a read, in Redis, in memcached or in plain English.
func namesRead(command string) bool {
	return readsValue(command) || slices.Contains([]string{"r", "read", "hit", "miss", "gets", "gat", "gats", "mg"}, command)
}

func (t *tableLines) finish(warn func(string)) {
	if t.unused != nil {
		warn(fmt.Sprintf("ignored the columns %.80q; those that count are key, size and command", strings.Join(t.unused, ", ")))
	}
	if t.notReads > 0 {
		warn(fmt.Sprintf("rows whose command is not a read only give sizes; the file has %d", t.notReads))
	}
}
