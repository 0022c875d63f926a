package router

import (
	"maps"
	"slices"
	"strings"
)

// TogetherRule returns the `together` prefix that places a key, if one does.
func (p *Placement) TogetherRule(key []byte) (prefix string, found bool) {
	for _, candidate := range p.Together {
		if len(candidate) > len(prefix) && hasPrefix(key, candidate) {
			prefix = candidate
		}
	}
	return prefix, prefix != ""
}

// Anchor returns the prefix whose hash places the keys of a `together` prefix. It names their family.
func (p *Placement) Anchor(prefix string) string {
	if anchor, follows := p.TogetherWith[prefix]; follows {
		return anchor
	}
	return prefix
}

// FamilyPrefixes returns the `together` prefixes of a family that Family has named, and the
// longer prefixes of other families that take keys out of it. The two can nest to any depth,
// so the longest of them that a key starts with decides. For the family of a hash tag,
// inside is empty and outside has every `together` prefix.
//
// A hash tag that is spelt like an Anchor has that prefix's family and node.
func (p *Placement) FamilyPrefixes(family []byte) (inside, outside []string) {
	for _, prefix := range p.Together {
		if p.Anchor(prefix) == string(family) {
			inside = append(inside, prefix)
		}
	}
	for _, prefix := range p.Together {
		within := func(shorter string) bool { return strings.HasPrefix(prefix, shorter) }
		if p.Anchor(prefix) != string(family) && (inside == nil || slices.ContainsFunc(inside, within)) {
			outside = append(outside, prefix)
		}
	}
	return inside, outside
}

// SameTogether reports whether two placements have the same `together` rules, in the same order.
func (p *Placement) SameTogether(other *Placement) bool {
	return slices.Equal(p.Together, other.Together) && maps.Equal(p.TogetherWith, other.TogetherWith)
}
