package memcached

import (
	"errors"

	"ringproxy/proxy/internal/wire"
)

// appendError appends the text reply to a command that failed in the proxy.
func appendError(dst []byte, err error) []byte {
	class := "SERVER_ERROR "
	if errors.Is(err, wire.ErrReserved) {
		class = "CLIENT_ERROR "
	}
	return append(append(append(dst, class...), err.Error()...), crlf...)
}

// errorStatus returns the binary status for the same.
func errorStatus(err error) uint16 {
	switch {
	case errors.Is(err, wire.ErrReserved):
		return statusInvalid
	case errors.Is(err, wire.ErrUnavailable):
		return statusTemporary
	default:
		return statusInternal
	}
}
