package redis

import (
	"strings"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/script"
	"ringproxy/router"
)

// logFlush names the client in the proxy's log. Any goroutine may call it.
func (s *session) logFlush(flushes ...string) {
	if s.peer == nil { // the request is being recovered
		return
	}
	for _, what := range flushes {
		s.peer.LogFlush(s.userName(), what)
	}
}

// flushesOf describes each flush that a job is about to make, as far as its text shows. Those of a
// script whose calls are checked are logged as it makes them.
func (s *session) flushesOf(j *job, routes *router.Routes) (flushes []string) {
	for _, r := range j.queue {
		var what string
		switch {
		case isFlush(r.spec):
			what = describeFlush(r, 1)
		case r.spec.Name == "function|flush":
			what = describeFlush(r, 2)
		case r.spec.Route == command.Script && !s.checksCalls(routes):
			what = s.state.scripts.speltFlush(r)
		}
		if what != "" && j.multi {
			what += " in MULTI"
		}
		if what != "" {
			flushes = append(flushes, what)
		}
	}
	return flushes
}

// describeFlush takes how many words name the command. It returns "" for options that a node would refuse.
func describeFlush(r request, words int) string {
	if !validFlush(r.args[words:]) {
		return ""
	}
	what := strings.ReplaceAll(r.spec.Name, "|", " ")
	if len(r.args) > words {
		option, _, _ := strings.Cut(string(r.args[words]), "\x00")
		what += " " + option
	}
	return strings.ToUpper(what)
}

// describeSpeltFlush returns what to log of a script that runs as it is, or "".
func describeSpeltFlush(body string) string {
	if name := script.SpeltFlush(body); name != "" {
		return "a script that may call " + name
	}
	return ""
}

// speltFlush is describeSpeltFlush for an EVAL or an EVALSHA.
func (c *scriptCache) speltFlush(r request) string {
	if !bySHA(r.spec) {
		return describeSpeltFlush(string(r.args[1]))
	} else if known, _ := c.find(r, ""); known != nil {
		return known.flush
	}
	return ""
}
