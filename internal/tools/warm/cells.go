package warm

import (
	"bytes"
	"encoding/csv"
	"regexp"
	"strings"
)

// This file gives a cell's bytes as the file has them, or says why they could stand for two values.

const (
	unsureLineBreak = "a cell has a CRLF in it and the file's lines end in CRLF too, so the value may have had LF; use LF to end the rows, value_base64, or JSON Lines"
	unsureEscape    = `a backslash in a tab-separated file may be an escape of PostgreSQL or MySQL, such as \N or \n; export as CSV with commas, or as JSON Lines`
	unsureQuotes    = "the quotes in or around a cell between tabs or bars may be part of it; export as CSV with commas, or as JSON Lines"
	unsureRow       = "a row between bars is short, so it may be part of a value with a line break; export as CSV with commas, or as JSON Lines"
	unsureNull      = `the value is \N or NULL, which may be a database's NULL; leave the row out, or if it is text, quote it in CSV with commas`
)

// tabEscape matches what PostgreSQL and MySQL write for a NULL, a backslash or a control character.
var tabEscape = regexp.MustCompile(`\\[\\N0Zbfnrtv]`)

// dialect is what the header shows of how the file was written.
type dialect struct{ tabs, bars, crlf, quotesAll bool }

// bare reports whether the writer may have quoted nothing, as databases do between tabs and bars.
func (d dialect) bare() bool { return (d.tabs || d.bars) && !d.quotesAll }

// cell returns a cell of the present record, which the CSV reader gave as content, and whether it is in quotes.
func (t *text) cell(records *csv.Reader, i int, content string) (exact string, quoted bool) {
	line, column := records.FieldPos(i)
	rest := t.record
	for range line - 1 - t.before {
		_, rest, _ = bytes.Cut(rest, []byte("\n"))
	}
	// The reader got each line with a bare LF.
	var whole strings.Builder
	quoted = column <= len(rest) && rest[column-1] == '"'
	for part := range strings.Lines(content) {
		part, ended := strings.CutSuffix(part, "\n")
		if whole.WriteString(part); ended {
			var raw []byte
			raw, rest, _ = bytes.Cut(rest, []byte("\n"))
			whole.Write(raw[len(bytes.TrimRight(raw, "\r")):])
			whole.WriteByte('\n')
		}
	}
	return whole.String(), quoted
}

// doubt says why the cell of a field in the present record has two readings, or nothing.
func (t *text) doubt(field, cell string, quoted bool) string {
	switch {
	case t.tabs && tabEscape.MatchString(cell):
		return unsureEscape
	case field != "key" && field != "value":
		return ""
	case strings.Contains(cell, "\r\n") && (t.crlf || bytes.HasSuffix(t.record, []byte("\r\n"))):
		return unsureLineBreak
	case field == "value" && !quoted && (cell == `\N` || t.tabs && cell == "NULL"):
		return unsureNull
	case t.bare() && quoted && !t.needsQuotes(cell):
		return unsureQuotes
	}
	return ""
}

// needsQuotes reports whether a writer of CSV with tabs or bars would have had to quote a cell.
// One with both the separator and a line break may be several rows of a writer that quotes nothing.
func (d dialect) needsQuotes(cell string) bool {
	separated := d.tabs && strings.Contains(cell, "\t") || d.bars && strings.Contains(cell, "|")
	if separated {
		return !strings.Contains(cell, "\n")
	}
	return strings.ContainsAny(cell, "\"\r\n")
}

// continued reports whether the present record ends as one does that MySQL goes on with in the next line.
func (t *text) continued() bool {
	line := bytes.TrimRight(t.record, "\r\n")
	return t.tabs && (len(line)-len(bytes.TrimRight(line, `\`)))%2 == 1
}
