package slow

import (
	"cmp"
	"net"
	"slices"
	"strings"
	"time"

	"ringproxy/proxy/internal/wire"
	"ringproxy/proxy/stats"
)

// slack allows for the time between a worker's reading of the clock and its system calls,
// and for the error in matching a server's clock.
const slack = 5 * time.Millisecond

// lead is an entry of a server's log that may explain a stall.
type lead struct {
	*wire.SlowEntry
	from *Evidence
}

// name is the same on every proxy.
func (l lead) name() string { return l.from.Server + "#" + l.ID }

// leads returns the entries that can have run within the stall, oldest first for each server.
func (s *Stall) leads(evidence []Evidence) (leads []lead) {
	for i := range evidence {
		from := &evidence[i]
		if s.Server != "" && s.Server != from.Server {
			continue
		}
		for j := range from.Entries {
			e := &from.Entries[j]
			began, ended := e.Ended.Add(-e.Duration-slack), e.Ended.Add(time.Second+slack)
			if e.Duration >= stats.SlowRequest/2 && ended.After(s.First.At) && began.Before(s.end()) &&
				(s.Unanswered || e.Ended.Before(s.end().Add(slack))) {
				leads = append(leads, lead{e, from})
			}
		}
	}
	return leads
}

// cameFrom reports whether the entry's connection can be the stall's.
func (s *Stall) cameFrom(l lead) bool {
	host, _, err := net.SplitHostPort(l.Client)
	ownHost, _, _ := net.SplitHostPort(s.Via)
	switch seenAs := l.from.SeenAs; {
	case err != nil, seenAs == "" && host != ownHost: // a Unix socket, or nothing to go by
		return true
	case seenAs == "", seenAs == ownHost:
		return l.Client == s.Via
	default: // a task, or addresses are translated on the way
		return host == seenAs
	}
}

// suspectOf returns the request that the entry is about, or -1. It passes over those in taken.
func (s *Stall) suspectOf(l lead, taken []int) int {
	if !s.cameFrom(l) {
		return -1
	}
	keys := make([]uint64, len(l.Keys))
	for i, key := range l.Keys {
		keys[i] = Fingerprint([]byte(key))
	}
	best, bestScore := -1, 0
	for i, suspect := range s.Suspects {
		sameKey := slices.Contains(keys, suspect.Key)
		score := 0
		switch {
		case slices.Contains(taken, i):
		case suspect.Verb.String() == l.Name && (sameKey || suspect.Key == 0 || len(keys) == 0):
			if score = 2; int(suspect.Size) == l.Size {
				score = 3
			}
		case l.Script && (sameKey || suspect.Key == 0) && callsScript(suspect.Verb):
			score = 2
		case l.Script && sameKey && s.Server == "": // as the steps of a request across nodes are
			score = 1
		}
		if score > bestScore {
			best, bestScore = i, score
		}
	}
	return best
}

func callsScript(verb wire.Verb) bool {
	return strings.HasPrefix(verb.String(), "eval") || strings.HasPrefix(verb.String(), "fcall")
}

// claim finds the stall's culprits among the leads that no other stall has claimed.
func (s *Stall) claim(leads []lead, claimed map[string]bool) (culprits []wire.SlowRecord, suspects []int) {
	// A task may have run on several servers at once, so each has the whole time, and all suspects.
	var from *Evidence
	var left time.Duration
	var taken []int
	for _, l := range leads {
		if l.from != from {
			from, left, taken = l.from, s.First.Duration+slack, nil
		}
		if claimed[l.name()] || l.Duration > left && !s.Unanswered {
			continue
		}
		i := s.suspectOf(l, taken)
		if i < 0 {
			continue
		}
		claimed[l.name()], left, taken, suspects = true, left-l.Duration, append(taken, i), append(suspects, i)
		suspect, r := s.Suspects[i], l.record()
		r.At, r.Sender, r.Write, r.Foreign = s.First.At, s.Senders[suspect.Sender], suspect.Write, false
		r.Command = suspect.Verb.String()
		// Unless its very connection is known, the entry may be of a like request from another pool.
		doubtful := l.from.Shared && l.Client != s.Via
		if doubtful {
			r.Key = ""
		}
		for _, key := range l.Keys {
			if Fingerprint([]byte(key)) == suspect.Key {
				r.Key = stats.ShowKey([]byte(key))
			}
		}
		if i == 0 {
			r.ReplyBytes = s.First.ReplyBytes
		}
		if suspect.Verb.String() != l.Name || l.Script || doubtful { // the words are the proxy's
			if suspect.Key == 0 {
				r.Key = ""
			}
			r.Words = wordsOf(&r.Slow)
		}
		culprits = append(culprits, r)
	}
	return culprits, suspects
}

