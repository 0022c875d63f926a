package redis

import (
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/info"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router/acl"
)

// denialContext is where a denied command stood, in the words of ACL LOG.
type denialContext string

const (
	atTopLevel denialContext = "toplevel"
	inMulti    denialContext = "multi"
	inLua      denialContext = "lua"
)

func (s *session) context() denialContext {
	if s.tx != nil {
		return inMulti
	}
	return atTopLevel
}

// As in Redis, the log has mostDenials entries, and a denial is counted in one of the latest
// groupedAmong if that is alike and within groupedWithin.
const (
	mostDenials, groupedAmong = 128, 10
	groupedWithin             = time.Minute
)

// denialLog is the ACL LOG of one pool on this proxy.
type denialLog struct {
	mu      sync.Mutex
	entries []*loggedDenial // newest first
	nextID  int64
	counts  info.Denials
}

// denialKind is what the denials of one entry have in common.
type denialKind struct {
	reason       command.Reason
	where        denialContext
	object, user string
}

type loggedDenial struct {
	denialKind
	id, count        int64
	created, updated time.Time
	// client made the latest of them.
	client listedClient
}

// record adds to the log, for the worker or the task that has the session.
func (s *session) record(spec *command.Spec, d *command.Denial, where denialContext, user string) {
	client := s.listed(wire.ClientFacts{Addr: s.peer.Addr(), Descriptor: -1, Verb: spec.Verb}, s.presentSummary())
	s.state.denials.add(denialKind{d.Reason, where, d.Object, user}, &client, time.Now())
}

func (l *denialLog) add(kind denialKind, client *listedClient, now time.Time) {
	l.mu.Lock()
	defer l.mu.Unlock()
	switch kind.reason {
	case command.DeniedLogin:
		l.counts.Logins++
	case command.DeniedCommand:
		l.counts.Commands++
	case command.DeniedKey:
		l.counts.Keys++
	case command.DeniedChannel:
		l.counts.Channels++
	}
	at := slices.IndexFunc(l.entries[:min(len(l.entries), groupedAmong)], func(e *loggedDenial) bool {
		return e.denialKind == kind && now.Sub(e.updated) <= groupedWithin
	})
	if at < 0 {
		at = min(len(l.entries), mostDenials-1)
		l.entries = append(l.entries[:at], &loggedDenial{denialKind: kind, id: l.nextID, created: now})
		l.nextID++
	}
	e := l.entries[at]
	e.count, e.updated, e.client = e.count+1, now, *client
	copy(l.entries[1:], l.entries[:at])
	l.entries[0] = e
}

// figures returns the counts for INFO.
func (l *denialLog) figures() info.Denials {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.counts
}

func (l *denialLog) resetFigures() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.counts = info.Denials{}
}

// seenBy reports whether an entry names nothing that is hidden from a user.
func (e *loggedDenial) seenBy(user string, rules *acl.Rules) bool {
	switch {
	case e.user == user:
		return true
	case e.reason == command.DeniedKey:
		return rules.AllKeys(0)
	case e.reason == command.DeniedChannel:
		return rules.AllChannels() && rules.AllKeys(0) // a keyspace notification's channel names a key
	}
	return true
}

// appendACLLog carries out ACL LOG.
func (s *session) appendACLLog(dst []byte, args [][]byte) []byte {
	l, user, rules := &s.state.denials, s.userName(), s.rules()
	l.mu.Lock()
	defer l.mu.Unlock()
	count := 10
	switch {
	case len(args) > 1:
		return appendFailure(dst, errSubcommandArity("log"))
	case len(args) == 1 && resp.Is(args[0], "reset"):
		l.entries = slices.DeleteFunc(l.entries, func(e *loggedDenial) bool { return e.seenBy(user, rules) })
		return redcon.AppendOK(dst)
	case len(args) == 1:
		var ok bool
		if count, ok = resp.Integer(args[0]); !ok {
			return appendFailure(dst, errNotInteger)
		}
	}
	seen := slices.DeleteFunc(slices.Clone(l.entries), func(e *loggedDenial) bool { return !e.seenBy(user, rules) })
	seen = seen[:min(max(count, 0), len(seen))]
	dst = redcon.AppendArray(dst, len(seen))
	for _, e := range seen {
		dst = e.appendTo(dst, s.dialect())
	}
	return dst
}

func (e *loggedDenial) appendTo(dst []byte, d resp.Dialect) []byte {
	dst = redcon.AppendInt(appendStrings(d.AppendMap(dst, 10), "count"), e.count)
	dst = appendStrings(dst, "reason", string(e.reason), "context", string(e.where), "object", e.object, "username", e.user, "age-seconds")
	if age := strconv.FormatFloat(time.Since(e.updated).Seconds(), 'f', 3, 64); d == resp.RESP3 {
		dst = append(dst, ","+age+"\r\n"...)
	} else {
		dst = appendStrings(dst, age)
	}
	line := e.client.appendLine(nil)
	dst = redcon.AppendBulk(appendStrings(dst, "client-info"), line[:len(line)-1])
	dst = redcon.AppendInt(appendStrings(dst, "entry-id"), e.id)
	dst = redcon.AppendInt(appendStrings(dst, "timestamp-created"), e.created.UnixMilli())
	return redcon.AppendInt(appendStrings(dst, "timestamp-last-updated"), e.updated.UnixMilli())
}
