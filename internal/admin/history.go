package admin

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"
	"slices"
	"strings"

	"ringproxy/ha"
	"ringproxy/ha/cluster"
	"ringproxy/ha/move"
	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

// deed is an entry of the history, with the name under which a later stage replaces it.
type deed struct {
	api.HistoryEntry
	id string
}

func newDeed(e api.HistoryEntry) *deed { return &deed{e, rand.Text()} }

// The stages of a deed, which are its cluster.HistoryEntry's revisions. Each move
// that finishes adds one to stageMoving.
const (
	stageBegun = iota
	stageUnsure
	stageMoving
	stageEnded = math.MaxInt32
)

// endedAsking withdraws the entry of a request that was only answered with a question. The history does not list it.
const endedAsking api.Ending = "asked"

func (d *deed) stored() cluster.HistoryEntry {
	e := cluster.HistoryEntry{ID: d.id, Revision: stageEnded, Minor: d.Outcome == api.EndedDenied || d.Outcome == api.EndedUnchanged || d.Outcome == endedAsking}
	switch {
	case d.Outcome == api.StillMoving:
		e.Revision = stageMoving
		for _, m := range d.Moves {
			if m.Outcome != "" {
				e.Revision++
			}
		}
	case d.Outcome == api.EndUnknown && d.Moves == nil && d.Details == nil:
		e.Revision = stageBegun
	case d.Outcome == api.EndUnknown && d.Moves == nil:
		e.Revision = stageUnsure
	}
	e.Data, _ = json.Marshal(d.HistoryEntry) // it has only strings and a time from the clock
	return e
}

func readDeed(e cluster.HistoryEntry) *deed {
	d := &deed{id: e.ID}
	_ = json.Unmarshal(e.Data, &d.HistoryEntry) // it is what stored wrote, under a checksum
	return d
}

// mayHaveRun reports whether a request that failed may have taken effect all the same.
func mayHaveRun(err error) bool {
	text := err.Error() // a leader's errors come as text
	return errors.Is(err, context.DeadlineExceeded) || strings.Contains(text, context.Canceled.Error()) ||
		strings.Contains(text, cluster.ErrInterrupted.Error()) || strings.Contains(text, cluster.ErrNotLeader.Error())
}

// routeHistory adds the route that lists the history, and the leader's part in keeping it.
func (s *Server) routeHistory() {
	s.keepHistory = onLeader(s, "admin.add-history", func(ctx context.Context, _ ha.Leader, entries []cluster.HistoryEntry) (none struct{}, _ error) {
		if err := s.Cluster.AddHistory(ctx, entries); err != nil {
			return none, err
		}
		s.settleHistory(ctx)
		return none, nil
	})
	s.keepExposures = onLeader(s, "admin.add-exposures", s.storeExposures)
	s.Cluster.OnLead(func(ctx context.Context, _ ha.Leader) {
		for ctx.Err() == nil {
			_, changed := s.Cluster.Watch()
			s.settleHistory(ctx)
			select {
			case <-changed:
			case <-ctx.Done():
			}
		}
	})
	ask := onLeader(s, "admin.history", func(ctx context.Context, _ ha.Leader, _ struct{}) ([]cluster.HistoryEntry, error) {
		s.settleHistory(ctx)
		return s.Cluster.History()
	})
	s.route("GET /api/v1/history", func(r *http.Request) (any, error) {
		if _, err := s.served(); err != nil {
			return nil, err
		}
		ctx, cancel := context.WithTimeout(r.Context(), electionWait)
		defer cancel()
		entries, err := ask(ctx, struct{}{})
		h := api.History{Entries: []api.HistoryEntry{}}
		switch {
		case s.Cluster.Upgrading():
			h.Warnings = append(h.Warnings, "until every proxy is upgraded, each has only the requests that it took itself, in memory")
		case err != nil:
			h.Warnings = append(h.Warnings, fmt.Sprintf("no leader answers, so this is the copy of proxy %s, which may lack entries", s.Cluster.ID()))
		case s.ReadOnly:
			h.Warnings = append(h.Warnings, "this proxy has no --data-dir, so the history begins at its start, and leaves out reloads of its file")
		}
		if err != nil {
			if entries, err = s.Cluster.History(); err != nil {
				return nil, err
			}
		}
		newest := map[string]cluster.HistoryEntry{}
		for _, e := range slices.Concat(entries, s.clerk.waiting()) {
			if old, seen := newest[e.ID]; !seen || old.Revision < e.Revision {
				newest[e.ID] = e
			}
		}
		for _, e := range newest {
			if d := readDeed(e); d.Outcome != endedAsking {
				h.Entries = append(h.Entries, d.HistoryEntry)
			}
		}
		slices.SortFunc(h.Entries, func(a, b api.HistoryEntry) int { return a.At.Compare(b.At) })
		return h, nil
	})
}

