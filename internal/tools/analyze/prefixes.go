package analyze

import (
	"regexp"
	"strings"
)

const (
	separators = ":_/.-|#"
	// Past mostSiblings, the words after a prefix are taken for names of things,
	// such as users, and only one with a share of leastShare gets a group.
	mostSiblings = 20
	leastShare   = 0.05
	// longestPrefix bounds the depth of the search.
	longestPrefix = 200
)

// identifier matches a word that tells one key from its kin: a hash tag, a
// number or a digest. A version such as v2 is none.
var identifier = regexp.MustCompile(`^(\{.*|\d+|.*\d{3}.*|[[:xdigit:]]{8,})$`)

// split passes group each prefix that the keys have, with the keys that are
// under no longer one.
func split(prefix string, keys []*key, top bool, group func(string, []*key)) {
	var rest []*key
	children := map[string][]*key{}
	for _, k := range keys {
		tail := strings.TrimPrefix(k.name, prefix)
		// Keys often start with a release, which is a number or a digest too.
		if end := strings.IndexAny(tail, separators); end < 0 || len(prefix)+end >= longestPrefix || !top && identifier.MatchString(tail[:end]) {
			rest = append(rest, k)
		} else {
			children[tail[:end+1]] = append(children[tail[:end+1]], k)
		}
	}
	for word, some := range children {
		common := float64(len(some)) >= leastShare*float64(len(keys))
		named := top && !identifier.MatchString(word[:len(word)-1])
		if len(some) > 1 && (common || named) || len(children) <= mostSiblings && (named || len(some) > 1) {
			split(prefix+word, some, false, group)
		} else {
			rest = append(rest, some...)
		}
	}
	if len(rest) > 0 {
		group(prefix, rest)
	}
}
