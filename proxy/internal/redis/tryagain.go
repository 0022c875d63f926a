package redis

import "strings"

var tryAgain = []byte("-TRYAGAIN the key is being loaded, and its loader may be waiting for this connection\r\n")

// TryAgain is for wire.Resender. It goes by the name that CLIENT SETINFO has given.
func (s *session) TryAgain() []byte {
	if strings.HasPrefix(s.library, "go-redis(") {
		return tryAgain
	}
	return nil
}
