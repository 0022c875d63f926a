package wire

import (
	"sync"
	"sync/atomic"
)

// Verb stands for a command's name, so that a request can be counted without a
// lookup. Verbs are small, dense and the same for the life of the process.
type Verb uint16

// UnknownVerb is that of a request that names no command.
const UnknownVerb Verb = 0

// mostVerbs is several times what Redis has with all its modules.
const mostVerbs = 4096

var verbs struct {
	mu     sync.Mutex
	byName map[string]Verb
	names  [mostVerbs]atomic.Pointer[string]
}

// VerbOf returns the verb of a name in lower case, such as "get" or "client|list". The name
// must come from a protocol or a server, and never from a client. Once there are too many
// verbs, a new name is unknown.
func VerbOf(name string) Verb {
	verbs.mu.Lock()
	defer verbs.mu.Unlock()
	verb, known := verbs.byName[name]
	if known || len(verbs.byName) == mostVerbs-1 {
		return verb
	}
	if verbs.byName == nil {
		verbs.byName = make(map[string]Verb)
	}
	verb = Verb(len(verbs.byName) + 1)
	verbs.byName[name] = verb
	verbs.names[verb].Store(&name)
	return verb
}

func (v Verb) String() string {
	if v == UnknownVerb {
		return "unknown"
	}
	return *verbs.names[v].Load()
}
