package warm

import (
	"bufio"
	"bytes"
	"context"
	"encoding/csv"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"ringproxy/internal/admin/api"
)

// longestRecord holds the largest value in any of its encodings but the worst.
const longestRecord = 2 * api.MaxValue

var errLongRecord = fmt.Errorf("a record is over the limit of %d MiB", longestRecord>>20)

const notUTF8 = "the text is not UTF-8; save the file as UTF-8, or use value_base64"

// File is a Source of the keys with a prefix in a text, which is JSON Lines if it
// starts with a brace and otherwise CSV.
// A bad record is a failed entry, and the others still load. note hears of each field that is ignored.
func File(r io.Reader, prefix string, note func(string)) Source {
	return func(_ context.Context, all func(Entry) error) error {
		emit := func(e Entry) error {
			if e.Failure == "" && !bytes.HasPrefix(e.Key, []byte(prefix)) {
				return nil
			}
			return all(e)
		}
		lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
		lines.Buffer(nil, longestRecord)
		t := &text{lines: lines, ignored: ignoredFields{note: note}}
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
	// For Read: the rest of the present line, what has been read of the present record,
	// and how many lines came before that.
	rest, record []byte
	before       int
	ignored      ignoredFields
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
		fields, failure := t.jsonFields(t.lines.Bytes())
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
func (t *text) jsonFields(line []byte) (fields map[string]string, failure string) {
	var object map[string]json.RawMessage
	if !utf8.Valid(line) {
		return nil, notUTF8
	} else if json.Unmarshal(line, &object) != nil {
		return nil, "the line is not one whole JSON object"
	}
	fields = map[string]string{}
	var names []string
	for written := range object {
		names = append(names, strings.ToLower(written))
	}
	for written, raw := range object {
		name := strings.ToLower(written)
		var content string
		var compact bytes.Buffer
		switch {
		case !slices.Contains(fieldNames, name):
			if meant := mistypedField(name, names); meant != "" {
				return nil, fmt.Sprintf("unknown field %.40q; did you mean %q?", written, meant)
			}
			t.ignored.add(written)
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
	if len(t.record) > longestRecord {
		return 0, fmt.Errorf("%w; look for a quote that is not closed", errLongRecord)
	}
	n := copy(p, t.rest)
	t.rest, t.record = t.rest[n:], append(t.record, p[:n]...)
	return n, nil
}

// quotedAt reports whether a cell of the present record starts with a quote, given its position as the CSV reader counts.
func (t *text) quotedAt(line, column int) bool {
	rest := t.record
	for range line - 1 - t.before {
		_, rest, _ = bytes.Cut(rest, []byte("\n"))
	}
	return column <= len(rest) && rest[column-1] == '"'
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
	columns, err := t.readHeader(records)
	if err != nil {
		return fmt.Errorf("line %d: %w", t.line, err)
	}
	for {
		t.before, t.record = t.before+bytes.Count(t.record, []byte("\n")), t.record[:0]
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
			e = row(columns, cells, func(cell int) bool { return t.quotedAt(records.FieldPos(cell)) })
			e.Line, _ = records.FieldPos(0)
		}
		e.Line += skipped
		if err := emit(e); err != nil {
			return err
		}
	}
}

func (t *text) readHeader(records *csv.Reader) (columns []string, err error) {
	names, err := records.Read()
	if err != nil {
		return nil, errors.New("the header is not CSV; " + useFields)
	}
	for _, written := range names {
		name := strings.ToLower(strings.TrimSpace(written))
		if slices.Contains(fieldNames, name) && slices.Contains(columns, name) {
			return nil, fmt.Errorf("the header has the column %q twice; remove one", name)
		}
		columns = append(columns, name)
	}
	var unknown []string
	for i, name := range columns {
		if name == "" || slices.Contains(fieldNames, name) {
			continue
		}
		if meant := mistypedField(name, columns); meant != "" {
			return nil, fmt.Errorf("the header has the unknown column %.40q; did you mean %q?", names[i], meant)
		}
		unknown = append(unknown, names[i])
	}
	if !slices.Contains(columns, "key") || !slices.Contains(columns, "value") && !slices.Contains(columns, "value_base64") {
		return nil, errors.New("the header lacks a column; the first line must name them: " + useFields)
	}
	for _, name := range unknown {
		t.ignored.add(name)
	}
	return columns, nil
}

func row(columns, cells []string, quoted func(cell int) bool) Entry {
	fields := map[string]string{}
	for i, cell := range cells {
		switch {
		case i < len(columns) && columns[i] != "" && !slices.Contains(fieldNames, columns[i]):
		case !utf8.ValidString(cell):
			return Entry{Failure: notUTF8}
		case cell == "" && (i >= len(columns) || !quoted(i)): // as a database exports NULL, which must not be cached as a value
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
