package proxy

import (
	"container/list"
	"maps"
	"net/netip"
	"slices"
	"sync"
	"time"
)

const (
	// A source may make freeGuesses at once, and then one in each guessInterval.
	freeGuesses   = 10
	guessInterval = 200 * time.Millisecond
	// mostGuessers bounds the sources that are told apart, and keptGuesses the wrong
	// passwords that are remembered of each, for guessMemory after the last.
	mostGuessers = 16 << 10
	keptGuesses  = 8
	guessMemory  = time.Minute
	// guesserBits is how much of an IPv6 address names a host, which is free to choose the rest.
	guesserBits = 64
)

// guessLimit bounds how fast each source learns whether passwords are right.
//
// A source that has used up its guesses waits in a line with every attempt, right or wrong,
// so a guesser gains nothing by giving up on a slow answer. Only a wrong password that is new
// uses a guess. So clients that repeat an old one, however many, keep nobody waiting.
type guessLimit struct {
	mu       sync.Mutex
	guessers map[guessSource]*guesser
	prunedAt instant
}

// guessSource is a host that tries one user's password. All names that are no user's count as "".
type guessSource struct {
	pool, user string
	host       netip.Addr
	// surplus stands for all the hosts for which there was no room.
	surplus bool
}

func newGuessSource(pool, user string, host netip.Addr) guessSource {
	if host.Is6() {
		host = netip.PrefixFrom(host, guesserBits).Masked().Addr()
	}
	return guessSource{pool: pool, user: user, host: host}
}

// guesser is a source that has given a wrong password of late.
type guesser struct {
	// paidAt is when it will have all its free guesses again.
	paidAt instant
	wrong  []uint64  // digests, oldest first
	line   list.List // of *attempt
	timed  bool      // serve is due to be called
}

// attempt is one try of a password.
type attempt struct {
	right  bool
	digest uint64
	// proceed is called, on any goroutine, when an attempt that had to wait may have its answer.
	proceed func()

	guesser *guesser
	place   *list.Element // nil unless it is in the line
}

// try reports whether an attempt may have its answer now. If not, its proceed will be called.
func (l *guessLimit) try(source guessSource, a *attempt, now instant) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	g := l.find(source, !a.right, now)
	switch {
	case g == nil:
		return true
	case g.repeats(a):
		time.AfterFunc(guessInterval, a.proceed)
		return false
	case g.line.Len() == 0 && g.nextGuess() <= now:
		g.charge(a, now)
		return true
	}
	a.guesser, a.place = g, g.line.PushBack(a)
	l.schedule(g, now)
	return false
}

// find returns the source's record, or nil if it has none and create is false.
func (l *guessLimit) find(source guessSource, create bool, now instant) *guesser {
	l.prune(now)
	if l.guessers[source] == nil && len(l.guessers) >= mostGuessers {
		source.host, source.surplus = netip.Addr{}, true
	}
	if l.guessers[source] == nil && create {
		if l.guessers == nil {
			l.guessers = make(map[guessSource]*guesser)
		}
		l.guessers[source] = new(guesser)
	}
	return l.guessers[source]
}

// prune forgets the sources that have stopped. It never gives one more guesses than it is due.
func (l *guessLimit) prune(now instant) {
	every, memory := guessMemory, guessMemory
	if len(l.guessers) >= mostGuessers {
		every, memory = time.Second, 0
	}
	if now-l.prunedAt >= every {
		l.prunedAt = now
		maps.DeleteFunc(l.guessers, func(_ guessSource, g *guesser) bool { return !g.timed && now >= g.paidAt+memory })
	}
}

func (g *guesser) nextGuess() instant { return g.paidAt - (freeGuesses-1)*guessInterval }

func (g *guesser) repeats(a *attempt) bool { return !a.right && slices.Contains(g.wrong, a.digest) }

func (g *guesser) charge(a *attempt, now instant) {
	if a.right || g.repeats(a) {
		return
	}
	g.paidAt = max(g.paidAt, now) + guessInterval
	if len(g.wrong) == keptGuesses {
		g.wrong = slices.Delete(g.wrong, 0, 1)
	}
	g.wrong = append(g.wrong, a.digest)
}

func (l *guessLimit) schedule(g *guesser, now instant) {
	if !g.timed && g.line.Len() > 0 {
		g.timed = true
		time.AfterFunc(g.nextGuess()-now, func() { l.serve(g) })
	}
}

// serve lets the line go on until the source is out of guesses again.
func (l *guessLimit) serve(g *guesser) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := clock()
	for g.line.Len() > 0 && g.nextGuess() <= now {
		a := g.line.Remove(g.line.Front()).(*attempt)
		a.place = nil
		g.charge(a, now)
		a.proceed()
	}
	g.timed = false
	l.schedule(g, now)
}

// crowded reports whether the attempt waits in a long line.
func (l *guessLimit) crowded(a *attempt) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return a.place != nil && a.guesser.line.Len() > freeGuesses
}

// withdraw takes out of its line an attempt whose answer nobody will see.
func (l *guessLimit) withdraw(a *attempt) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if a.place != nil {
		a.guesser.line.Remove(a.place)
		a.place = nil
	}
}
