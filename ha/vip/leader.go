package vip

import (
	"context"
	"slices"
	"sync"
	"time"

	"ringproxy/ha"
)

// orderMethod carries an order and returns a report. A change to either that
// an older release would misread needs a new name.
const orderMethod = "vip.v1.order"

const (
	pollEvery   = 200 * time.Millisecond
	pollTimeout = 400 * time.Millisecond
)

// order is the leader's word on who holds the address.
type order struct {
	// Holder is a participant, or empty to leave things as they are.
	Holder string `json:"holder"`
}

func (o order) meaning(participant string) assignment {
	switch o.Holder {
	case "":
		return undecided
	case participant:
		return mine
	}
	return theirs
}

// report is a proxy's answer to an order.
type report struct {
	Ready   bool `json:"ready"`
	Holding bool `json:"holding"`
	Quiet   bool `json:"quiet"`
	// Stranded means that the proxy has reached no node for a while.
	Stranded bool `json:"stranded,omitempty"`
}

// assign chooses the holder. A ready holder keeps the address. Otherwise it
// goes to a ready proxy that hears no announcements, so a holder that only the
// leader has lost touch with is left in peace. Among equals the previous choice stands.
// A stranded proxy counts only if all are, and so is told to let go otherwise.
func assign(previous string, reports map[string]report) string {
	var holders, free, able []string
	for participant, r := range reports {
		if r.Ready && !r.Stranded {
			able = append(able, participant)
		}
	}
	var relievers []string
	for participant, r := range reports {
		switch {
		case r.Stranded && able != nil:
			if r.Holding {
				relievers = able
			}
		case r.Ready && r.Holding:
			holders = append(holders, participant)
		case r.Ready && r.Quiet:
			free = append(free, participant)
		}
	}
	for _, candidates := range [][]string{holders, free, relievers} {
		if slices.Contains(candidates, previous) {
			return previous
		} else if len(candidates) > 0 {
			return slices.Min(candidates)
		}
	}
	return ""
}

// lead polls the proxies and assigns the address, for as long as ctx lasts.
// It stores nothing: a new leader learns the holder from its first poll.
func (k *Keeper) lead(ctx context.Context, leader ha.Leader) {
	var holder string
	for ctx.Err() == nil {
		table, changed := k.cluster.Watch()
		var next <-chan time.Time
		if table != nil && table.Topology.VIP != nil {
			next = time.After(pollEvery)
			previous := holder
			if holder = assign(previous, poll(ctx, leader, order{holder})); holder != previous && holder != "" {
				holder = assign(holder, poll(ctx, leader, order{holder}))
			}
		}
		select {
		case <-next:
		case <-changed:
		case <-ctx.Done():
		}
	}
}

// poll sends an order to every proxy, and returns the reports of those that answer.
func poll(ctx context.Context, leader ha.Leader, o order) map[string]report {
	ctx, cancel := context.WithTimeout(ctx, pollTimeout)
	defer cancel()
	reports := map[string]report{}
	var mu sync.Mutex
	var calls sync.WaitGroup
	for _, participant := range leader.Participants() {
		calls.Go(func() {
			var r report
			if leader.Call(ctx, participant, orderMethod, o, &r) == nil {
				mu.Lock()
				defer mu.Unlock()
				reports[participant] = r
			}
		})
	}
	calls.Wait()
	return reports
}
