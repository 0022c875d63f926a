package protocol

import (
	"bufio"
	"bytes"
	"fmt"
	"strconv"
	"strings"
)

// mostStats is many times the number of lines in any of memcached's statistics.
const mostStats = 1 << 16

// ErrorLine is a line in which memcached refuses a command.
type ErrorLine string

func (e ErrorLine) Error() string { return fmt.Sprintf("the server answers %.120q", string(e)) }

// IsErrorLine reports whether a reply of memcached's opens with a refusal.
func IsErrorLine(reply []byte) bool {
	line, _, _ := bytes.Cut(reply, []byte("\r\n"))
	code := Code(line)
	return code == "ERROR" || code == "CLIENT_ERROR" || code == "SERVER_ERROR"
}

// unexpected describes a line that is not the reply to a command.
func unexpected(line []byte, command string) error {
	if IsErrorLine(line) {
		return ErrorLine(line)
	}
	return fmt.Errorf("%.40q is not memcached's reply to %s", line, command)
}

// ParseStat reads one line of memcached's statistics.
func ParseStat(line string) (name, value string, ok bool) {
	stat, ok := strings.CutPrefix(strings.TrimSuffix(line, "\r\n"), "STAT ")
	name, value, _ = strings.Cut(stat, " ")
	return name, value, ok
}

// ReadStats reads memcached's reply to stats. A refusal is an ErrorLine.
func ReadStats(in *bufio.Reader) (Info, error) {
	stats := Info{}
	for range mostStats {
		line, err := ReadLine(in)
		if err != nil {
			return nil, err
		} else if string(line) == "END" {
			return stats, nil
		}
		name, value, ok := ParseStat(string(line))
		if !ok {
			return nil, unexpected(line, "stats")
		}
		stats[name] = value
	}
	return nil, fmt.Errorf("a reply to stats has over %d lines", mostStats)
}

// ReadStored reads memcached's reply to a storage command, and reports whether
// the command's condition held. A refusal is an ErrorLine.
func ReadStored(in *bufio.Reader) (bool, error) {
	line, err := ReadLine(in)
	if err != nil {
		return false, err
	}
	switch string(line) {
	case "STORED":
		return true, nil
	case "NOT_STORED", "EXISTS", "NOT_FOUND":
		return false, nil
	}
	return false, unexpected(line, "a storage command")
}

// Item is memcached's reply to a gets of one key.
type Item struct {
	Found bool
	Value []byte
	Flags uint64
	// CAS is 0 on a server that runs with CAS disabled.
	CAS uint64
}

// ReadItem reads memcached's reply to a gets of one key. A refusal is an ErrorLine.
func ReadItem(in *bufio.Reader) (Item, error) {
	line, err := ReadLine(in)
	if err != nil || string(line) == "END" {
		return Item{}, err
	}
	return readItem(in, line)
}

// readItem reads the rest of a reply to gets that starts with line.
func readItem(in *bufio.Reader, line []byte) (Item, error) {
	words := strings.Split(string(line), " ") // VALUE key flags size cas
	if len(words) != 5 || words[0] != "VALUE" {
		return Item{}, unexpected(line, "gets")
	}
	size, sizeErr := strconv.ParseInt(words[3], 10, 64)
	cas, casErr := strconv.ParseUint(words[4], 10, 64)
	flags, flagsErr := strconv.ParseUint(words[2], 10, 64)
	if sizeErr != nil || flagsErr != nil || casErr != nil {
		return Item{}, unexpected(line, "gets")
	}
	value, err := ReadValue(in, size)
	if err != nil {
		return Item{}, err
	}
	if line, err = ReadLine(in); err != nil {
		return Item{}, err
	} else if string(line) != "END" {
		return Item{}, unexpected(line, "gets")
	}
	return Item{true, value, flags, cas}, nil
}