// settleHistory writes down the ends that only the leader sees: that of a move, and
// that of a proxy which has removed itself. What fails is tried again next time.
func (s *Server) settleHistory(ctx context.Context) {
	entries, _ := s.Cluster.History()
	var settled []cluster.HistoryEntry
	for _, e := range entries {
		if e.Revision == stageEnded {
			continue
		}
		d := readDeed(e)
		if d.Outcome == api.StillMoving {
			s.settleMoves(d)
		} else if d.Action == actionRemoveProxy && d.Target == d.Proxy && !s.isMember(d.Proxy) {
			d.Outcome, d.Details = api.EndedDone, []string{"removed proxy " + d.Proxy}
		}
		if next := d.stored(); next.Revision > e.Revision {
			settled = append(settled, next)
		}
	}
	if settled != nil {
		_ = s.Cluster.AddHistory(ctx, settled)
	}
}

func (s *Server) isMember(id string) bool {
	return slices.ContainsFunc(s.Cluster.Status().Proxies, func(p cluster.ProxyStatus) bool { return p.ID == id })
}

// settleMoves gives a deed the outcome of its moves, once all have finished.
func (s *Server) settleMoves(d *deed) {
	outcomes := map[string]bool{}
	for i, m := range d.Moves {
		status, err := s.Mover.Status(m.Pool)
		switch {
		case errors.Is(err, move.ErrNotLeader):
		case m.Outcome != "":
		case err != nil || status.ID != m.ID: // the pool has gone, or has a newer move
			d.Moves[i].Outcome = string(api.EndUnknown)
		case describeMove(status).Done():
			d.Moves[i].Outcome = string(status.Outcome)
			if len(d.Details) < 2*mostDetails {
				d.Details = append(d.Details, tidy(moveEnding(describeMove(status))))
			}
		}
		outcomes[d.Moves[i].Outcome] = true
	}
	switch {
	case outcomes[""]:
	case outcomes[string(router.MoveFailed)]:
		d.Outcome = api.EndedFailed
	case outcomes[string(router.MoveAborted)]:
		d.Outcome = api.EndedAborted
	case outcomes[string(api.EndUnknown)]:
		d.Outcome = api.EndUnknown
	default:
		d.Outcome = api.EndedDone
	}
}

func moveEnding(m api.Move) string {
	text := fmt.Sprintf("pool %s: the move %s", m.Pool, endings[router.MoveOutcome(m.Outcome)])
	if m.StraysDeleted+m.StraysRehomed > 0 || m.StraysUncounted {
		text += fmt.Sprintf("; strays deleted: %d, rehomed: %d", m.StraysDeleted, m.StraysRehomed)
	}
	if m.StraysUncounted {
		text += ", or more"
	}
	switch {
	case m.Error != "":
		return text + ": " + m.Error
	case m.Outcome != string(router.MoveSwitched):
		return text
	case m.KeysLost == nil:
		return fmt.Sprintf("%s; keys moved: %d, lost: unknown", text, m.KeysMoved)
	}
	return fmt.Sprintf("%s; keys moved: %d, lost: %d", text, m.KeysMoved, *m.KeysLost)
}

// wasRevoked reports, on the leader, whether the history has the revocation of a token.
func (s *Server) wasRevoked(name string) bool {
	entries, _ := s.Cluster.History()
	return slices.ContainsFunc(entries, func(e cluster.HistoryEntry) bool {
		d := readDeed(e)
		return d.Action == actionRevoke && d.Target == name && d.Outcome == api.EndedDone
	})
}
