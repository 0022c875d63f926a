package warm

import (
	"encoding/csv"
	"errors"
	"io"
	"regexp"
	"slices"
	"strings"
)

// This file refuses a line that may be only part of a row, where a line break in a cell is not quoted.

const unsurePart = "a line next to this one is no whole row, so a line break in a cell may have parted the two; export as CSV with commas, or as JSON Lines"

// edges says how a line could join its neighbours.
type edges struct {
	// bare says that the file's writer may leave a line break unquoted. Otherwise no line joins another.
	bare bool
	// part says that the line is no whole row. before and after say that it could be the rest
	// of such a line, or go on in one.
	part, before, after bool
}

// edges judges the present record, which the CSV reader gave as cells or err.
func (t *text) edges(records *csv.Reader, columns, cells []string, err error) edges {
	switch {
	case !t.bare() || errors.Is(err, io.EOF):
		return edges{}
	case err != nil || len(cells) < len(columns) || strings.TrimSpace(strings.Join(cells[len(columns):], "")) != "":
		return edges{bare: true, part: true, before: true, after: true}
	}
	open := func(i int, fields ...string) bool {
		_, quoted := t.cell(records, i, "")
		return !quoted && slices.Contains(fields, columns[i])
	}
	return edges{bare: true, before: open(0, "value", "value_base64"), after: open(len(columns)-1, "key", "value", "value_base64")}
}

// neighbours keeps each entry back until the line after it is known.
type neighbours struct {
	emit func(Entry) error
	held *Entry
	last edges
}

// settle passes on the entry before a line.
func (n *neighbours) settle(next edges) error {
	held := n.held
	if n.held = nil; held == nil {
		return nil
	}
	return n.emit(refusedIf(n.last.after && next.part, *held))
}

func (n *neighbours) add(e Entry, at edges) error {
	if !at.bare {
		return n.emit(e)
	}
	n.held, n.last = new(refusedIf(n.last.part && at.before, e)), at
	return nil
}

func refusedIf(parted bool, e Entry) Entry {
	if parted && e.Failure == "" {
		return Entry{Line: e.Line, Failure: unsurePart}
	}
	return e
}

// decoration reports whether a record is blank, a rule under the header, or psql's count of rows.
func (t *text) decoration(cells []string) bool {
	joined := strings.TrimSpace(strings.Join(cells, ""))
	ruled := t.before == 1 && !slices.ContainsFunc(cells, func(cell string) bool { return !rule.MatchString(cell) })
	return joined == "" || ruled || len(cells) == 1 && rowCount.MatchString(joined)
}

var rule, rowCount = regexp.MustCompile(`^\s*-{3,}\s*$`), regexp.MustCompile(`^\(\d+ rows?( affected)?\)$`)
