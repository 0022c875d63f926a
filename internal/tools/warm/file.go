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
	"regexp"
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

const (
	notUTF8       = "the text is not UTF-8; save the file as UTF-8, or use value_base64"
	halfCharacter = `a string has half of a surrogate pair, such as \ud83d alone, which UTF-8 cannot hold; use value_base64`
)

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
	// For Read: the rest of the present line, the present record as the file has it,
	// and how many lines came before that.
	rest, record []byte
	before       int
	ignored      ignoredFields
	dialect
}

// cutLine is bufio.ScanLines that keeps the line's end, and does not search a long line anew after each read.
func (t *text) cutLine(data []byte, atEOF bool) (int, []byte, error) {
	if !atEOF && bytes.IndexByte(data[t.searched:], '\n') < 0 {
		t.searched = len(data)
		return 0, nil, nil
	}
	t.searched = 0
	n, _, err := bufio.ScanLines(data, atEOF)
	if n == 0 {
		return 0, nil, err
	}
	return n, data[:n], err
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
			if strings.ContainsRune(content, utf8.RuneError) && hasHalfCharacter(raw) {
				return nil, halfCharacter
			}
			fields[name] = content
		case name == "key" && (raw[0] == '{' || raw[0] == '['):
			return nil, "the key is not a string"
		case json.Compact(&compact, raw) == nil:
			fields[name] = compact.String()
		}
	}
	return fields, ""
}

// jsonEscape matches a whole surrogate pair, or else half of one as its group, or else the start of another escape.
var jsonEscape = regexp.MustCompile(`(?i)\\ud[89ab]..\\ud[c-f]..|(\\ud[89a-f])|\\.`)

// hasHalfCharacter reports whether decoding a JSON string replaces some of it.
func hasHalfCharacter(raw []byte) bool {
	return len(jsonEscape.ReplaceAll(raw, []byte("$1"))) > len(jsonEscape.ReplaceAll(raw, nil))
}

// Read gives the CSV reader the lines, and stops it from gathering the whole
// file behind a quote that is never closed.
func (t *text) Read(p []byte) (int, error) {
	if len(t.rest) == 0 {
		if !t.lines.Scan() {
			return 0, io.EOF
		}
		t.takeLine()
	}
	if len(t.record) > longestRecord {
		return 0, fmt.Errorf("%w; look for a quote that is not closed", errLongRecord)
	}
	n := copy(p, t.rest)
	t.rest = t.rest[n:]
	return n, nil
}

func (t *text) takeLine() {
	t.rest = slices.Concat(bytes.TrimRight(t.lines.Bytes(), "\r\n"), []byte("\n"))
	t.record = append(t.record, t.lines.Bytes()...)
}

func (t *text) readCSV(emit func(Entry) error) error {
	head, skipped := t.lines.Text(), t.line-1
	t.takeLine()
	records := csv.NewReader(t)
	records.FieldsPerRecord = -1
	// The column names have no separator in them, so the header shows which is used.
	if i := strings.IndexAny(head, ",;\t|"); i >= 0 {
		records.Comma, records.TrimLeadingSpace = rune(head[i]), head[i] != '\t' && strings.HasPrefix(head[i+1:], " ")
	}
	t.dialect = dialect{tabs: records.Comma == '\t', bars: records.Comma == '|', crlf: strings.HasSuffix(head, "\r\n"), quotesAll: head[0] == '"'}
	columns, err := t.readHeader(records)
	if err != nil {
		return fmt.Errorf("line %d: %w", t.line, err)
	}
	rows := neighbours{emit: emit}
	for {
		t.before, t.record = t.before+bytes.Count(t.record, []byte("\n")), t.record[:0]
		cells, err := records.Read()
		if err == nil && t.decoration(cells) {
			continue
		}
		edges := t.edges(records, columns, cells, err)
		if err := rows.settle(edges); err != nil {
			return err
		}
		var e Entry
		switch bad, malformed := errors.AsType[*csv.ParseError](err); {
		case errors.Is(err, io.EOF):
			return nil
		case malformed && bad.StartLine != bad.Line: // later records are lost in it
			return fmt.Errorf("line %d: a quote is not closed properly", skipped+bad.StartLine)
		case t.continued(): // the next line may be no record
			return fmt.Errorf("line %d: %s", skipped+t.before+bytes.Count(bytes.TrimRight(t.record, "\r\n"), []byte("\n"))+1, unsureEscape)
		case malformed && t.bare():
			e = Entry{Line: bad.Line, Failure: unsureQuotes}
		case malformed:
			e = Entry{Line: bad.Line, Failure: "a quote is misplaced; put the whole cell in quotes, and double those inside"}
		case err != nil:
			return err
		default:
			e = t.row(records, columns, cells)
			e.Line, _ = records.FieldPos(0)
		}
		e.Line += skipped
		if err := rows.add(e, edges); err != nil {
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

func (t *text) row(records *csv.Reader, columns, cells []string) Entry {
	if t.bars && len(cells) < len(columns) { // sqlite3 quotes nothing in that format
		return Entry{Failure: unsureRow}
	}
	fields := map[string]string{}
	for i, cell := range cells {
		switch {
		case t.tabs && strings.HasSuffix(cell, `\`) && i < len(cells)-1: // MySQL's escape of a tab
			return Entry{Failure: unsureEscape}
		case i < len(columns) && columns[i] != "" && !slices.Contains(fieldNames, columns[i]):
		case !utf8.ValidString(cell):
			return Entry{Failure: notUTF8}
		case i < len(columns) && columns[i] != "":
			exact, quoted := t.cell(records, i, cell)
			if doubt := t.doubt(columns[i], exact, quoted); doubt != "" {
				return Entry{Failure: doubt}
			}
			if exact != "" || quoted { // a bare empty cell is how a database exports NULL, which must not be cached as a value
				fields[columns[i]] = exact
			}
		case strings.TrimSpace(cell) != "":
			return Entry{Failure: "a cell is under no column; put a value that has the separator in quotes"}
		}
	}
	ownName := func(field string) bool { return strings.EqualFold(strings.Trim(fields[field], " \uFEFF"), field) }
	if ownName("key") && ownName("value") {
		return Entry{Failure: "the header is repeated"}
	}
	return entry(fields)
}
