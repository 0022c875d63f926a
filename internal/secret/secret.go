// Package secret resolves the passwords of a topology: a literal, ${NAME} for
// an environment variable, or ${file:PATH} for a file with one password a
// line. A file is reread within a second of changing, and all its passwords
// are valid together, so they rotate without downtime.
package secret

import (
	"crypto/sha256"
	"crypto/subtle"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strings"
	"sync"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Mask stands for a literal password wherever a topology is shown.
const Mask = "********"

const (
	maxFileSize = 64 << 10
	rereadAfter = time.Second
)

// Masked returns ref if it only names a password, and Mask if it is one.
func Masked(ref string) string {
	if _, ok := reference(ref); ok || ref == "" {
		return ref
	}
	return Mask
}

func reference(ref string) (name string, ok bool) {
	if name, ok = strings.CutPrefix(ref, "${"); !ok {
		return "", false
	}
	return strings.CutSuffix(name, "}")
}

// Path returns the file that ref names, or "" if it names none.
func Path(ref string) string {
	name, ok := reference(ref)
	if path, isFile := strings.CutPrefix(name, "file:"); ok && isFile {
		return path
	}
	return ""
}

// Resolve returns the passwords that ref stands for, the preferred one first.
// Only an empty ref has none.
func Resolve(ref string) ([]string, error) {
	name, ok := reference(ref)
	if ref == "" {
		return nil, nil
	} else if !ok {
		return []string{ref}, nil
	}
	if path, ok := strings.CutPrefix(name, "file:"); ok {
		return File(path)
	}
	if value := os.Getenv(name); value != "" {
		return []string{value}, nil
	}
	return nil, fmt.Errorf("environment variable %s is empty or not set", name)
}

// Matches reports whether attempt is one of ref's passwords, in a time that
// reveals nothing about them. Nothing matches a ref that does not resolve.
func Matches(ref string, attempt []byte) bool {
	passwords, err := Resolve(ref)
	if err != nil {
		return false
	}
	got, match := sha256.Sum256(attempt), 0
	for _, p := range passwords {
		want := sha256.Sum256([]byte(p))
		match |= subtle.ConstantTimeCompare(got[:], want[:])
	}
	return match == 1
}

type reading struct {
	at    time.Time
	lines []string
	fault error // why the file has since stopped loading
}

var readings sync.Map // path → reading

// File returns the lines of a file that are not blank, without the space
// around them. Once the file has been read, a later failure to read it, as in
// the middle of a rewrite, returns what it last held.
func File(path string) ([]string, error) {
	cached, known := readings.Load(path)
	last, _ := cached.(reading)
	if known && time.Since(last.at) < rereadAfter {
		return last.lines, nil
	}
	lines, err := readLines(path)
	if err != nil {
		if !known {
			return nil, err
		}
		if last.fault == nil {
			slog.Warn("cannot reload a file of secrets; keeping the previous ones", "error", err)
		}
		lines = last.lines
	}
	readings.Store(path, reading{time.Now(), lines, err})
	return lines, nil
}

// Fault returns why a file cannot be read, and whether File has earlier lines to return instead.
func Fault(path string) (kept bool, err error) {
	if _, err := File(path); err != nil {
		return false, err
	}
	last, _ := readings.Load(path)
	return true, last.(reading).fault
}

// ReadText returns the text of a file that has at most limit bytes.
func ReadText(path string, limit int) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = f.Close() }()
	data, err := io.ReadAll(io.LimitReader(f, int64(limit)+1))
	if err != nil {
		return nil, err
	}
	if len(data) > limit {
		return nil, fmt.Errorf("%s is larger than %d KiB, so it is the wrong file", path, limit>>10)
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return data, err
}

func readLines(path string) ([]string, error) {
	data, err := ReadText(path, maxFileSize)
	if err != nil {
		return nil, err
	}
	var lines []string
	for line := range strings.Lines(string(data)) {
		if line = strings.TrimSpace(line); line != "" {
			lines = append(lines, line)
		}
	}
	if lines == nil {
		return nil, fmt.Errorf("%s is empty; write one secret a line", path)
	}
	return lines, nil
}
