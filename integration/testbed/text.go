package testbed

import (
	"encoding/json"
	"errors"
	"fmt"
	"strings"
)

// CheckText returns an error unless text contains each of the wanted parts.
func CheckText(text string, wanted ...string) error {
	var missing []error
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			missing = append(missing, fmt.Errorf("no %q", want))
		}
	}
	if missing == nil {
		return nil
	}
	return fmt.Errorf("%w in:\n%s", errors.Join(missing...), text)
}

// ExpectText fails the test unless text contains each of the wanted parts. The
// test goes on.
func ExpectText(t T, text string, wanted ...string) {
	t.Helper()
	if err := CheckText(text, wanted...); err != nil {
		t.Errorf("%v", err)
	}
}

// ExpectTextOf is ExpectText for any value, such as an error, as it prints. What
// names the value in the failure.
func ExpectTextOf(t T, what string, value any, wanted ...string) {
	t.Helper()
	if err := CheckText(fmt.Sprint(value), wanted...); err != nil {
		t.Errorf("%s: %v", what, err)
	}
}

// Decode returns the value that a JSON text describes.
func Decode[V any](t T, text string) (value V) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}
