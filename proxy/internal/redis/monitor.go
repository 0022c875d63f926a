package redis

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
)

// longestMonitorLine is the size at which the rest of a request is left out of its line.
const longestMonitorLine = 1 << 20

// monitors are the clients that have sent MONITOR. While there are any, no request is
// plain, so that each passes through dispatch.
type monitors struct {
	mu       sync.Mutex // is held to replace sessions
	sessions atomic.Pointer[[]*session]
}

func (m *monitors) any() bool { return m.sessions.Load() != nil }

// set makes a session a monitor, or not one.
func (m *monitors) set(s *session, monitoring bool) {
	if s.monitoring == monitoring {
		return
	}
	s.change(func() { s.monitoring = monitoring })
	m.mu.Lock()
	defer m.mu.Unlock()
	var all []*session
	if old := m.sessions.Load(); old != nil {
		all = slices.DeleteFunc(slices.Clone(*old), func(other *session) bool { return other == s })
	}
	if monitoring {
		all = append(all, s)
	}
	if len(all) == 0 {
		m.sessions.Store(nil)
	} else {
		m.sessions.Store(&all)
	}
}

// feed shows the monitors a request that is about to run. As in Redis, a transaction's
// commands are shown with its EXEC.
func (m *monitors) feed(from *session, r request) {
	all := m.sessions.Load()
	if all == nil {
		return
	}
	requests := []request{r}
	if r.spec.Name == "exec" && from.tx != nil {
		requests = append(slices.Clone(from.tx.queue), r)
	}
	for _, r := range requests {
		if hiddenFromMonitors(r.spec) {
			continue
		}
		database := int(from.mode.Database)
		if r.spec.Name == "select" { // which Redis shows once it has run
			if chosen, ok := resp.Integer(r.args[1]); ok {
				database = chosen
			}
		}
		line := appendMonitorLine(nil, time.Now(), database, from.peer.Addr(), r)
		for _, to := range *all {
			if (to != from || r.spec.Name != "reset") && to.mayWatch(from, r) {
				to.peer.Push(line)
			}
		}
	}
}

// mayWatch reports whether a monitor may be shown another client's request.
func (s *session) mayWatch(from *session, r request) bool {
	rights := s.rights.Load()
	return rights != nil && (rights.unrestricted ||
		rights.mayRun(monitorCommand) && maySeeRequest(rights.Rules, r, s.sameUser(from)))
}

// hiddenFromMonitors reports whether a command is one of administration, which Redis does not show.
func hiddenFromMonitors(spec *command.Spec) bool {
	switch parent, _, _ := strings.Cut(spec.Name, "|"); parent {
	case "config", "slowlog", "latency", "monitor":
		return true
	case "acl":
		return spec.Route == command.Aside
	}
	return spec.Name == "client|list" || spec.Name == "client|kill" || spec.Name == "client|unblock"
}

func appendMonitorLine(dst []byte, now time.Time, database int, addr string, r request) []byte {
	dst = fmt.Appendf(dst, "+%d.%06d [%d %s]", now.Unix(), now.Nanosecond()/1000, database, addr)
	secrets := 0
	for i, arg := range r.args {
		switch room := longestMonitorLine - len(dst); {
		case room <= 0:
			return fmt.Appendf(dst, " \"... (%d more arguments)\"\r\n", len(r.args)-i)
		case secrets > 0:
			secrets--
			dst = append(dst, ` "(redacted)"`...)
			continue
		case len(arg) > room:
			dst = fmt.Appendf(appendEscaped(append(dst, ` "`...), arg[:room]), `... (%d more bytes)"`, len(arg)-room)
		default:
			dst = append(appendEscaped(append(dst, ` "`...), arg), '"')
		}
		if r.spec.Name == "auth" || r.spec.Name == "hello" && resp.Is(arg, "auth") {
			secrets = len(r.args)
		}
	}
	return append(dst, "\r\n"...)
}

// appendEscaped appends a word as redis-cli reads it between double quotes.
func appendEscaped(dst, word []byte) []byte {
	const special, letters, digits = "\\\"\n\r\t\a\b", `\"nrtab`, "0123456789abcdef"
	for _, b := range word {
		if ' ' <= b && b <= '~' && b != '\\' && b != '"' {
			dst = append(dst, b)
		} else if i := strings.IndexByte(special, b); i >= 0 {
			dst = append(dst, '\\', letters[i])
		} else {
			dst = append(dst, '\\', 'x', digits[b>>4], digits[b&15])
		}
	}
	return dst
}
