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
