package memcached

import (
	releases "ringproxy/internal/protocol"
	"ringproxy/proxy/internal/wire"
)

// unknownCommand gets ERROR from every release.
var (
	unknownCommand       = []byte("unsupported\r\n")
	fencedUnknownCommand = []byte("unsupported\r\nversion\r\n")
)

// Substitution keeps from an old server the commands that it lacks, or reads
// otherwise than today's releases. It would run the value of an ms as commands.
// The client gets ERROR, as it would for a command that the server does not know.
func (s *textScanner) Substitution() wire.Substitution {
	if !s.old() {
		return nil
	}
	return func(frame []byte, shape wire.Shape) []byte {
		switch kind := shape & kindBits; {
		case kind == shapeMeta || kind == shapeMetaGet:
			return unknownCommand
		case s.release >= releases.SinceGat || !isRetrieval(shape) || !hasPrefix(frame, "gat"):
			return frame
		case kind == shapeFenced:
			return fencedUnknownCommand
		}
		return unknownCommand
	}
}

// old reports whether the server lacks today's meta commands.
func (s *textScanner) old() bool { return s.release != 0 && s.release < releases.SinceMetaSet }

// noteRelease learns the release from the reply to the handshake's probe.
func (s *textScanner) noteRelease(line []byte) {
	if s.release == 0 && hasPrefix(line, "VERSION ") {
		s.release = releases.ParseRelease(string(line[len("VERSION "):]))
	}
}

// substituted reports whether a line answers a command that Substitution replaced.
func (s *textScanner) substituted(line []byte, shape wire.Shape) bool {
	if !s.old() || string(line) != "ERROR" {
		return false
	}
	kind := shape & kindBits
	return kind == shapeMeta || kind == shapeMetaGet || isRetrieval(shape) && s.release < releases.SinceGat
}
