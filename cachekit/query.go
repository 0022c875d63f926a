package cachekit

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/gowebpki/jcs"
)

// MaxQuery is the most bytes in the JSON of a query.
const MaxQuery = 1 << 20

// QueryKey returns the prefix, and the SHA-256 of the query's Canonical form in
// hexadecimal.
func (f Family) QueryKey(query any, ignore ...string) (string, error) {
	canonical, err := Canonical(query, ignore...)
	if err != nil {
		return "", err
	}
	digest := sha256.Sum256(canonical)
	return f.Prefix() + hex.EncodeToString(digest[:]), nil
}

// Canonical returns a query as RFC 8785 JSON, without the fields to ignore. The
// query is anything that encoding/json takes; pass JSON text as a
// json.RawMessage. A field inside another is named "outer.inner", and in an
// array it is dropped from each element.
//
// RFC 8785 rounds numbers to float64, which would give two large ids one key.
// An integer that it would change is therefore refused: pass it as a string.
func Canonical(query any, ignore ...string) ([]byte, error) {
	text, err := json.Marshal(query)
	if raw, ok := query.(json.RawMessage); ok {
		text = raw // Marshal has checked it, but has also lengthened it with escapes
	}
	switch {
	case len(text) > MaxQuery:
		return nil, fmt.Errorf("the query is over the limit of %d MiB", MaxQuery>>20)
	case err != nil:
		return nil, fmt.Errorf("the query is not JSON: %w", cmp.Or(errors.Unwrap(err), err))
	case !utf8.Valid(text):
		return nil, errors.New("the query is not UTF-8")
	}
	// Decoding would hide what RFC 8785 forbids, such as a repeated name.
	if _, err := jcs.Transform(text); err != nil {
		return nil, fmt.Errorf("the query has no canonical form: %w", err)
	}
	var tree any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if err := decoder.Decode(&tree); err != nil {
		return nil, err
	}
	for _, path := range ignore {
		drop(tree, path)
	}
	if err := checkIntegers(tree); err != nil {
		return nil, err
	}
	if text, err = json.Marshal(tree); err != nil {
		return nil, err
	}
	return jcs.Transform(text)
}

func drop(tree any, path string) {
	switch tree := tree.(type) {
	case []any:
		for _, element := range tree {
			drop(element, path)
		}
	case map[string]any:
		delete(tree, path)
		if outer, inner, nested := strings.Cut(path, "."); nested {
			drop(tree[outer], inner)
		}
	}
}

func checkIntegers(tree any) (err error) {
	switch tree := tree.(type) {
	case []any:
		for _, element := range tree {
			err = cmp.Or(err, checkIntegers(element))
		}
	case map[string]any:
		for _, member := range tree {
			err = cmp.Or(err, checkIntegers(member))
		}
	case json.Number:
		rounded, _ := tree.Float64() // its range has been checked
		if text := tree.String(); !strings.ContainsAny(text, ".eE") && strconv.FormatFloat(rounded, 'f', -1, 64) != text {
			err = fmt.Errorf("canonical JSON would round the number %.40s; write it as a string", text)
		}
	}
	return err
}
