// Package keyevent reads keyspace notifications, which are messages on these
// channels. The last four came with Redis 8.8.
//
//	__keyspace@DB__:KEY                EVENT
//	__keyevent@DB__:EVENT              KEY
//	__subkeyspace@DB__:KEY             EVENT|SUBKEYS
//	__subkeyevent@DB__:EVENT           LENGTH:KEY|SUBKEYS
//	__subkeyspaceitem@DB__:KEY\nSUBKEY EVENT
//	__subkeyspaceevent@DB__:EVENT|KEY  SUBKEYS
package keyevent

import (
	"bytes"
	"strconv"
	"strings"
)

// Event is what happened to a key. Its slices point into the message.
type Event struct {
	Database  int
	Key, Name []byte
}

// split takes apart a channel of the form __KIND@DB__:REST.
func split(channel []byte) (kind []byte, database int, rest []byte, ok bool) {
	if !bytes.HasPrefix(channel, []byte("__")) {
		return nil, 0, nil, false
	}
	kind, rest, _ = bytes.Cut(channel, []byte("@"))
	digits, rest, found := bytes.Cut(rest, []byte("__:"))
	number, err := strconv.ParseUint(string(digits), 10, 31)
	return kind, int(number), rest, found && err == nil
}

// Database returns the one whose notifications a channel carries, if it carries any.
func Database(channel []byte) (database int, ok bool) {
	kind, database, _, ok := split(channel)
	return database, ok && (bytes.HasPrefix(kind, []byte("__key")) || bytes.HasPrefix(kind, []byte("__subkey")))
}

// Parse returns the event in a message, if that is a notification.
func Parse(channel, payload []byte) (e Event, ok bool) {
	kind, database, rest, found := split(channel)
	if !found {
		return e, false
	}
	e.Database = database
	switch string(kind) {
	case "__keyspace":
		e.Key, e.Name, ok = rest, payload, true
	case "__keyevent":
		e.Key, e.Name, ok = payload, rest, true
	case "__subkeyspace":
		e.Key = rest
		e.Name, _, ok = bytes.Cut(payload, []byte("|"))
	case "__subkeyevent":
		e.Name = rest
		e.Key, ok = counted(payload)
	case "__subkeyspaceitem": // which Redis leaves out for a key with a line feed
		e.Name = payload
		e.Key, _, ok = bytes.Cut(rest, []byte("\n"))
	case "__subkeyspaceevent":
		e.Name, e.Key, ok = bytes.Cut(rest, []byte("|"))
	}
	return e, ok
}

// counted returns the TEXT of a payload that starts with LENGTH:TEXT.
func counted(payload []byte) (text []byte, ok bool) {
	number, rest, found := bytes.Cut(payload, []byte(":"))
	length, err := strconv.ParseUint(string(number), 10, 31)
	if !found || err != nil || int(length) > len(rest) {
		return nil, false
	}
	return rest[:length], true
}

// MayMatch reports whether a subscription to a channel or pattern could bring
// notifications. It errs towards true.
func MayMatch(name string, pattern bool) bool {
	wild := -1
	if pattern {
		wild = strings.IndexAny(name, `*?[\`)
	}
	for _, prefix := range []string{"__key", "__subkey"} {
		if strings.HasPrefix(name, prefix) || wild >= 0 && strings.HasPrefix(prefix, name[:wild]) {
			return true
		}
	}
	return false
}
