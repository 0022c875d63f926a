package keyspace

import "ringproxy/router"

// largestOwnerRecord bounds the reading of one.
const largestOwnerRecord = 1 << 20

// ReadOwner returns a database's owner record, or nil if it has none. One that is
// too large, or is no string, is empty and not nil.
func ReadOwner(server Server, database int) (record []byte, err error) {
	err = Read(server, database, [][]byte{[]byte(router.OwnerKey)}, router.Reading{Largest: largestOwnerRecord}, func(items []router.Item) error {
		for _, item := range items {
			record = append([]byte{}, item.Value...)
		}
		return nil
	})
	return record, err
}
