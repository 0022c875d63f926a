package proxy

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/cespare/xxhash/v2"

	"ringproxy/proxy/stats"
)

const (
	// A worker samples about samplesPerSecond keys of each pool, whatever the
	// load, and keeps a few seconds' worth.
	samplesPerSecond = 200
	keptSamples      = 1024
	sampleLife       = 5 * time.Second
	shownHotKeys     = 20
	// leastSamples keeps a cold key that was picked by chance from seeming hot.
	leastSamples = 3
)

// sample is a worker's recent sample of one pool's keys.
type sample struct {
	skip   int // requests before the next one sampled
	stride int // the mean of skip, plus one
	since  instant
	taken  int // since then
	next   int
	keys   *[keptSamples]sampledKey // made at the first request
}

type sampledKey struct {
	at     instant
	weight int    // how many uses it stands for
	length int    // of the whole key
	hash   uint64 // of the same
	key    [stats.ShownKeyLength]byte
}

// take samples one of a request's keys, and decides how many requests to skip.
func (s *sample) take(keys [][]byte, now instant) {
	if s.keys == nil {
		s.keys, s.stride, s.since = new([keptSamples]sampledKey), 1, now
	}
	slot := &s.keys[s.next%keptSamples]
	key := keys[rand.IntN(len(keys))]
	slot.at, slot.weight, slot.length, slot.hash = now, s.stride*len(keys), len(key), xxhash.Sum64(key)
	copy(slot.key[:], key)
	s.next++
	s.taken++
	if elapsed := now - s.since; elapsed >= time.Second || s.taken >= samplesPerSecond {
		perSecond := float64(s.taken*s.stride) / max(elapsed, time.Millisecond).Seconds()
		s.stride, s.since, s.taken = min(max(int(perSecond/samplesPerSecond), 1), 16*s.stride), now, 0
	}
	// A random gap keeps a client's regular pattern from hiding a key.
	s.skip = rand.IntN(2*s.stride - 1)
}

// wane lets the sample follow a fall in the load, which take would be slow to see.
func (s *sample) wane(now instant) {
	if s.stride > 1 && now-s.since > 2*time.Second {
		s.stride, s.skip, s.since, s.taken = 1, 0, now, 0
	}
}

// estimate is what the samples say of one key.
type estimate struct {
	// start is as much of the key as is shown, and length that of the whole.
	start         string
	length        int
	samples, uses int
	perSecond     float64
}

func (s *sample) addRates(rates map[uint64]estimate, now instant) {
	if s.keys == nil {
		return
	}
	span := sampleLife
	if s.next >= keptSamples {
		span = max(min(span, now-s.keys[s.next%keptSamples].at), time.Millisecond)
	}
	for i := range min(s.next, keptSamples) {
		if k := &s.keys[i]; now-k.at <= span {
			e, known := rates[k.hash]
			if !known {
				e.start, e.length = string(k.key[:min(k.length, len(k.key))]), k.length
			}
			e.samples, e.uses, e.perSecond = e.samples+1, e.uses+k.weight, e.perSecond+float64(k.weight)/span.Seconds()
			rates[k.hash] = e
		}
	}
}

func hottest(rates map[uint64]estimate) []stats.HotKey {
	hot := make([]stats.HotKey, 0, len(rates))
	for hash, e := range rates {
		if e.samples >= leastSamples || e.uses == e.samples { // or every use was seen
			hot = append(hot, stats.HotKey{Key: e.start, Digest: stats.DigestOf(e.length, hash), PerSecond: e.perSecond})
		}
	}
	slices.SortFunc(hot, func(a, b stats.HotKey) int {
		return cmp.Or(cmp.Compare(b.PerSecond, a.PerSecond), cmp.Compare(a.Key, b.Key), cmp.Compare(a.Digest, b.Digest))
	})
	hot = hot[:min(len(hot), shownHotKeys)]
	for i := range hot {
		hot[i].Key = stats.ShowKey([]byte(hot[i].Key))
	}
	return hot
}
