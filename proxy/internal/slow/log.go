package slow

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"ringproxy/proxy/internal/wire"
	"ringproxy/proxy/stats"
)

const (
	// keptStalls await judgement. keptRecords is how many culprits are kept, and how many others.
	keptStalls, keptRecords = 256, wire.MostSlowRecords / 2
	// patience is how long an unanswered stall waits for its culprit to end, and so be logged.
	patience = 2 * time.Minute
)

// Log holds one pool's stalls, and what has been made of them. The zero value is ready,
// and it is safe for concurrent use.
type Log struct {
	// judging is held for the whole of Judge, and guards open.
	judging sync.Mutex
	// open are unanswered stalls with no culprit so far, each with its record's number.
	open map[*Stall]uint64

	mu               sync.Mutex
	stalls           []*Stall
	culprits, others []wire.SlowRecord
	numbered         uint64
	// forgotten is the last number that Records leaves out.
	forgotten uint64
}

// Add keeps a stall for Judge. If there are too many, one of the older and shorter goes.
func (l *Log) Add(s *Stall) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.stalls) == keptStalls {
		shortest := slices.MinFunc(l.stalls[:keptStalls/2], func(a, b *Stall) int { return cmp.Compare(a.First.Duration, b.First.Duration) })
		l.stalls = slices.DeleteFunc(l.stalls, func(s *Stall) bool { return s == shortest })
	}
	l.stalls = append(l.stalls, s)
}

// Held records a request that needs no judging, since the proxy knows what it has Waited for.
func (l *Log) Held(request stats.Slow) { l.keep([]wire.SlowRecord{{Slow: request}}, nil) }

// Judge makes records of the stalls so far. ask returns the logs of the servers that
// answer, among those named. An empty name stands for all primaries.
func (l *Log) Judge(ask func(servers []string) []Evidence) {
	l.judging.Lock()
	defer l.judging.Unlock()
	l.mu.Lock()
	stalls := l.stalls
	l.stalls = nil
	l.mu.Unlock()
	for s := range l.open {
		stalls = append(stalls, s)
	}
	if len(stalls) == 0 {
		return
	}
	servers := make([]string, len(stalls))
	for i, s := range stalls {
		servers[i] = s.Server
	}
	slices.Sort(servers)
	evidence := ask(slices.Compact(servers))

	// A link's stall goes first, since it can tell its own connection from others.
	slices.SortStableFunc(stalls, func(a, b *Stall) int {
		return cmp.Or(cmp.Compare(min(len(b.Server), 1), min(len(a.Server), 1)), a.end().Compare(b.end()))
	})
	claimed := l.claimed()
	var records []wire.SlowRecord
	var settled []uint64
	unsettled := map[int]*Stall{}
	for _, s := range stalls {
		culprits, rest := s.judge(evidence, claimed)
		waits := s.Unanswered && rest.Role == stats.Unexplained && time.Since(s.end()) < patience
		if number, reopened := l.open[s]; reopened && rest.Role == stats.Unexplained {
			if !waits {
				delete(l.open, s)
			}
			continue
		} else if reopened {
			delete(l.open, s)
			settled = append(settled, number)
		}
		if records = append(records, culprits...); rest.Role != "" {
			records = append(records, rest)
		}
		if waits && len(l.open)+len(unsettled) < keptRecords {
			unsettled[len(records)-1] = s
		}
	}
	l.keep(records, settled)
	for i, s := range unsettled {
		if l.open == nil {
			l.open = make(map[*Stall]uint64)
		}
		l.open[s] = records[i].Number
	}
}

// claimed returns the entries that are known to be of this proxy's clients.
func (l *Log) claimed() map[string]bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	claimed := make(map[string]bool)
	for _, r := range l.culprits {
		claimed[r.Entry] = !r.Foreign
	}
	return claimed
}

// keep numbers the records in order of time, and has them take the place of the settled ones.
func (l *Log) keep(records []wire.SlowRecord, settled []uint64) {
	inOrder := make([]*wire.SlowRecord, len(records))
	for i := range records {
		inOrder[i] = &records[i]
	}
	slices.SortStableFunc(inOrder, func(a, b *wire.SlowRecord) int { return a.At.Compare(b.At) })

	l.mu.Lock()
	defer l.mu.Unlock()
	l.others = slices.DeleteFunc(l.others, func(r wire.SlowRecord) bool { return slices.Contains(settled, r.Number) })
	for _, r := range inOrder {
		if r.Entry != "" {
			sameEntry := func(kept wire.SlowRecord) bool { return kept.Entry == r.Entry }
			if r.Foreign && slices.ContainsFunc(l.culprits, sameEntry) {
				continue
			}
			l.culprits = slices.DeleteFunc(l.culprits, sameEntry)
		}
		list := &l.others
		if r.Role == stats.Ran || r.Role == stats.Large {
			list = &l.culprits
		}
		l.numbered++
		r.Number = l.numbered
		*list = append((*list)[max(len(*list)+1-keptRecords, 0):], *r)
	}
}

// Latest returns the newest n culprits and the newest n others, newest first.
func (l *Log) Latest(n int) (latest []stats.Slow) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, list := range [][]wire.SlowRecord{l.culprits, l.others} {
		for _, r := range list[max(len(list)-n, 0):] {
			latest = append(latest, r.Slow)
		}
	}
	slices.SortStableFunc(latest, func(a, b stats.Slow) int { return b.At.Compare(a.At) })
	return latest
}

// Records returns the requests of this proxy's clients that did not just wait for another, newest first.
func (l *Log) Records() []wire.SlowRecord {
	l.mu.Lock()
	defer l.mu.Unlock()
	records := slices.DeleteFunc(slices.Concat(l.culprits, l.others), func(r wire.SlowRecord) bool {
		return r.Number <= l.forgotten || r.Foreign || r.Role == stats.Waited
	})
	slices.SortFunc(records, func(a, b wire.SlowRecord) int { return cmp.Compare(b.Number, a.Number) })
	return records
}

// Forget keeps the records so far out of Records.
func (l *Log) Forget() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.forgotten = l.numbered
}
