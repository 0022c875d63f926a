package memcached

import (
	"math"
	"strconv"

	"github.com/cespare/xxhash/v2"
)

// offset is what the proxy adds to one server's CAS values to make the tokens
// that clients see. Each memcached counts from 1, so after a key has changed
// server a bare value could match by accident. An offset is 61 bits of a hash
// of the server's address, on which all proxies agree without talking: a token
// from another server comes back as a value that no counter reaches. Tokens
// stay below 2^63, for clients that keep them in a signed integer.
//
// Proxies of adjacent releases must agree too: never change the formula.
type offset uint64

func offsetOf(server string) offset { return offset(1<<62 | xxhash.Sum64String(server)>>3) }

// offsetFor returns the offset of the server that has the key now.
func (k *codec) offsetFor(key []byte) offset {
	routes := k.env.Routes
	return offsetOf(routes.Pool.Nodes[routes.Owner(key)].Addr)
}

// token turns a server's CAS value into a client's token. Zero means "none" on
// both sides.
func (o offset) token(cas uint64) uint64 {
	if cas == 0 {
		return 0
	}
	return cas + uint64(o)
}

// cas is the inverse of token. Only zero gives zero, which would make a write
// unconditional.
func (o offset) cas(token uint64) uint64 {
	if token == 0 || token == uint64(o) {
		return token
	}
	return token - uint64(o)
}

// appendToken appends the token for a CAS value in decimal.
func (o offset) appendToken(dst, cas []byte) []byte {
	n, _ := parseUint(cas, math.MaxUint64)
	return strconv.AppendUint(dst, o.token(n), 10)
}

// appendCAS appends the CAS value for a valid token in decimal.
func (o offset) appendCAS(dst, token []byte) []byte {
	n, _ := parseUint(token, math.MaxUint64)
	return strconv.AppendUint(dst, o.cas(n), 10)
}
