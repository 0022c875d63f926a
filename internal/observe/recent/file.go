package recent

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"ringproxy/internal/admin/api"
)

// A file is JSON Lines: a header, then an api.RecentKey a line.
type header struct {
	Format int `json:"format"`
}

const format = 1

// save replaces the file in one step. Only its owner may read it, since keys
// can be secrets.
func (r *Record) save(path string) error {
	file, err := renameio.NewPendingFile(path, renameio.WithPermissions(0o600), renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	out := bufio.NewWriter(file)
	lines := json.NewEncoder(out)
	_ = lines.Encode(header{format}) // a failure stays in out
	for i := range r.parts {
		for _, e := range r.Part(i, 0) {
			_ = lines.Encode(e)
		}
	}
	if err := out.Flush(); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}

// load adds a file's entries, as far as they can be read.
func (r *Record) load(path string) error {
	file, err := os.Open(path)
	if errors.Is(err, os.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer file.Close()
	lines := json.NewDecoder(file)
	var h header
	if err := lines.Decode(&h); err != nil || h.Format != format {
		return fmt.Errorf("%s is not a record of format %d", path, format)
	}
	for {
		var e api.RecentKey
		if err := lines.Decode(&e); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		r.Add(e)
	}
}
