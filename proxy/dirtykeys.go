package proxy

import (
	"maps"
	"slices"
	"sync"

	"ringproxy/router"
)

// The most that one set of notes holds before it is lost, given the memory.
const (
	maxNotedKeys  = 1 << 20
	maxNotedBytes = 64 << 20
)

// dirtyKeyLog records the keys of one pool that are written while they move, or
// while their node is ejected.
type dirtyKeyLog struct {
	mu       sync.Mutex
	budget   int // Options.Memory
	moveID   uint64
	move     *noteSet            // nil unless keys are moving
	standIns map[string]*noteSet // by the name of the ejected node
	// databases holds each in which a stand-in has ever been written.
	databases map[int]bool
}

type noteSet struct {
	unsure map[notedKey]bool
	bytes  int
	lost   bool
}

type notedKey struct {
	key      string
	database int
}

// follow starts and discards notes as a new table requires.
func (n *dirtyKeyLog) follow(config *router.Pool) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if config.Move == nil {
		n.move = nil
	} else if n.move == nil || n.moveID != config.Move.ID {
		n.moveID, n.move = config.Move.ID, new(noteSet)
	}
	standIns := make(map[string]*noteSet)
	for _, node := range config.Nodes {
		if !node.Ejected {
			continue
		}
		if standIns[node.Name] = n.standIns[node.Name]; standIns[node.Name] == nil {
			standIns[node.Name] = new(noteSet)
		}
	}
	if n.standIns = standIns; n.databases == nil {
		n.databases = make(map[int]bool)
	}
}

// wrote notes those of the keys that need it under routes.
func (n *dirtyKeyLog) wrote(routes *router.Routes, keys [][]byte, database int, unsure bool) {
	for _, key := range keys {
		moving, home := routes.Moving(key), &routes.Pool.Nodes[routes.Home(key)]
		if !moving && !home.Ejected {
			continue
		}
		n.mu.Lock()
		if moving {
			n.move.add(key, database, unsure, n.budget)
		}
		if home.Ejected {
			n.standIns[home.Name].add(key, database, unsure, n.budget)
			n.databases[database] = true
		}
		n.mu.Unlock()
	}
}

// wroteAll records a write that did not name its keys.
func (n *dirtyKeyLog) wroteAll(database int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.move != nil {
		*n.move = noteSet{lost: true}
	}
	for set := range maps.Values(n.standIns) {
		*set, n.databases[database] = noteSet{lost: true}, true
	}
}

func (s *noteSet) add(key []byte, database int, unsure bool, budget int) {
	if s == nil || s.lost {
		return
	}
	if s.unsure == nil {
		s.unsure = make(map[notedKey]bool)
	}
	noted := notedKey{string(key), database}
	before, known := s.unsure[noted]
	s.unsure[noted] = before || unsure
	if !known {
		s.bytes += len(key)
	}
	if len(s.unsure) > router.Scaled(maxNotedKeys, budget) || s.bytes > router.Scaled(maxNotedBytes, budget) {
		*s = noteSet{lost: true}
	}
}

// take empties the set that choose returns, and lists what it had.
func (n *dirtyKeyLog) take(choose func() *noteSet) router.Notes {
	taken := noteSet{lost: true}
	n.mu.Lock()
	if set := choose(); set != nil {
		taken, *set = *set, noteSet{}
	}
	n.mu.Unlock()
	notes := router.Notes{Lost: taken.lost}
	for noted, unsure := range taken.unsure {
		notes.Keys = append(notes.Keys, router.NotedKey{Key: []byte(noted.key), Database: noted.database, Unsure: unsure})
	}
	return notes
}

// TakeMoveNotes returns, and forgets, the moving keys written since the last
// call. They are Lost unless id is the move in the current table.
func (p *Proxy) TakeMoveNotes(name string, id uint64) router.Notes {
	pool := p.pool(name)
	if pool == nil {
		return router.Notes{Lost: true}
	}
	return pool.notes.take(func() *noteSet {
		if pool.notes.moveID != id {
			return nil
		}
		return pool.notes.move
	})
}

// TakeStandInNotes does the same for the keys of an ejected node.
func (p *Proxy) TakeStandInNotes(name, node string) router.Notes {
	pool := p.pool(name)
	if pool == nil {
		return router.Notes{Lost: true}
	}
	return pool.notes.take(func() *noteSet { return pool.notes.standIns[node] })
}

// StandInDatabases returns each database in which this process has ever written
// to a stand-in. Unlike the notes, they are never lost or forgotten.
func (p *Proxy) StandInDatabases(name string) []int {
	pool := p.pool(name)
	if pool == nil {
		return nil
	}
	pool.notes.mu.Lock()
	defer pool.notes.mu.Unlock()
	return slices.Sorted(maps.Keys(pool.notes.databases))
}
