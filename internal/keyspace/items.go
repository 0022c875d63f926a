package keyspace

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"

	"ringproxy/router"
)

// String is the Type of a Redis string, and of everything in memcached.
const String = "string"

// Read passes visit the items of those keys that exist, a few megabytes at a time.
func Read(server Server, database int, keys [][]byte, want router.Reading, visit func([]router.Item) error) error {
	reader, ok := server.(interface {
		describe(database int, keys [][]byte) ([]router.Item, error)
		fetch(database int, items []router.Item) ([]router.Item, error)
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
