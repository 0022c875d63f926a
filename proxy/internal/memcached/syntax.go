package memcached

import (
	"bytes"
	"math"
)

const (
	crlf = "\r\n"
	// maxDigits is the length of the largest 64-bit number.
	maxDigits = 20
	// maxLength is the longest value that memcached's parser can be told of.
	maxLength = math.MaxInt32 - len(crlf)
)

func hasPrefix(b []byte, prefix string) bool {
	return len(b) >= len(prefix) && string(b[:len(prefix)]) == prefix
}

// nextWord splits off the first word of a line. Only spaces separate words.
func nextWord(line []byte) (word, rest []byte) {
	for len(line) > 0 && line[0] == ' ' {
		line = line[1:]
	}
	if i := bytes.IndexByte(line, ' '); i >= 0 {
		return line[:i], line[i:]
	}
	return line, nil
}

// cutLine splits off the first line of a node's reply, without its CRLF.
func cutLine(reply []byte) (line, rest []byte) {
	end := bytes.IndexByte(reply, '\n')
	if end < 1 {
		return reply, nil
	}
	return reply[:end-1], reply[end+1:]
}

// cutLastWord splits a line at its last space.
func cutLastWord(line []byte) (rest, word []byte) {
	i := bytes.LastIndexByte(line, ' ')
	return line[:max(i, 0)], line[i+1:]
}

// appendWords appends each word after a space.
func appendWords(dst []byte, words ...[]byte) []byte {
	for _, word := range words {
		dst = append(append(dst, ' '), word...)
	}
	return dst
}

// parseUint reads a decimal number of at most limit. memcached wraps some
// numbers that are out of range; they are refused here.
func parseUint(word []byte, limit uint64) (n uint64, ok bool) {
	if len(word) > 0 && word[0] == '+' {
		word = word[1:]
	}
	if len(word) == 0 || len(word) > maxDigits {
		return 0, false
	}
	for _, b := range word {
		digit := uint64(b - '0')
		if digit > 9 || n > math.MaxUint64/10 || n*10+digit < digit {
			return 0, false
		}
		n = n*10 + digit
	}
	return n, n <= limit
}

func isUint(word []byte, limit uint64) bool {
	_, ok := parseUint(word, limit)
	return ok
}

// isExpiry reports whether word is a signed 32-bit number.
func isExpiry(word []byte) bool {
	if len(word) > 1 && word[0] == '-' && word[1] != '+' {
		return isUint(word[1:], -math.MinInt32)
	}
	return isUint(word, math.MaxInt32)
}

// plainForm returns a valid number as every release reads it. From 1.6.40 on,
// memcached refuses a leading + or many leading zeros. Any negative expiry means
// "now", but 1.5 reads one that exceeds its uptime as "never".
func plainForm(number []byte) []byte {
	negative := number[0] == '-'
	for len(number) > 1 && number[0] <= '0' { // a sign or a zero
		number = number[1:]
	}
	if negative && number[0] != '0' {
		return []byte("-1")
	}
	return number
}

func parseLength(word []byte) (int, bool) {
	n, ok := parseUint(word, uint64(maxLength))
	return int(n), ok
}
