package warm

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"

	"ringproxy/internal/cli"
)

var fieldNames = []string{"key", "value", "value_base64", "ttl", "flags"}

const useFields = "use key, value or value_base64, and optionally ttl and flags"

// mistypedField returns the field that an unknown name is a slip for, or "". To ignore
// such a name would store values without their TTL or flags.
func mistypedField(name string, present []string) string {
	for _, field := range fieldNames {
		if !slices.Contains(present, field) && len(name) <= len(field)+1 &&
			(levenshtein.ComputeDistance(name, field) == 1 || slices.Equal(slices.Sorted(slices.Values([]byte(name))), slices.Sorted(slices.Values([]byte(field))))) {
			return field
		}
	}
	return ""
}

// mostNotes bounds the ignored fields that are named.
const mostNotes = 20

// ignoredFields notes each field that is not stored, once.
type ignoredFields struct {
	note  func(string)
	names []string
}

func (f *ignoredFields) add(name string) {
	if len(f.names) < mostNotes && !slices.Contains(f.names, name) {
		f.names = append(f.names, name)
		f.note(fmt.Sprintf("ignored the field %.40q; those that count are %s", name, strings.Join(fieldNames, ", ")))
	}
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
	if failure := e.setTTL(ttl); failure != "" {
		return Entry{Failure: failure}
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

// LongestTTL is 31 years. A larger number of seconds is a Unix time, from 2001 on.
const LongestTTL = firstUnixTime * time.Second

const firstUnixTime, lastUnixTime = 1_000_000_000, 4_000_000_000

// setTTL reads a time to live, -1 for none as Redis has it, or a Unix time in seconds or milliseconds,
// which may have a fraction.
func (e *Entry) setTTL(text string) (failure string) {
	whole, fraction, _ := strings.Cut(text, ".")
	n, err := strconv.ParseInt(whole, 10, 64)
	number := err == nil && strings.Trim(fraction, "0123456789") == ""
	switch {
	case text == "", text == "-1", text == "-1.0":
	case number && n >= firstUnixTime && n <= lastUnixTime:
		millis, _ := strconv.ParseInt((fraction + "000")[:3], 10, 64)
		e.Since, e.TTL = time.Unix(0, 0), 1000*n+millis
	case number && n >= 1000*firstUnixTime && n <= 1000*lastUnixTime:
		e.Since, e.TTL = time.Unix(0, 0), n
	default:
		life, err := cli.ParseDuration(text)
		if err != nil || life > 0 && life.Milliseconds() == 0 || life >= LongestTTL {
			return "the ttl is not whole seconds, a time such as 90m or 7d, a Unix time, or -1 for none"
		}
		e.TTL = life.Milliseconds()
	}
	return ""
}
