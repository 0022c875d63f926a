package main

import (
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	columnGap = "  "
	// Optional columns give way before any cell is cut below roomyCell. None is cut below leastCell.
	roomyCell = 26
	leastCell = 8
	// optional starts the heading of a column that a narrow screen may leave out.
	optional = "?"
)

// oneLine keeps a client's words from commanding the terminal, or posing as another line.
func oneLine(text string) string { return strings.ReplaceAll(printable(text), "\n", " ") }

// layOut returns the lines of a table, whose first row is its heading. To fit a width other
// than 0, it leaves out optional columns from the right, and then shortens the widest.
func layOut(rows [][]string, width int) (lines []string) {
	var dispensable []int
	for i, heading := range rows[0] {
		if name, ok := strings.CutPrefix(heading, optional); ok {
			rows[0][i], dispensable = name, append(dispensable, i)
		}
	}
	widths := make([]int, len(rows[0]))
	widen(widths, rows)
	for _, i := range slices.Backward(dispensable) {
		if width > 0 && span(widths, roomyCell) > width {
			widths = slices.Delete(widths, i, i+1)
			for r := range rows {
				rows[r] = slices.Delete(rows[r], i, i+1)
			}
		}
	}
	longest := slices.Max(widths)
	for width > 0 && longest > leastCell && span(widths, longest) > width {
		longest = min(longest-1, width)
	}
	for i := range widths {
		widths[i] = min(widths[i], longest)
	}
	for _, row := range rows {
		for i, cell := range row {
			row[i] = shorten(cell, longest)
		}
		lines = append(lines, joinCells(row, widths, columnGap))
	}
	return lines
}

func widen(widths []int, rows [][]string) {
	for _, row := range rows {
		for i, cell := range row {
			widths[i] = max(widths[i], utf8.RuneCountInString(cell))
		}
	}
}

// span returns the width of a table whose cells are cut to longest.
func span(widths []int, longest int) int {
	total := len(columnGap) * (len(widths) - 1)
	for _, w := range widths {
		total += min(w, longest)
	}
	return total
}

func joinCells(row []string, widths []int, gap string) string {
	var line strings.Builder
	for i, cell := range row {
		line.WriteString(cell + strings.Repeat(" ", widths[i]-utf8.RuneCountInString(cell)) + gap)
	}
	return strings.TrimRight(line.String(), " ")
}

// shorten takes from the middle, since keys and addresses tend to differ at their ends.
func shorten(text string, width int) string {
	runes := []rune(text)
	if len(runes) <= width {
		return text
	}
	end := width / 3
	return string(runes[:width-end-1]) + "…" + string(runes[len(runes)-end:])
}

// clip cuts a line at a width other than 0.
func clip(line string, width int) string {
	if runes := []rune(line); width > 0 && len(runes) > width {
		return string(runes[:width-1]) + "…"
	}
	return line
}
