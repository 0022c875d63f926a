package testbed

import (
	"os"
	"path/filepath"
)

// The arguments that give a Redis server each kind of persistence. Its files are
// in its Dir, which outlasts a restart.
var (
	// Diskless saves nothing by itself. As a replica it still writes dump.rdb at a
	// full sync, and loads that when it starts.
	Diskless = []string{"--save", "", "--appendonly", "no"}
	// RDB saves at a clean stop, on SAVE, and after an hour: a test decides when.
	RDB = []string{"--save", "3600", "1", "--appendonly", "no"}
	// AOF has every write on disk before it answers.
	AOF = []string{"--save", "", "--appendonly", "yes", "--appendfsync", "always"}
)

// dataFiles are what Redis loads from its folder when it starts.
var dataFiles = []string{"dump.rdb", "appendonlydir", "appendonly.aof"}

// WipeDisk deletes what a stopped Redis server has saved, so that it starts empty.
func (s *Server) WipeDisk() {
	s.t.Helper()
	if s.Running() {
		s.t.Fatalf("wipe the disk of %s: it is running", s.Name)
	}
	for _, name := range dataFiles {
		Must(s.t, os.RemoveAll(filepath.Join(s.Dir, name)))
	}
}

// BackUpDisk copies what a Redis server has saved so far. Once the server has
// stopped, restore puts that in place of what it has saved by then.
func (s *Server) BackUpDisk() (restore func()) {
	s.t.Helper()
	backup := s.t.TempDir()
	Must(s.t, os.CopyFS(backup, os.DirFS(s.Dir)))
	return func() {
		s.t.Helper()
		s.WipeDisk()
		for _, name := range dataFiles {
			if err := os.Rename(filepath.Join(backup, name), filepath.Join(s.Dir, name)); !os.IsNotExist(err) {
				Must(s.t, err)
			}
		}
	}
}
