// Package stamp says whether one Redis server's data descends from another's.
//
// A stamp is a reserved key that the leader keeps on each primary with replicas.
// It is part of the data, so every copy has one: a replica, an RDB, an AOF. It
// names a generation, which is one process's time as the primary, a point
// within it, and the points in earlier generations that it grew from:
//
//	g1 ──────●───────▶ unreplicated tail     the first primary
//	         └─ g2 ──────●──▶                its replica, promoted
//	                     └─ g3 ──▶           that one, restarted from a snapshot
//
// Data.Covers never holds without evidence, so what it covers may be erased.
// The package does no I/O.
package stamp

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"ringproxy/router"
)

const (
	// Key is the stamp's key, in the pool's database. It names no cluster, so that
	// a proxy that remembers nothing finds it.
	Key = router.StampKey
	// prefix gives the version of a stamp's format.
	prefix = "v1 "
	// mostOrigins is how many generations back a stamp reaches.
	mostOrigins = 16
	// longest is far above the size of a stamp with that many.
	longest = 64 << 10
)

// Stamp is a point in a node's history.
type Stamp struct {
	Place
	// Generation counts the generations so far, and ID names this one.
	Generation uint64 `json:"generation"`
	ID         string `json:"id"`
	// Writer is the primary of this generation.
	Writer Process `json:"writer"`
	// Seq rises while the primary takes writes. It keeps up with that server's
	// clock, in Unix milliseconds, so a flushed stamp is rewritten with a higher one.
	Seq int64 `json:"seq"`
	// Changes is the server's count of unsaved changes just after this stamp. Any
	// other count means that the next stamp is due.
	Changes int64 `json:"changes,omitempty"`
	// Past has the generations that this one grew from, newest first.
	Past []Origin `json:"past,omitempty"`
}

// Place says whose data a stamp is part of.
type Place struct {
	Cluster string `json:"cluster,omitempty"`
	Pool    string `json:"pool,omitempty"`
	Node    string `json:"node,omitempty"`
	// Servers are the node's addresses, the primary's first.
	Servers []string `json:"servers,omitempty"`
	// Move is the number of the move that is bringing the node into its pool, and 0
	// from the switch on. Until then the node has only that move's copies.
	Move uint64 `json:"move,omitempty"`
	// Strayed names, by address, the stamp after which one of them that is set aside
	// took writes of its own.
	Strayed map[string]string `json:"strayed,omitempty"`
}

// Process is one run of a server, and its replication ids at the time.
type Process struct {
	RunID   string `json:"run_id"`
	History string `json:"history"`
	// Previous is the History that it had before it was last promoted.
	Previous string `json:"previous,omitempty"`
}

// Continues reports whether p, a primary, has been one ever since it was earlier.
// A promotion sets Previous, and Redis otherwise only ever clears it.
func (p Process) Continues(earlier Process) bool {
	return p.RunID == earlier.RunID && (p.Previous == "" || p.Previous == earlier.Previous)
}

// Point is a place in a stream of replication. The zero value is unknown.
type Point struct {
	History string `json:"history,omitempty"`
	Offset  int64  `json:"offset,omitempty"`
}

// Origin is how much of an earlier generation a later one began with.
type Origin struct {
	// ID and Seq are those of the stamp that the data had, if it had one.
	ID  string `json:"id,omitempty"`
	Seq int64  `json:"seq,omitempty"`
	Point
	Extent Extent `json:"extent,omitempty"`
}

// Extent says what is accounted for of the writes after an Origin's stamp.
type Extent string

const (
	// ToStamp accounts for none of them, as with a snapshot.
	ToStamp Extent = ""
	// ToNextStamp accounts for those before the next stamp, as an AOF does.
	ToNextStamp Extent = "next"
	// ToEnd accounts for all: a replica in sync took over, and what it lacked is
	// an unreplicated tail.
	ToEnd Extent = "end"
)

// Name tells a stamp from every other.
func (s *Stamp) Name() string { return fmt.Sprint(s.ID, "/", s.Seq) }

// Format returns the value of the stamp's key.
func (s *Stamp) Format() string {
	text, _ := json.Marshal(s) // it has nothing that can fail
	return prefix + string(text)
}

// Parse reads the value of the stamp's key.
func Parse(value string) (*Stamp, error) {
	text, known := strings.CutPrefix(value, prefix)
	s := new(Stamp)
	if !known || len(text) > longest || json.Unmarshal([]byte(text), s) != nil || s.ID == "" || len(s.Servers) == 0 {
		return nil, errors.New("the stamp's key holds something other than a stamp of this release")
	}
	return s, nil
}

// Begin returns the generation that a primary starts with the data it has. If
// that is known to have all that counts of the generation before, pass that one
// as succeeded, and otherwise nil.
func Begin(place Place, writer Process, data Data, succeeded *Stamp) *Stamp {
	s := &Stamp{Place: place, Writer: writer}
	var past []Origin
	if succeeded != nil {
		s.Generation = succeeded.Generation
		past = append(past, Origin{ID: succeeded.ID, Point: Point{History: succeeded.Writer.History}, Extent: ToEnd})
	}
	own := Origin{Point: data.From}
	if data.Stamp == nil {
		past = append(past, own)
	} else {
		s.Generation = max(s.Generation, data.Stamp.Generation)
		own.ID, own.Seq, own.Extent = data.Stamp.ID, data.Stamp.Seq, data.extent()
		if own.Extent == ToEnd {
			own.Point = Point{History: data.Stamp.Writer.History}
		}
		past = append(append(past, own), data.Stamp.Past...)
	}
	if succeeded != nil {
		past = append(past, succeeded.Past...)
	}
	for _, o := range past {
		repeats := func(kept Origin) bool { return kept.ID == o.ID && (o.ID != "" || kept.History == o.History) }
		if o != (Origin{}) && len(s.Past) < mostOrigins && !slices.ContainsFunc(s.Past, repeats) {
			s.Past = append(s.Past, o)
		}
	}
	s.Generation++
	name := sha256.Sum256(fmt.Appendf(nil, "%s %s %d", writer.RunID, writer.History, s.Generation))
	s.ID = fmt.Sprintf("%x", name[:8])
	return s
}

// Origin returns where s grew from the generation of that id, if it did.
func (s *Stamp) Origin(id string) (Origin, bool) {
	if i := slices.IndexFunc(s.Past, func(o Origin) bool { return o.ID == id }); i >= 0 {
		return s.Past[i], true
	}
	return Origin{}, false
}

// GrewFrom reports whether s began with data from a stream of replication.
func (s *Stamp) GrewFrom(history string) bool {
	return slices.ContainsFunc(s.Past, func(o Origin) bool { return o.History == history })
}

// Includes reports whether the generation of that id is s's own, or one that it grew from.
func (s *Stamp) Includes(id string) bool {
	_, earlier := s.Origin(id)
	return earlier || s.ID == id
}
