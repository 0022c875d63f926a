package proxy

import (
	"net/netip"
	"testing"
)

func TestManyGuessersTakeBoundedMemoryAndNoMoreGuesses(t *testing.T) {
	var limit guessLimit
	now, answered := clock(), 0
	for i := range mostGuessers + 100 {
		host := netip.AddrFrom4([4]byte{10, 0, byte(i >> 8), byte(i)})
		a := &attempt{digest: uint64(i), proceed: func() {}}
		if limit.try(newGuessSource("p", "web", host), a, now) {
			answered++
		}
		limit.withdraw(a)
	}
	if len(limit.guessers) != mostGuessers+1 || answered != mostGuessers+freeGuesses {
		t.Errorf("%d sources are kept, and %d guesses were answered", len(limit.guessers), answered)
	}
	if limit.try(guessSource{}, &attempt{right: true}, now+2*guessMemory); len(limit.guessers) > 1 {
		t.Errorf("%d sources are still kept", len(limit.guessers))
	}
}

func TestAnIPv6NetworkIsOneGuesser(t *testing.T) {
	source := func(host string) guessSource { return newGuessSource("p", "web", netip.MustParseAddr(host)) }
	if source("2001:db8::1") != source("2001:db8::2") || source("2001:db8::1") == source("2001:db8:0:1::1") {
		t.Error("sources are not told apart by their first 64 bits")
	}
}
