package keyspace

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
)

// String is the Type of a Redis string, and of everything in memcached.
const String = "string"

// Item is a key and what a server has under it.
type Item struct {
	Key []byte `json:"key"`
	// Type is as Redis names it. The Value of any but a String is its DUMP.
	Type  string `json:"type,omitempty"`
	Value []byte `json:"value,omitempty"`
	// Withheld means that the Value was not read.
	Withheld bool `json:"withheld,omitempty"`
	// Size is what Redis counts for the key, or in memcached the key's and the
	// value's bytes.
	Size int64 `json:"size,omitempty"`
	// TTL is in milliseconds; 0 means none.
	TTL   int64  `json:"ttl_ms,omitempty"`
	Flags uint32 `json:"flags,omitempty"`
	// Base64 means that a memcached client stored the key with the meta flag b.
	Base64 bool `json:"base64,omitempty"`
}

// Reading says which values to read.
type Reading struct {
	// Largest is the Size beyond which a value is withheld.
	Largest int64 `json:"largest"`
	// Dumps includes the types other than String.
	Dumps bool `json:"dumps,omitempty"`
}

// Read passes visit the items of those keys that exist, a few megabytes at a time.
func Read(server Server, database int, keys [][]byte, want Reading, visit func([]Item) error) error {
	reader, ok := server.(interface {
		describe(database int, keys [][]byte) ([]Item, error)
		fetch(database int, items []Item) ([]Item, error)
	})
	if !ok {
		return fmt.Errorf("cannot read the values of server %s", server.Addr())
	}
	for batch := range slices.Chunk(keys, batchKeys) {
		items, err := reader.describe(database, batch)
		if err != nil {
			return err
		}
		for len(items) > 0 {
			n := 0
			for weight := int64(0); n < len(items) && weight < batchBytes; n++ {
				item := &items[n]
				if item.Withheld = item.Size > want.Largest || item.Type != String && !want.Dumps; !item.Withheld {
					weight += item.Size
				}
			}
			run, err := reader.fetch(database, items[:n])
			if err == nil {
				err = visit(run)
			}
			if items = items[n:]; err != nil {
				return err
			}
		}
	}
	return nil
}

// Printable returns a key as it is if that is safe to show, and otherwise quoted.
func Printable(key []byte) string {
	if quoted := strconv.Quote(string(key)); len(key) == 0 || len(quoted) != len(key)+2 || bytes.ContainsRune(key, ' ') {
		return quoted
	}
	return string(key)
}
