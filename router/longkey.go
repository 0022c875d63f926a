package router

import (
	"crypto/sha256"
	"encoding/hex"
)

const (
	// LongestMemcachedKey is the longest key that memcached takes.
	LongestMemcachedKey = 250
	// HashedPrefix is how much of a longer key stays readable. With "#" and the
	// digest that makes 186 bytes, the most that fits in a key as base64.
	// Stored keys depend on it: never change it.
	HashedPrefix = 121
)

// StoredKey returns the form in which a client's key is placed and stored: the
// same one, or with long_keys: hash perhaps a shorter one.
func (p *Pool) StoredKey(key []byte) []byte {
	if !p.HashLongKeys || len(key) <= LongestMemcachedKey {
		return key
	}
	digest := sha256.Sum256(key)
	short := append(make([]byte, 0, LongestMemcachedKey), key[:HashedPrefix]...)
	return hex.AppendEncode(append(short, '#'), digest[:])
}
