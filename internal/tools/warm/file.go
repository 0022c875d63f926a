package warm

import (
	"bufio"
	"bytes"
	"context"
	"encoding/base64"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
)

// longestRecord holds the largest value in any of its encodings but the worst.
const longestRecord = 2 * api.MaxValue

var errLongRecord = fmt.Errorf("a record is over the limit of %d MiB", longestRecord>>20)

var fieldNames = []string{"key", "value", "value_base64", "ttl", "flags"}

const (
	useFields = "use key, value or value_base64, and optionally ttl and flags"
	notUTF8   = "the text is not UTF-8; save the file as UTF-8, or use value_base64"
)

// File is a Source of the keys with a prefix in a text, which is JSON Lines if it
// starts with a brace and otherwise CSV.
// A bad record is a failed entry, and the others still load.
func File(r io.Reader, prefix string) Source {
	return func(_ context.Context, all func(Entry) error) error {
		emit := func(e Entry) error {
			if e.Failure == "" && !bytes.HasPrefix(e.Key, []byte(prefix)) {
				return nil
			}
			return all(e)
		}
		lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
		lines.Buffer(nil, longestRecord)
		t := &text{lines: lines}
		lines.Split(t.cutLine)
		var err error
		switch {
		case !t.nextFilled():
			err = errors.New("the file is empty")
		case bytes.ContainsRune(bytes.TrimSpace(lines.Bytes()), '\r'):
			err = errors.New("the lines end in a carriage return alone; save the file with LF or CRLF")
		case bytes.HasPrefix(bytes.TrimSpace(lines.Bytes()), []byte("{")):
			err = t.readJSON(emit)
		case bytes.HasPrefix(bytes.TrimSpace(lines.Bytes()), []byte("[")):
			err = errors.New(`the file is a JSON array; give one object a line, as from: jq -c '.[]'`)
		default:
			err = t.readCSV(emit)
		}
		if failed := lines.Err(); errors.Is(failed, bufio.ErrTooLong) {
			return fmt.Errorf("line %d: %w", t.line+1, errLongRecord)
		} else if failed != nil {
			return failed
		}
		return err
	}
}

// text is a file's lines, numbered.
type text struct {
	lines *bufio.Scanner
	line  int
	// searched is how much of the coming line is known to have no end.
	searched int
	// For Read: the rest of the present line, and the bytes in the present record.
	rest   []byte
	record int
}

// cutLine is bufio.ScanLines that does not search a long line anew after each read.
func (t *text) cutLine(data []byte, atEOF bool) (int, []byte, error) {
	if !atEOF && bytes.IndexByte(data[t.searched:], '\n') < 0 {
		t.searched = len(data)
		return 0, nil, nil
	}
	t.searched = 0
	return bufio.ScanLines(data, atEOF)
}

func (t *text) nextFilled() bool {
	for t.lines.Scan() {
		if t.line++; len(bytes.TrimSpace(t.lines.Bytes())) > 0 {
			return true
		}
	}
	return false
}

func (t *text) readJSON(emit func(Entry) error) error {
	for more := true; more; more = t.nextFilled() {
		fields, failure := jsonFields(t.lines.Bytes())
		e := Entry{Failure: failure}
		if failure == "" {
			e = entry(fields)
		}
		e.Line = t.line
		if err := emit(e); err != nil {
			return err
		}
	}
	return nil
}

// jsonFields gives a string's content, and any other value's JSON. A null is
// left out.
func jsonFields(line []byte) (fields map[string]string, failure string) {
	var object map[string]json.RawMessage
	if !utf8.Valid(line) {
		return nil, notUTF8
	} else if json.Unmarshal(line, &object) != nil {
		return nil, "the line is not one whole JSON object"
	}
	fields = map[string]string{}
	for written, raw := range object {
		name := strings.ToLower(written)
		var content string
		var compact bytes.Buffer
		switch {
		case !slices.Contains(fieldNames, name):
			return nil, fmt.Sprintf("unknown field %.40q; %s", written, useFields)
		case string(raw) == "null":
		case json.Unmarshal(raw, &content) == nil:
			fields[name] = content
		case name == "key" && (raw[0] == '{' || raw[0] == '['):
			return nil, "the key is not a string"
		case json.Compact(&compact, raw) == nil:
			fields[name] = compact.String()
		}
	}
	return fields, ""
}

// Read gives the CSV reader the lines, and stops it from gathering the whole
// file behind a quote that is never closed.
func (t *text) Read(p []byte) (int, error) {
	if len(t.rest) == 0 {
		if !t.lines.Scan() {
			return 0, io.EOF
		}
		t.rest = slices.Concat(t.lines.Bytes(), []byte("\n"))
	}
	if t.record > longestRecord {
		return 0, fmt.Errorf("%w; look for a quote that is not closed", errLongRecord)
	}
	n := copy(p, t.rest)
	t.rest, t.record = t.rest[n:], t.record+n
	return n, nil
}