// record describes the entry as the server saw it.
func (l lead) record() wire.SlowRecord {
	r := wire.SlowRecord{Words: l.Words, Slow: stats.Slow{
		At: l.Ended, Duration: l.Duration, Node: l.from.Node, Command: stats.ShowKey([]byte(l.Name)),
		Sender: stats.Sender{Client: l.Client}, Role: stats.Ran, Entry: l.name(), Foreign: true,
	}}
	if l.Proxied {
		r.ClientName = stats.SomeProxy
	}
	if l.Guessed && !strings.Contains(l.Name, ".") { // as a module's has, and no renamed command need
		r.Command = wire.UnknownVerb.String()
	} else if len(l.Keys) > 0 && !l.Guessed {
		r.Key = stats.ShowKey([]byte(l.Keys[0]))
	}
	return r
}

// judge returns the stall's culprits, and a record that stands for its other requests. That
// has no Role if there are none. It adds to claimed.
func (s *Stall) judge(evidence []Evidence, claimed map[string]bool) (culprits []wire.SlowRecord, rest wire.SlowRecord) {
	leads := s.leads(evidence)
	culprits, guilty := s.claim(leads, claimed)
	if s.Large && !slices.Contains(guilty, 0) {
		large := wire.SlowRecord{Slow: s.First, Words: wordsOf(&s.First)}
		large.Role = stats.Large
		culprits, guilty = append(culprits, large), append(guilty, 0)
	}
	if other := s.likeliestOther(leads, culprits); other != nil {
		culprits = append(culprits, other.record())
	}

	innocent := 0
	for slices.Contains(guilty, innocent) {
		innocent++
	}
	if len(guilty) > 0 && (s.Server == "" || innocent == len(s.Suspects)) {
		return culprits, rest
	}
	if rest.Slow = s.First; innocent > 0 {
		suspect := s.Suspects[innocent]
		rest.Command, rest.Sender, rest.Write = suspect.Verb.String(), s.Senders[suspect.Sender], suspect.Write
		if rest.Key, rest.ReplyBytes = "", 0; innocent == 1 {
			rest.Key = s.SecondKey
		}
	}
	rest.Others, rest.Role, rest.Words = max(s.Requests-len(guilty)-1, 0), stats.Unexplained, wordsOf(&rest.Slow)
	if len(culprits) > 0 {
		longest := slices.MaxFunc(culprits, func(a, b wire.SlowRecord) int { return cmp.Compare(a.Duration, b.Duration) })
		rest.Role, rest.Behind = stats.Waited, title(&longest.Slow)
	}
	return culprits, rest
}

// likeliestOther returns the entry that best explains the time which the stall's own culprits
// do not. That must be most of the stall, and the other entries must account for half of it.
func (s *Stall) likeliestOther(leads []lead, own []wire.SlowRecord) *lead {
	unexplained := s.First.Duration
	for _, r := range own {
		unexplained -= r.Duration
	}
	leads = slices.DeleteFunc(slices.Clone(leads), func(l lead) bool {
		return l.Trivial || slices.ContainsFunc(own, func(r wire.SlowRecord) bool { return r.Entry == l.name() })
	})
	var total time.Duration
	for _, l := range leads {
		total += l.Duration
	}
	if unexplained < max(s.First.Duration/2, stats.SlowRequest) || total < unexplained/2 {
		return nil
	}
	distance := func(l lead) time.Duration { return (l.Duration - unexplained).Abs() }
	return new(slices.MinFunc(leads, func(a, b lead) int { return cmp.Compare(distance(a), distance(b)) }))
}

func title(s *stats.Slow) string { return strings.TrimSpace(s.Command + " " + s.Key) }

// wordsOf returns what is known of a request without a server's log.
func wordsOf(s *stats.Slow) []string {
	words := strings.Split(s.Command, "|")
	if key, _ := stats.ParseShownKey(s.Key); len(key) > 0 {
		words = append(words, string(key))
	}
	return words
}
