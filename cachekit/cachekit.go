// Package cachekit makes cache keys and values for Go programs. It does no I/O
// and works with any client or server. What it writes is a stored format: the
// same input gives the same bytes in every release, and in any language.
//
//	info := cachekit.Family{Name: "info", Version: 1}
//	key := info.Key(1000, 1001) // info_v1_1000_1001
//	value, err := cachekit.Marshal(user)
package cachekit

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Family is the keys of one kind of value. Raise Version when the values change
// shape, so that old and new code never read each other's.
type Family struct {
	Name    string
	Version int
	// Namespace and Release go before the key as in Rails, each with a slash,
	// unless they are empty. A Release gives each deployment keys of its own.
	Namespace, Release string
}

// Release returns $RAILS_CACHE_ID, or if that is empty $RAILS_APP_VERSION.
func Release() string { return cmp.Or(os.Getenv("RAILS_CACHE_ID"), os.Getenv("RAILS_APP_VERSION")) }

// Prefix returns what every key of the family starts with, for proxyctl purge
// and for a pool's rules.
func (f Family) Prefix() string {
	var prefix strings.Builder
	for _, outer := range []string{f.Namespace, f.Release} {
		if outer != "" {
			prefix.WriteString(escape(outer, "") + "/")
		}
	}
	return prefix.String() + escape(f.Name, "") + "_v" + strconv.Itoa(f.Version) + "_"
}

// Key joins the parts with underscores, after the prefix. A part is a string, a
// number or anything else that fmt.Sprint prints the same way each time. Its
// underscores, percent signs, spaces and control characters are percent-encoded,
// so that ("a_b", "c") and ("a", "b_c") differ and memcached accepts the bytes.
func (f Family) Key(parts ...any) string {
	texts := make([]string, len(parts))
	for i, part := range parts {
		texts[i] = escape(fmt.Sprint(part), "_")
	}
	return f.Prefix() + strings.Join(texts, "_")
}

func escape(text, also string) string {
	var escaped strings.Builder
	for len(text) > 0 {
		r, size := utf8.DecodeRuneInString(text)
		if r == ' ' || r == '%' || unicode.IsControl(r) || r == utf8.RuneError && size == 1 || strings.ContainsRune(also, r) {
			for _, b := range []byte(text[:size]) {
				fmt.Fprintf(&escaped, "%%%02X", b)
			}
		} else {
			escaped.WriteString(text[:size])
		}
		text = text[size:]
	}
	return escaped.String()
}