func (t *text) readCSV(emit func(Entry) error) error {
	head, skipped := t.lines.Text(), t.line-1
	t.rest = []byte(head + "\n")
	records := csv.NewReader(t)
	records.FieldsPerRecord = -1
	// The column names have no separator in them, so the header shows which is used.
	if i := strings.IndexAny(head, ",;\t|"); i >= 0 {
		records.Comma, records.TrimLeadingSpace = rune(head[i]), head[i] != '\t' && strings.HasPrefix(head[i+1:], " ")
	}
	columns, err := readHeader(records)
	if err != nil {
		return fmt.Errorf("line %d: %w", t.line, err)
	}
	for {
		t.record = 0
		cells, err := records.Read()
		var e Entry
		switch bad, malformed := errors.AsType[*csv.ParseError](err); {
		case errors.Is(err, io.EOF):
			return nil
		case malformed && bad.StartLine != bad.Line: // later records are lost in it
			return fmt.Errorf("line %d: a quote is not closed properly", skipped+bad.StartLine)
		case malformed:
			e = Entry{Line: bad.Line, Failure: "a quote is misplaced; put the whole cell in quotes, and double those inside"}
		case err != nil:
			return err
		case strings.TrimSpace(strings.Join(cells, "")) == "":
			continue
		default:
			e = row(columns, cells)
			e.Line, _ = records.FieldPos(0)
		}
		e.Line += skipped
		if err := emit(e); err != nil {
			return err
		}
	}
}

func readHeader(records *csv.Reader) (columns []string, err error) {
	names, err := records.Read()
	if err != nil {
		return nil, errors.New("the header is not CSV; " + useFields)
	}
	for _, written := range names {
		name := strings.ToLower(strings.TrimSpace(written))
		if name != "" && (!slices.Contains(fieldNames, name) || slices.Contains(columns, name)) {
			return nil, fmt.Errorf("the header has the unknown or repeated column %.40q; the first line must name the columns: %s", written, useFields)
		}
		columns = append(columns, name)
	}
	if !slices.Contains(columns, "key") || !slices.Contains(columns, "value") && !slices.Contains(columns, "value_base64") {
		return nil, errors.New("the header lacks a column; " + useFields)
	}
	return columns, nil
}

func row(columns, cells []string) Entry {
	fields := map[string]string{}
	for i, cell := range cells {
		switch {
		case !utf8.ValidString(cell):
			return Entry{Failure: notUTF8}
		case cell == "": // as a database exports NULL, which must not be cached as a value
		case i < len(columns) && columns[i] != "":
			fields[columns[i]] = cell
		case strings.TrimSpace(cell) != "":
			return Entry{Failure: "a cell is under no column; put a value that has the separator in quotes"}
		}
	}
	if strings.EqualFold(fields["key"], "key") && strings.EqualFold(strings.TrimSpace(fields["value"]), "value") {
		return Entry{Failure: "the header is repeated"}
	}
	return entry(fields)
}

func entry(fields map[string]string) (e Entry) {
	key, ttl, flags := fields["key"], strings.TrimSpace(fields["ttl"]), strings.TrimSpace(fields["flags"])
	value, plain := fields["value"]
	encoded, binary := fields["value_base64"]
	e.Key, e.Value = []byte(key), []byte(value)
	var err error
	switch {
	case key == "":
		return Entry{Failure: "the key is missing"}
	case key != strings.TrimSpace(key):
		return Entry{Failure: "the key has a space at one end"}
	case !plain && !binary:
		return Entry{Failure: "the value is missing"}
	case value != "" && encoded != "":
		return Entry{Failure: "there is both a value and a value_base64"}
	case encoded != "":
		if e.Value, err = base64.StdEncoding.DecodeString(strings.TrimSpace(encoded)); err != nil {
			return Entry{Failure: "value_base64 is not base64"}
		}
	}
	if ttl != "" {
		life, err := cli.ParseDuration(ttl)
		if err != nil || life > 0 && life.Milliseconds() == 0 {
			return Entry{Failure: "the ttl is not whole seconds, or a time such as 90m or 7d"}
		}
		e.TTL = life.Milliseconds()
	}
	if flags != "" {
		n, err := strconv.ParseUint(flags, 10, 32)
		if err != nil {
			return Entry{Failure: "flags is not a whole number from 0 to 4294967295"}
		}
		e.Flags = uint32(n)
	}
	return e
}
