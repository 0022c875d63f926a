package adopt

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
)

// Two placements can fit one sample and still differ. This file finds out on which keys.

const (
	// A placement that explains decisiveKeys more than another is the better one.
	decisiveKeys = 5
	// Two placements are compared on probeKeys made-up keys, and count as one if they differ on hardlyAny.
	probeKeys, hardlyAny = 1000, 0.002
)

// weighRivals adds a doubt to the best fit if another fits as well and puts ordinary keys
// elsewhere, and notes if it does so only with kinds of key that the sample lacks.
func (s *search) weighRivals(best *fit) {
	var kinds []string
	rivals := map[string][]string{}
	for _, f := range s.fits {
		// A slot table can copy any list whose length divides it, so it must do fully as well.
		if lead := best.count() - f.count(); f == best || !s.passes(f) || lead >= decisiveKeys || lead > 0 && f.distribution.SlotCount() > 0 {
			continue
		}
		if share := disagreement(best, f, "%s"); share > hardlyAny {
			best.doubt = fmt.Sprintf("two placements fit, and they differ on %.1f%% of other keys; try again with more varied keys, or choose one:\n  %s (%s)\n  %s (%s)",
				100*share, best.flags(), best.origin, f.flags(), f.origin)
			return
		}
		kind := "on hardly any key"
		if tag := cmp.Or(best.tag, f.tag); tag != "" && disagreement(best, f, "a"+escapeVerbs(tag[:1])+"%s"+escapeVerbs(tag[1:])) > hardlyAny {
			kind = "on keys with a hash tag in " + tag
		} else if disagreement(best, f, "%sé") > hardlyAny || disagreement(best, f, "%sñ€") > hardlyAny {
			kind = "on keys that are not ASCII"
		}
		if rivals[kind] == nil {
			kinds = append(kinds, kind)
		}
		rivals[kind] = append(rivals[kind], fmt.Sprintf("%s (%s)", f.flags(), f.origin))
	}
	for _, kind := range kinds {
		others := rivals[kind][0]
		if more := len(rivals[kind]) - 1; more > 0 {
			others += fmt.Sprintf(", and %d more", more)
		}
		best.notes = append(best.notes, fmt.Sprintf("The sample fits as well a placement that differs %s: %s.", kind, others))
	}
}

func escapeVerbs(text string) string { return strings.ReplaceAll(text, "%", "%%") }

// disagreement returns the share of made-up keys that two fits give to different
// servers. Each key is the format with a random word in it.
func disagreement(a, b *fit, format string) float64 {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	random, differing := rand.New(rand.NewPCG(2, 2)), 0
	var word, key []byte
	for range probeKeys {
		word = word[:0]
		for range 4 + random.IntN(20) {
			word = append(word, letters[random.IntN(len(letters))])
		}
		if key = fmt.Appendf(key[:0], format, word); a.server(key) != b.server(key) {
			differing++
		}
	}
	return float64(differing) / probeKeys
}

// flags returns those of proxyctl adopt that choose this fit.
func (f *fit) flags() string {
	text := fmt.Sprintf("--distribution %s --hash %s --hash-tag '%s'", f.distribution, f.hash, f.tag)
	if weights := f.weights(); slices.Max(weights) > 1 {
		text += " --weights " + joinNumbers(weights)
	}
	return text
}

// weights returns those of the servers.
func (f *fit) weights() []int {
	weights := make([]int, slices.Max(f.serverOf)+1)
	for i, n := range f.placement.Nodes {
		weights[f.serverOf[i]] += n.Weight
	}
	return weights
}

func joinNumbers(numbers []int) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(numbers), "[]"), " ", ",")
}
