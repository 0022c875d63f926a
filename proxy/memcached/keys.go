package memcached

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
)

const (
	// maxKey is the longest key that memcached takes.
	maxKey = 250
	// hashedPrefix is how much of a long key stays readable. With "#" and the
	// digest that makes 186 bytes, the most that fits in maxKey as base64.
	// Stored keys depend on it: never change it.
	hashedPrefix = 121
)

// nodeKey returns the key under which the nodes keep a client's key: the same
// one, or with long_keys: hash a shorter one. ok is false if there is none.
func (k *codec) nodeKey(key []byte) (_ []byte, ok bool) {
	if len(key) <= maxKey {
		return key, true
	}
	if !k.env.Routes.Pool.HashLongKeys || len(key) > k.env.Limits.LineLength {
		return nil, false
	}
	digest := sha256.Sum256(key)
	short := append(make([]byte, 0, maxKey), key[:hashedPrefix]...)
	return hex.AppendEncode(append(short, '#'), digest[:]), true
}

// textKey is nodeKey for a key that goes in a command line, which memcached
// would cut short at a NUL.
func (k *codec) textKey(key []byte) (_ []byte, ok bool) {
	if bytes.IndexByte(key, 0) >= 0 {
		return nil, false
	}
	return k.nodeKey(key)
}
