package router

import (
	"slices"
	"time"
)

const (
	// LossLife is how long status lists a loss of keys.
	LossLife = 5 * time.Minute
	// mostLosses is how many a topology keeps. Past that, the oldest go.
	mostLosses = 100
	lossRecord = "losses"
)

// Loss is an event that cost a pool keys.
type Loss struct {
	Pool string `json:"pool"`
	// ID names the event within the pool. Of those with one ID, the latest counts.
	ID string    `json:"id"`
	At time.Time `json:"at"`
	// What and Remedy are for the operator.
	What   string `json:"what"`
	Remedy string `json:"remedy"`
}

// Recent reports whether the loss is still listed.
func (l Loss) Recent(now time.Time) bool { return now.Sub(l.At) < LossLife }

// Losses returns those on record, which need not be recent.
func (t *Topology) Losses() (losses []Loss) {
	_, _ = t.Record(lossRecord, &losses) // one that cannot be read is empty
	return losses
}

// NoteLoss puts a loss on record, so that every proxy lists it, with or without a leader.
func (t *Topology) NoteLoss(loss Loss) error {
	losses := slices.DeleteFunc(t.Losses(), func(old Loss) bool {
		return !old.Recent(loss.At) || old.Pool == loss.Pool && old.ID == loss.ID
	})
	return t.SetRecord(lossRecord, append(losses[max(0, len(losses)+1-mostLosses):], loss))
}

// NodeLosses returns, by node, the last loss in a pool's failover record. Only At and What are set.
func (t *Topology) NodeLosses(pool string) map[string]Loss {
	var recorded struct {
		Losses map[string]Loss `json:"losses"`
	}
	_, _ = t.Record(FailoverRecord(pool), &recorded) // one that cannot be read is empty
	return recorded.Losses
}
