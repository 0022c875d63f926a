package keyspace

import (
	"cmp"

	"ringproxy/internal/protocol"
	"ringproxy/router"
)

// describe asks for sizes first, because MEMORY USAGE alone does not count a key
// that has vanished as a miss.
func (r *Redis) describe(database int, keys [][]byte) (items []router.Item, err error) {
	measured, err := r.Sizes(database, keys)
	if err != nil {
		return nil, err
	}
	var existing [][]byte
	var sizes []int64
	for i, size := range measured {
		if size != 0 {
			existing, sizes = append(existing, keys[i]), append(sizes, size)
		}
	}
	kinds, err := r.kinds(database, existing)
	if err != nil {
		return nil, err
	}
	guesses, err := r.guessSizes(database, existing, sizes)
	if err != nil {
		return nil, err
	}
	for i, kind := range kinds {
		// Where MEMORY is denied, only a string has a size before it is read.
		switch item := (router.Item{Key: existing[i], Type: kind, Size: max(sizes[i], 0)}); kind {
		case "none":
		case String:
			item.Size = guesses[i]
			items = append(items, item)
		default:
			items = append(items, item)
		}
	}
	return items, nil
}

func (r *Redis) fetch(database int, items []router.Item) (found []router.Item, err error) {
	for len(items) > 0 {
		budget, err := r.budget()
		if err != nil {
			return nil, err
		}
		some, err := r.fetchRun(database, takeRun(&items, budget, batchKeys, fetchWeight))
		if err != nil {
			return nil, err
		}
		found = append(found, some...)
	}
	return found, nil
}

func fetchWeight(item router.Item) int64 {
	if item.Withheld {
		return argumentWeight(item.Key)
	}
	return argumentWeight(item.Key) + cmp.Or(item.Size, guessedCollection)
}

func (r *Redis) fetchRun(database int, items []router.Item) (found []router.Item, err error) {
	var p protocol.Pipeline
	for _, item := range items {
		p.AddBytes("PTTL", item.Key) // first, so that no command waits behind the last value
		switch {
		case item.Withheld:
		case item.Type == String:
			p.AddBytes("GET", item.Key)
		default:
			p.AddBytes("DUMP", item.Key)
		}
	}
	replies, err := r.look(database, &p)
	if err != nil {
		return nil, err
	}
	for _, item := range items {
		var ttl, value protocol.Reply
		if ttl, replies = replies[0], replies[1:]; !item.Withheld {
			value, replies = replies[0], replies[1:]
		}
		if ttl.Failed() {
			return nil, keyError(item.Key, r.refusal("PTTL", ttl))
		}
		if value.Null() || expired(ttl.Int) {
			continue
		}
		if item.TTL, item.Withheld = max(ttl.Int, 0), item.Withheld || value.Failed(); !item.Withheld {
			item.Value = value.Text
		}
		item.Size = cmp.Or(item.Size, int64(len(item.Key)+len(item.Value)))
		found = append(found, item)
	}
	return found, nil
}
