package memcached

import (
	"bytes"

	"ringproxy/router"
)

const maxKey = router.LongestMemcachedKey

// nodeKey returns the key under which the nodes keep a client's key: the same
// one, or with long_keys: hash a shorter one. ok is false if there is none.
func (k *codec) nodeKey(key []byte) (_ []byte, ok bool) {
	if len(key) <= maxKey {
		return key, true
	}
	if !k.env.Routes.Pool.HashLongKeys || len(key) > k.env.Limits.LineLength {
		return nil, false
	}
	return k.env.Routes.Pool.StoredKey(key), true
}

// textKey is nodeKey for a key that goes in a command line, which memcached
// would cut short at a NUL.
func (k *codec) textKey(key []byte) (_ []byte, ok bool) {
	if bytes.IndexByte(key, 0) >= 0 {
		return nil, false
	}
	return k.nodeKey(key)
}
