package router

import (
	"encoding/json"
	"fmt"
)

// Record decodes the record stored under key into v, and reports whether there
// is one.
func (t *Topology) Record(key string, v any) (bool, error) {
	data, ok := t.Records[key]
	if !ok {
		return false, nil
	}
	if err := json.Unmarshal(data, v); err != nil {
		return true, fmt.Errorf("read record %q: %w", key, err)
	}
	return true, nil
}

// SetRecord stores the JSON form of v under key.
func (t *Topology) SetRecord(key string, v any) error {
	data, err := json.Marshal(v)
	if err != nil {
		return fmt.Errorf("write record %q: %w", key, err)
	}
	if t.Records == nil {
		t.Records = make(map[string]json.RawMessage)
	}
	t.Records[key] = data
	return nil
}
