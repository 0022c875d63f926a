package acl

import (
	"errors"
	"strings"
)

// Pattern is one of Redis's glob patterns, with *, ?, [a-z], [^a] and \ for an escape.
type Pattern struct {
	text string
	// prefix is the literal text that the pattern starts with, and steps are the rest.
	prefix string
	steps  []Step
	// anyRest says that the steps are one star, as they mostly are.
	anyRest bool
}

// Step is a part of a Pattern. It matches any run of bytes if Star, or else one byte of its set.
type Step struct {
	Star bool
	set  [4]uint64
}

// Has reports whether a Step that is no Star matches a byte.
func (s *Step) Has(b byte) bool { return s.set[b>>6]&(1<<(b&63)) != 0 }

func (s *Step) add(first, last byte) {
	for b := int(min(first, last)); b <= int(max(first, last)); b++ {
		s.set[b>>6] |= 1 << (b & 63)
	}
}

func (p Pattern) String() string { return p.text }

// Parts returns the literal text that the pattern starts with, and the steps after it.
func (p *Pattern) Parts() (prefix string, steps []Step) { return p.prefix, p.steps }

// Matches takes time in proportion to the text's length times the pattern's, at most.
func (p *Pattern) Matches(text []byte) bool {
	// As in Redis, "*" does not match the empty text.
	if len(text) == 0 {
		return p.text == ""
	}
	return p.starts(text) && (p.anyRest || p.matchesRest(text))
}

// starts reports whether a text has the prefix. That is short, so a loop is quicker than a call.
func (p *Pattern) starts(text []byte) bool {
	if len(text) < len(p.prefix) {
		return false
	}
	for i, b := range text[:len(p.prefix)] {
		if b != p.prefix[i] {
			return false
		}
	}
	return true
}

func (p *Pattern) matchesRest(text []byte) bool {
	// Only the latest star ever needs to take more of the text.
	step, afterStar, starEnd := 0, -1, 0
	for at := len(p.prefix); at < len(text); {
		switch more := step < len(p.steps); {
		case more && p.steps[step].Star:
			if step++; step == len(p.steps) {
				return true
			}
			afterStar, starEnd = step, at
		case more && p.steps[step].Has(text[at]):
			step, at = step+1, at+1
		case afterStar >= 0:
			starEnd++
			step, at = afterStar, starEnd
		default:
			return false
		}
	}
	return step == len(p.steps) || step == len(p.steps)-1 && p.steps[step].Star
}

var errUnclosed = errors.New(`its [ is never closed; write \[ for the character itself`)

func parsePattern(text string) (Pattern, error) {
	p := Pattern{text: text}
	var prefix strings.Builder
	for rest := text; rest != ""; {
		var step Step
		first := rest[0]
		switch rest = rest[1:]; first {
		case '*':
			step.Star, rest = true, strings.TrimLeft(rest, "*")
		case '?':
			step.add(0, 0xff)
		case '[':
			var closed bool
			if step, rest, closed = parseSet(rest); !closed {
				return Pattern{}, errUnclosed
			}
		default:
			if first == '\\' && rest != "" {
				first, rest = rest[0], rest[1:]
			}
			if p.steps == nil {
				prefix.WriteByte(first)
				continue
			}
			step.add(first, first)
		}
		p.steps = append(p.steps, step)
	}
	p.prefix, p.anyRest = prefix.String(), len(p.steps) == 1 && p.steps[0].Star
	return p, nil
}

// parseSet reads what follows a [, up to its ].
func parseSet(text string) (step Step, rest string, closed bool) {
	rest, negated := strings.CutPrefix(text, "^")
	for rest != "" && rest[0] != ']' {
		switch {
		case rest[0] == '\\' && len(rest) >= 2:
			step.add(rest[1], rest[1])
			rest = rest[2:]
		case len(rest) >= 3 && rest[1] == '-':
			step.add(rest[0], rest[2])
			rest = rest[3:]
		default:
			step.add(rest[0], rest[0])
			rest = rest[1:]
		}
	}
	if negated {
		for i := range step.set {
			step.set[i] = ^step.set[i]
		}
	}
	rest, closed = strings.CutPrefix(rest, "]")
	return step, rest, closed
}
