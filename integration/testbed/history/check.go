package history

import (
	"cmp"
	"fmt"
	"slices"
	"sort"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"
)

// Report is the verdict on a history.
type Report struct {
	// Requests counts all that were tried, and Errors those that got an error
	// or no reply.
	Requests, Errors int
	FirstError       error
	// StaleReads returned a value that an acknowledged write had already
	// replaced or deleted. Misses found nothing where a value should have been.
	StaleReads, Misses int
	// LostWrites counts the acknowledged writes that such reads did not reflect.
	LostWrites int
	// FirstLoss shows the history of a key that has some, unless keys may be forgotten.
	FirstLoss string
	// Slowest is the longest wait for a reply that was no error.
	Slowest time.Duration
	// Violations describes each key whose history no single cache could have
	// produced, or that the checker could not decide in time.
	Violations []string
}

// Linearizable reports whether every key behaved as if on one server.
func (r Report) Linearizable() bool { return len(r.Violations) == 0 }

func (r Report) String() string {
	s := fmt.Sprintf("%d requests, %d errors, %d stale reads, %d misses, %d lost writes, slowest %v, %d keys not linearizable",
		r.Requests, r.Errors, r.StaleReads, r.Misses, r.LostWrites, r.Slowest.Round(time.Microsecond), len(r.Violations))
	if r.FirstError != nil {
		s += fmt.Sprintf("\nfirst error: %v", r.FirstError)
	}
	if !r.Linearizable() {
		s += "\n" + r.Violations[0]
	}
	return s
}

const (
	checkTimeout = 20 * time.Second // for one key
	excerptSize  = 12
)

func (c Config) check(all []operation) Report {
	slices.SortFunc(all, func(a, b operation) int { return cmp.Compare(a.call, b.call) })
	report := Report{Requests: len(all)}
	byKey := make([][]operation, c.Keys)
	for _, op := range all {
		if op.err == nil {
			report.Slowest = max(report.Slowest, op.done-op.call)
		} else if report.Errors++; report.FirstError == nil {
			report.FirstError = fmt.Errorf("%s via %s at %.3f s: %w", op.verb, op.via, op.call.Seconds(), op.err)
		}
		if op.err == nil || op.unknown() {
			byKey[op.key] = append(byKey[op.key], op)
		}
	}
	for key, ops := range byKey {
		if c.Excused != nil && c.Excused(fmt.Sprint(c.Prefix, key)) {
			continue
		}
		lost := report.LostWrites
		if report.countWrongReads(ops); report.LostWrites > lost && lost == 0 && !c.MayForget {
			report.FirstLoss = fmt.Sprintf("%s%d:%s", c.Prefix, key, c.excerpt(ops))
		}
		switch c.verdict(ops) {
		case porcupine.Ok:
		case porcupine.Illegal:
			report.Violations = append(report.Violations, fmt.Sprintf("%s%d is not linearizable:%s", c.Prefix, key, c.excerpt(ops)))
		case porcupine.Unknown:
			report.Violations = append(report.Violations, fmt.Sprintf("%s%d could not be checked in %v", c.Prefix, key, checkTimeout))
		}
	}
	return report
}

func (c Config) verdict(ops []operation) porcupine.CheckResult {
	history := make([]porcupine.Operation, len(ops))
	for i, op := range ops {
		history[i] = porcupine.Operation{Input: op, Call: int64(op.call), Return: int64(op.latest())}
	}
	return porcupine.CheckOperationsTimeout(c.model(), history, checkTimeout)
}

// excerpt shows the operations around a point at which a history goes wrong.
func (c Config) excerpt(ops []operation) string {
	wrong := sort.Search(len(ops), func(i int) bool { return c.verdict(ops[:i+1]) != porcupine.Ok })
	var text strings.Builder
	for _, op := range ops[max(0, wrong-excerptSize):min(len(ops), wrong+2)] {
		fmt.Fprint(&text, "\n  ", op)
	}
	return text.String()
}

// countWrongReads counts the reads of one key whose result had been
// superseded before they began. ops are in order of call.
func (r *Report) countWrongReads(ops []operation) {
	var acknowledged []operation
	sources := map[int64][]operation{} // the writes that leave each value
	unknownIncr := time.Duration(-1)   // the first; it could leave any value
	for _, op := range ops {
		switch {
		case op.verb == get, op.verb == incr && op.result == absent:
		case op.verb == incr && op.unknown():
			if unknownIncr < 0 {
				unknownIncr = op.call
			}
		default:
			sources[op.leaves()] = append(sources[op.leaves()], op)
			if !op.unknown() {
				acknowledged = append(acknowledged, op)
			}
		}
	}
	slices.SortFunc(acknowledged, func(a, b operation) int { return cmp.Compare(a.done, b.done) })

	var newest operation // of the writes acknowledged so far, the last sent
	lost := map[time.Duration]bool{}
	for _, read := range ops {
		for ; len(acknowledged) > 0 && acknowledged[0].done < read.call; acknowledged = acknowledged[1:] {
			if acknowledged[0].call >= newest.call {
				newest = acknowledged[0]
			}
		}
		current := func(w operation) bool { return w.call <= read.done && w.latest() >= newest.call }
		incremented := unknownIncr >= 0 && unknownIncr <= read.done && read.result%valueStride > 0
		if read.verb != get || incremented || slices.ContainsFunc(sources[read.result], current) {
			continue
		}
		if lost[newest.call] = true; read.result == absent {
			r.Misses++
		} else {
			r.StaleReads++
		}
	}
	r.LostWrites += len(lost)
}
