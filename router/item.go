package router

// Item is a key and what a server has under it.
type Item struct {
	Key []byte `json:"key"`
	// Type is as Redis names it. The Value of any but a string is its DUMP.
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
	// Dumps includes the types other than string.
	Dumps bool `json:"dumps,omitempty"`
}

// PutOutcome is what became of an item. The zero PutOutcome means that it was stored.
type PutOutcome struct {
	// Present means that the key had a value, and keeps it.
	Present bool   `json:"present,omitempty"`
	Error   string `json:"error,omitempty"`
	// Temporary means that the error may pass.
	Temporary bool `json:"temporary,omitempty"`
}
