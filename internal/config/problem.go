package config

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/agnivade/levenshtein"
)

// Problem is one error or warning about a topology.
type Problem struct {
	File    string `json:"file,omitempty"`
	Line    int    `json:"line,omitempty"` // 0 if it concerns no one line
	Message string `json:"message"`
}

// String returns "file:line: message", without the parts that are unknown.
func (p Problem) String() string {
	switch {
	case p.File == "":
		return p.Message
	case p.Line == 0:
		return p.File + ": " + p.Message
	}
	return fmt.Sprintf("%s:%d: %s", p.File, p.Line, p.Message)
}

// Problems is a list in order of line. As an error it reads one problem a line.
type Problems []Problem

func (ps Problems) Error() string {
	lines := make([]string, len(ps))
	for i, p := range ps {
		lines[i] = p.String()
	}
	return strings.Join(lines, "\n")
}

// maxProblems bounds a report; a file with more has one cause behind most.
const maxProblems = 200

// tidy sorts the list, drops the repeats that YAML aliases cause, and cuts it short.
func (ps Problems) tidy() Problems {
	slices.SortFunc(ps, func(a, b Problem) int { return cmp.Or(a.Line-b.Line, cmp.Compare(a.Message, b.Message)) })
	if ps = slices.Compact(ps); len(ps) > maxProblems {
		more := Problem{File: ps[0].File, Message: fmt.Sprintf("and %d more", len(ps)-maxProblems)}
		ps = append(ps[:maxProblems], more)
	}
	return ps
}

// quote returns a user's text as it may stand in a message: escaped, and short.
func quote(text string) string {
	const longest = 80
	if utf8.RuneCountInString(text) > longest {
		return fmt.Sprintf("%.*q...", longest, text)
	}
	return fmt.Sprintf("%q", text)
}

// synonyms are words that other tools use for ours.
var synonyms = map[string]string{
	"servers": "nodes", "backends": "nodes", "address": "addr", "db": "database", "redis_db": "database",
	"redis": "protocol", "redis_auth": "password", "auto_eject_hosts": "on_failure", "modula": "modulo",
	"server_failure_limit": "failure_limit", "server_retry_timeout": "retry_timeout", "valkey": "redis",
}

// Suggest returns the advice for a word that is none of choices: the one that
// was probably meant, or else all of them.
func Suggest(word string, choices []string) string {
	switch best := closest(word, choices); {
	case best != "":
		return fmt.Sprintf("did you mean %q?", best)
	case len(choices) == 1:
		return "use " + choices[0]
	}
	return "use one of " + strings.Join(choices, ", ")
}

// closest returns the choice that a word was probably meant to be, or "".
func closest(word string, choices []string) (best string) {
	word = strings.ToLower(word)
	if synonym := synonyms[word]; slices.Contains(choices, synonym) {
		return synonym
	}
	least := 1 + min(2, (len(word)+1)/3)
	for _, choice := range choices {
		if len(word) >= len(choice)+least {
			continue
		}
		if d := levenshtein.ComputeDistance(word, strings.ToLower(choice)); d < least {
			best, least = choice, d
		}
	}
	return best
}
