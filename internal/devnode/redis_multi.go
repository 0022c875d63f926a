package devnode

import (
	"github.com/tidwall/redcon"

	"ringproxy/internal/store"
)

// argumentOverhead is what a queued argument counts for beside its bytes.
const argumentOverhead = 64

// runsAtOnce has the commands that MULTI does not queue.
var runsAtOnce = map[string]bool{"multi": true, "exec": true, "discard": true, "watch": true, "quit": true}

// transaction is a session's MULTI and WATCH state.
type transaction struct {
	open    bool
	aborted bool // a command could not be queued
	spoiled bool // a watched key changed
	queue   []func() error
	bytes   int
	watched []store.Key
}

func (s *redisSession) enqueue(command redisCommand, args []string) error {
	for _, arg := range args {
		s.bytes += len(arg) + argumentOverhead
	}
	if s.bytes > maxRequest {
		s.aborted = true
		return redisError("ERR transaction is larger than 512 MiB")
	}
	s.queue = append(s.queue, func() error { return command.run(s, args) })
	return s.status("QUEUED")
}

func multi(s *redisSession, _ []string) error {
	if s.open {
		return redisError("ERR MULTI calls can not be nested")
	}
	s.open = true
	return s.status("OK")
}

func exec(s *redisSession, _ []string) error {
	if !s.open {
		return redisError("ERR EXEC without MULTI")
	}
	for _, key := range s.watched {
		s.node.store.Peek(key) // a key that has expired spoils the watch now
	}
	switch t := s.closeTransaction(); {
	case t.aborted:
		return redisError("EXECABORT Transaction discarded because of previous errors.")
	case t.spoiled && s.resp3:
		s.printf("_\r\n")
	case t.spoiled:
		s.out = redcon.AppendArray(s.out, -1)
	default:
		s.out = redcon.AppendArray(s.out, len(t.queue))
		for _, run := range t.queue {
			s.report(run())
		}
	}
	return nil
}

func discard(s *redisSession, _ []string) error {
	if !s.open {
		return redisError("ERR DISCARD without MULTI")
	}
	s.closeTransaction()
	return s.status("OK")
}

func watch(s *redisSession, args []string) error {
	if s.open {
		return redisError("ERR WATCH inside MULTI is not allowed")
	} else if len(s.watched)+len(args) > maxArguments {
		return redisError("ERR too many watched keys")
	}
	for _, name := range args[1:] {
		key, watchers := s.key(name), s.node.watchers
		s.node.store.Peek(key) // one that had expired before spoils nothing
		if watchers[key] == nil {
			watchers[key] = map[*redisSession]bool{}
		}
		watchers[key][s], s.watched = true, append(s.watched, key)
	}
	return s.status("OK")
}

func unwatch(s *redisSession, _ []string) error {
	s.forgetWatches()
	return s.status("OK")
}

// closeTransaction resets the state, and returns what it was.
func (s *redisSession) closeTransaction() transaction {
	was := s.transaction
	s.forgetWatches()
	s.transaction = transaction{}
	return was
}

func (s *redisSession) forgetWatches() {
	for _, key := range s.watched {
		if delete(s.node.watchers[key], s); len(s.node.watchers[key]) == 0 {
			delete(s.node.watchers, key)
		}
	}
	s.watched, s.spoiled = nil, false
}

func (n *Node) spoilWatches(key store.Key) {
	for s := range n.watchers[key] {
		s.spoiled = true
	}
}
