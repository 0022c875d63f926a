package redis

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

// sessionSummary is the part of a session that tasks change without a lock. Only the worker
// uses it, so that it can describe a session whose task is running.
type sessionSummary struct {
	// queued is -1 outside MULTI, and redirect without tracking.
	queued, queuedBytes, watched int
	redirect                     int64
	monitoring, broadcast        bool
}

// summarize must not be called while a task has the session.
func (s *session) summarize() { s.summary = s.presentSummary() }

// presentSummary is for the worker or the task that has the session.
func (s *session) presentSummary() sessionSummary {
	summary := sessionSummary{queued: -1, redirect: s.tracker.redirection(), monitoring: s.monitoring}
	if s.tx != nil {
		summary.queued, summary.queuedBytes = len(s.tx.queue), s.tx.size
	}
	if s.watch != nil {
		for _, sentry := range s.watch.sentries {
			summary.watched += len(sentry.keys)
		}
	}
	summary.broadcast = s.tracker != nil && s.tracker.broadcast
	return summary
}

// listedClient is all that CLIENT LIST shows and CLIENT KILL picks by.
type listedClient struct {
	wire.ClientFacts
	sessionSummary
	id                              uint64
	mode                            wire.ConnMode
	user, name, library, libVersion string
	channels, patterns, shards      int
}

// describeClient runs on the client's worker.
func describeClient(c wire.Client) listedClient {
	s, facts := c.Session().(*session), c.Facts()
	if !facts.Busy {
		s.summarize()
	}
	return s.listed(facts, s.summary)
}

func (s *session) listed(facts wire.ClientFacts, summary sessionSummary) listedClient {
	s.mu.Lock()
	defer s.mu.Unlock()
	l := listedClient{ClientFacts: facts, sessionSummary: summary, id: s.id(), mode: s.mode, name: s.name, library: s.library, libVersion: s.libVersion}
	l.user = s.userName()
	l.channels, l.patterns, l.shards = s.subscriber.counts()
	return l
}

func (l *listedClient) subscribed() bool { return l.channels+l.patterns+l.shards > 0 }

func (l *listedClient) flags() string {
	var flags strings.Builder
	for _, flag := range []struct {
		letter byte
		set    bool
	}{
		{'O', l.monitoring}, {'P', l.subscribed()}, {'x', l.queued >= 0}, {'b', l.Blocked},
		{'t', l.redirect >= 0}, {'B', l.broadcast}, {'U', strings.HasPrefix(l.Addr, "unix:")},
	} {
		if flag.set {
			flags.WriteByte(flag.letter)
		}
	}
	return cmp.Or(flags.String(), "N")
}

// appendLine appends the client's line of CLIENT LIST. It has the fields of Redis 7.0 in their
// order, and then later ones. Those of buffers that the proxy does not have are 0.
func (l *listedClient) appendLine(dst []byte) []byte {
	events, latest := "", "NULL"
	if !l.Paused {
		events = "r"
	}
	if l.Congested {
		events += "w"
	}
	if l.Verb != wire.UnknownVerb {
		latest = l.Verb.String()
	}
	return fmt.Appendf(dst, "id=%d addr=%s laddr=%s fd=%d name=%s age=%d idle=%d flags=%s db=%d sub=%d psub=%d ssub=%d multi=%d "+
		"qbuf=%d qbuf-free=%d argv-mem=0 multi-mem=%d rbs=0 rbp=0 obl=0 oll=0 omem=%d tot-mem=%d events=%s cmd=%s user=%s "+
		"redir=%d resp=%d lib-name=%s lib-ver=%s watch=%d tot-net-in=%d tot-net-out=%d tot-cmds=%d\n",
		l.id, l.Addr, l.LocalAddr, l.Descriptor, l.name, l.Age/time.Second, l.Idle/time.Second, l.flags(), l.mode.Database,
		l.channels, l.patterns, l.shards, l.queued, l.Input, l.InputRoom, l.queuedBytes, l.Output, l.Memory, events, latest,
		l.user, l.redirect, resp.Dialect(l.mode.Dialect).Version(), l.library, l.libVersion, l.watched, l.BytesIn, l.BytesOut, l.Requests)
}

// clientType returns the test for a TYPE of CLIENT LIST or CLIENT KILL.
func clientType(name []byte) (func(*listedClient) bool, error) {
	switch strings.ToLower(string(clip(name, quoteLimit))) {
	case "normal":
		return func(l *listedClient) bool { return !l.subscribed() }, nil
	case "pubsub":
		return (*listedClient).subscribed, nil
	case "master", "primary", "replica", "slave":
		return func(*listedClient) bool { return false }, nil
	}
	return nil, errorf("ERR Unknown client type '%s'", clip(name, quoteLimit))
}

// appendClientList carries out CLIENT LIST, on a task.
func (s *session) appendClientList(dst []byte, filter [][]byte) []byte {
	var clients []listedClient
	gather := func(c wire.Client) { clients = append(clients, describeClient(c)) }
	wanted := func(*listedClient) bool { return true }
	switch {
	case len(filter) == 2 && resp.Is(filter[0], "type"):
		var err error
		if wanted, err = clientType(filter[1]); err != nil {
			return appendFailure(dst, err)
		}
		fallthrough
	case len(filter) == 0:
		s.peer.Pool().Clients(gather)
	case len(filter) >= 2 && resp.Is(filter[0], "id"):
		ids := make(map[uint64]bool)
		for _, arg := range filter[1:] {
			id, ok := resp.Integer(arg)
			if !ok {
				return appendFailure(dst, replyError("ERR Invalid client ID"))
			}
			ids[uint64(id)] = true
		}
		s.peer.Pool().Clients(func(c wire.Client) {
			if ids[c.Session().(*session).id()] {
				gather(c)
			}
		})
	default:
		return appendFailure(dst, errSyntax)
	}
	slices.SortFunc(clients, func(a, b listedClient) int { return cmp.Compare(a.id, b.id) })
	var lines []byte
	for i := range clients {
		if wanted(&clients[i]) {
			lines = clients[i].appendLine(lines)
		}
	}
	return s.dialect().AppendVerbatim(dst, lines)
}

// appendClientInfo carries out CLIENT INFO, on a task.
func (s *session) appendClientInfo(dst []byte) []byte {
	var self listedClient
	s.peer.Visit(func(c wire.Client) { self = describeClient(c) })
	return s.dialect().AppendVerbatim(dst, self.appendLine(nil))
}
