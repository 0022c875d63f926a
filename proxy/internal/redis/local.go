package redis

import (
	"time"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/command"
)

// appendAnswer carries out a command that needs no node. It also runs within
// EXEC, on a task, so it must leave the codec alone.
func (s *session) appendAnswer(dst []byte, r request) []byte {
	if r.spec.Route == command.NoCluster {
		return appendFailure(dst, errNoCluster)
	}
	switch r.spec.Name {
	case "ping":
		return s.appendPong(dst, r.args[1:])
	case "echo":
		return redcon.AppendBulk(dst, r.args[1])
	case "time":
		now := time.Now()
		return redcon.AppendBulkInt(redcon.AppendBulkInt(redcon.AppendArray(dst, 2), now.Unix()), int64(now.Nanosecond()/1000))
	case "role":
		return append(dst, "*3\r\n$6\r\nmaster\r\n:0\r\n*0\r\n"...)
	case "slowlog|get", "slowlog|len", "slowlog|reset":
		return s.appendSlowLog(dst, r)
	case "acl|whoami", "acl|cat", "acl|help", "acl|users", "acl|list", "acl|getuser", "acl|log", "acl|dryrun":
		return s.appendACL(dst, r)
	case "wait", "waitaof":
		return append(dst, r.answer...)
	case "unwatch":
		s.unwatch()
		return redcon.AppendOK(dst)
	}
	return s.appendClientAnswer(dst, r)
}

func (s *session) appendPong(dst []byte, args [][]byte) []byte {
	switch {
	case len(args) > 1:
		return appendFailure(dst, errArity("ping"))
	case s.listening():
		var message []byte
		if len(args) == 1 {
			message = args[0]
		}
		return redcon.AppendBulk(appendStrings(redcon.AppendArray(dst, 2), "pong"), message)
	case len(args) == 1:
		return redcon.AppendBulk(dst, args[0])
	}
	return redcon.AppendString(dst, "PONG")
}
