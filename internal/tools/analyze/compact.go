package analyze

import (
	"bytes"
	"encoding/json"
	"time"

	"ringproxy/cachekit"
)

// compactSize returns what cachekit would take for a value that is a JSON object
// or array, if each object were a struct and each RFC 3339 string a time.
func compactSize(value []byte) (size int, ok bool) {
	if value = bytes.TrimSpace(value); len(value) == 0 || value[0] != '{' && value[0] != '[' || !json.Valid(value) {
		return 0, false
	}
	var tree any
	decoder := json.NewDecoder(bytes.NewReader(value))
	decoder.UseNumber()
	if decoder.Decode(&tree) != nil {
		return 0, false
	}
	compact, err := cachekit.Marshal(typed(tree))
	return len(compact), err == nil
}

func typed(tree any) any {
	switch tree := tree.(type) {
	case map[string]any:
		fields := make([]any, 0, len(tree)) // their order does not change the size
		for _, member := range tree {
			fields = append(fields, typed(member))
		}
		return fields
	case []any:
		for i := range tree {
			tree[i] = typed(tree[i])
		}
	case json.Number:
		if n, err := tree.Int64(); err == nil {
			return n
		}
		x, _ := tree.Float64()
		return x
	case string:
		if t, err := time.Parse(time.RFC3339Nano, tree); err == nil {
			return t
		}
	}
	return tree
}
