package testbed

import (
	"io/fs"
	"os"
	"path/filepath"
)

// Contents returns the bytes of every file under a directory, by path.
func Contents(t T, dir string) map[string]string {
	t.Helper()
	files := make(map[string]string)
	Must(t, filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		data, err := os.ReadFile(path)
		files[path] = string(data)
		return err
	}))
	return files
}

// ReadFile returns the text of a file.
func ReadFile(t T, path string) string {
	t.Helper()
	text, err := os.ReadFile(path)
	Must(t, err)
	return string(text)
}

// WriteFile creates a file that only its owner may read, or replaces a file's text.
func WriteFile(t T, path, text string) {
	t.Helper()
	Must(t, os.WriteFile(path, []byte(text), 0o600))
}
