package move

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"ringproxy/router"
)

// mostNamedDrops is how many dropped keys the record names.
const mostNamedDrops = 20

// progress is what a running move knows beyond its record. It is safe for
// concurrent use.
type progress struct {
	mu               sync.Mutex
	step             Step
	since            time.Time // the start of the step
	listed, total    int64
	copied           int64 // in this step
	spent            router.MoveCost
	dropped, skipped int64
	pausedAt         time.Time // zero unless requests are held
	warnings         []string
	waitingFor       string
	latest           readings
}

func (p *progress) update(change func()) {
	p.mu.Lock()
	defer p.mu.Unlock()
	change()
}

// restart forgets all that an attempt has done, except the pauses it caused.
func (p *progress) restart(now time.Time) {
	p.update(func() {
		p.spent, p.warnings = router.MoveCost{LongestPause: p.spent.LongestPause}, nil
		p.dropped, p.skipped = 0, 0
	})
	p.enter(Track, now)
}

func (p *progress) enter(step Step, now time.Time) {
	p.update(func() { p.step, p.since, p.listed, p.total, p.copied = step, now, 0, 0, 0 })
}

func (p *progress) expect(total int64) { p.update(func() { p.listed, p.total = 0, total }) }
func (p *progress) list(keys int)      { p.update(func() { p.listed += int64(keys) }) }
func (p *progress) await(what string)  { p.update(func() { p.waitingFor = what }) }
func (p *progress) warn(text string)   { p.update(func() { p.warnings = append(p.warnings, text) }) }

// copy counts keys that were copied, by which the receivers gained added.
func (p *progress) copy(keys int, added int64) {
	p.update(func() { p.copied, p.spent.Moved = p.copied+int64(keys), p.spent.Moved+added })
}

func (p *progress) drop(name string) {
	p.update(func() {
		if p.dropped++; len(p.spent.Dropped) < mostNamedDrops {
			p.spent.Dropped = append(p.spent.Dropped, name)
		}
	})
}

// skip counts stale items that were left behind.
func (p *progress) skip(items int64) { p.update(func() { p.skipped += items }) }

// read notes a server's counters.
func (p *progress) read(addr string, meter router.Meter) {
	p.update(func() {
		if p.latest == nil {
			p.latest = readings{}
		}
		before := p.latest[addr]
		meter.Received, meter.Gap = before.Received, before.Gap
		if wasReset(before, meter) {
			meter.Gap = resetGap
		}
		p.latest[addr] = meter
	})
}

// receive notes that a server, which has been read, is given keys.
func (p *progress) receive(addr string) {
	p.update(func() {
		meter := p.latest[addr]
		meter.Received = true
		p.latest[addr] = meter
	})
}

func (p *progress) readings() readings {
	latest := readings{}
	p.update(func() { maps.Copy(latest, p.latest) })
	return latest
}

// forgetReadings is for readings that must all be new.
func (p *progress) forgetReadings() { p.update(func() { p.latest = nil }) }

// pause begins a pause, unless an earlier one is under way.
func (p *progress) pause(since time.Time) {
	p.update(func() {
		if p.pausedAt.IsZero() || since.Before(p.pausedAt) {
			p.pausedAt = since
		}
	})
}

// resume ends the pause, if there is one.
func (p *progress) resume(now time.Time) {
	p.update(func() {
		if !p.pausedAt.IsZero() {
			p.spent.LongestPause, p.pausedAt = max(p.spent.LongestPause, now.Sub(p.pausedAt)), time.Time{}
		}
	})
}

func (p *progress) cost() (cost router.MoveCost) {
	p.update(func() {
		cost, cost.Dropped = p.spent, slices.Clone(p.spent.Dropped)
		cost.Losses = copyLosses(p.dropped, p.skipped)
	})
	return cost
}

func (p *progress) warned() (warnings []string) {
	p.update(func() { warnings = slices.Clone(p.warnings) })
	return warnings
}

// recordID returns a Status.ID, which is the same under every leader.
func recordID(record *router.MoveRecord) string {
	return fmt.Sprintf("%d-%x", record.Number, uint32(record.Started.UnixMilli()))
}

// status joins the progress to the pool's record.
func (p *progress) status(pool *router.Pool, now time.Time) Status {
	record := pool.LastMove
	s := Status{
		Pool: pool.Name, Number: record.Number, Options: record.Options, Step: Track, Restarts: record.Restarts,
		ID: recordID(record), Changes: record.Changes, Elapsed: max(now.Sub(record.Started), 0),
		Outcome: record.Outcome, Error: record.Error, Cost: record.Cost, Warnings: record.Warnings,
		StraysDeleted: record.StraysDeleted, StraysRehomed: record.StraysRehomed, StraysUncounted: record.OpenStrayCounts > 0,
	}
	s.Cost.Losses = record.Losses()
	switch {
	case !record.Running():
		s.Step, s.Elapsed = Done, max(record.Finished.Sub(record.Started), 0)
		return s
	case pool.Move == nil:
		s.Step = Sweep
	default:
		live := pool.Clone()
		live.LastMove.Cost = p.cost()
		observe(live.LastMove, p.readings())
		account(&live)
		s.Cost = live.LastMove.Cost
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.step == "" || (p.step == Sweep) != (s.Step == Sweep) {
		return s
	}
	s.Step, s.Listed, s.Total = p.step, p.listed, max(p.total, p.listed)
	s.WaitingFor = p.waitingFor
	if spent := now.Sub(p.since); spent > 0 {
		s.Rate = float64(p.copied) / spent.Seconds()
		if s.Listed > 0 {
			s.Left = time.Duration(float64(spent) * float64(s.Total-s.Listed) / float64(s.Listed))
		}
	}
	return s
}
