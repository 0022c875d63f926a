package move

import (
	"sync"

	"ringproxy/router"
)

// strayCount follows the strays that an attempt deletes and rehomes into the move's
// record. Until it is closed the record says that it is incomplete, so that no ending
// of the move hides a deletion. It is safe for concurrent use.
type strayCount struct {
	mu   sync.Mutex
	open bool
	// copied are at their owners, and have yet to be erased where they were.
	copied int64
	// rehomed and deleted have yet to be recorded.
	rehomed, deleted int64
}

func (s *strayCount) begin(job job) error {
	s.open = true
	return job.record(func(record *router.MoveRecord) { record.OpenStrayCounts++ })
}

func (s *strayCount) copy(keys int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.copied += keys
}

// erase counts a batch, of which those that were copied first are rehomed.
func (s *strayCount) erase(keys int64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.rehomed, s.deleted, s.copied = s.rehomed+s.copied, s.deleted+max(keys-s.copied, 0), 0
}

// commit records what has been counted, and closes the count if that is the last.
func (s *strayCount) commit(job job, last bool) error {
	if !s.open {
		return nil
	}
	s.mu.Lock()
	rehomed, deleted := s.rehomed, s.deleted
	s.rehomed, s.deleted = 0, 0
	s.mu.Unlock()
	return job.record(func(record *router.MoveRecord) {
		record.StraysRehomed, record.StraysDeleted = record.StraysRehomed+rehomed, record.StraysDeleted+deleted
		if last {
			record.OpenStrayCounts--
		}
	})
}
