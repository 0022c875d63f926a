package secret_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/secret"
)

func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "secret")
	testbed.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func TestAFileReadsTheSameHoweverItWasSaved(t *testing.T) {
	for name, text := range map[string]string{
		"clean":            "a\nb\n",
		"no final newline": "a\nb",
		"BOM and CRLF":     "\ufeffa\r\nb\r\n",
		"blank lines":      "\n a \n\nb\n\n",
		"UTF-16":           "\xff\xfea\x00\r\x00\n\x00b\x00",
	} {
		if got, err := secret.File(write(t, text)); err != nil || !slices.Equal(got, []string{"a", "b"}) {
			t.Errorf("%s: got %q, %v", name, got, err)
		}
	}
}

func TestAnUnusableFileIsRefusedWithItsCause(t *testing.T) {
	for want, text := range map[string]string{"is empty": "\n \n", "is larger than": strings.Repeat("x\n", 1<<20)} {
		if _, err := secret.File(write(t, text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error that says %q", err, want)
		}
	}
}

func TestOldAndNewPasswordsMatchDuringARotation(t *testing.T) {
	path := write(t, "old\n")
	ref := "${file:" + path + "}"
	if secret.Matches(ref, []byte("new")) {
		t.Fatal("the new password matched before it was written")
	}
	testbed.Must(t, os.WriteFile(path, []byte("new\nold\n"), 0o600))
	testbed.Eventually(t, "the new password to match", func() bool { return secret.Matches(ref, []byte("new")) })
	if !secret.Matches(ref, []byte("old")) {
		t.Error("the old password stopped matching")
	}
}

func TestAnUnsetVariableMatchesNothing(t *testing.T) {
	t.Setenv("SECRET_TEST", "")
	if secret.Matches("${SECRET_TEST}", nil) || secret.Matches("${SECRET_TEST}", []byte("${SECRET_TEST}")) {
		t.Error("a password matched")
	}
}

func TestOnlyLiteralsAreMasked(t *testing.T) {
	for ref, want := range map[string]string{"": "", "${A}": "${A}", "hunter2": secret.Mask, "${half": secret.Mask} {
		if got := secret.Masked(ref); got != want {
			t.Errorf("Masked(%q) = %q, want %q", ref, got, want)
		}
	}
}
