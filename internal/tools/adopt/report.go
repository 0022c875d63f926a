package adopt

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"ringproxy/internal/keyspace"
	"ringproxy/ring"
)

// Report is what was found. It has either a Topology or a Refusal.
type Report struct {
	// Topology is the text of a topology file.
	Topology string   `json:"topology,omitempty"`
	Refusal  []string `json:"refusal,omitempty"`
	// Placement is the one that was adopted, or else that came closest, if any did.
	Placement *Placement     `json:"placement"`
	Servers   []ServerReport `json:"servers"`
	// Notes say what was not checked, or needs the operator's eye.
	Notes []string `json:"notes"`
}

// Placement is a way of sharing keys, and how well it explains where they are.
type Placement struct {
	// Origin names what is known to place keys so.
	Origin       string            `json:"origin"`
	Distribution ring.Distribution `json:"distribution"`
	Hash         string            `json:"hash"`
	HashTag      string            `json:"hash_tag"`
	// Explained is the share of the keys that are where it would put them, from 0 to 1.
	Explained float64 `json:"explained"`
	// Learnt says that its order or slots came from the keys. Each key was then judged by the others.
	Learnt bool `json:"learnt"`
}

// ServerReport is one server's part of a Report.
type ServerReport struct {
	Addr    string `json:"addr"`
	Keys    int64  `json:"keys"`
	Sampled int    `json:"sampled"`
	// Explained is how many of those the Placement puts here.
	Explained *int `json:"explained,omitempty"`
}

func newReport(r *Request, servers []server) *Report {
	report, databases := &Report{Notes: []string{}}, map[int]int64{}
	var followed []string
	for _, s := range servers {
		report.Servers = append(report.Servers, ServerReport{Addr: s.Addr, Keys: s.Total, Sampled: len(s.Keys)})
		maps.Copy(databases, s.Counts)
		if len(s.Replicas) > 0 {
			followed = append(followed, s.Addr)
		}
	}
	if delete(databases, r.Pool.Database); len(databases) > 0 {
		report.Notes = append(report.Notes, fmt.Sprintf("Only database %d was read. There are keys in %s %s too, which --database can check.",
			r.Pool.Database, english.PluralWord(len(databases), "database", ""), joinNumbers(slices.Sorted(maps.Keys(databases)))))
	}
	if followed != nil {
		report.Notes = append(report.Notes, fmt.Sprintf("The file leaves out the replicas of %s. Add them to it if the proxy is to manage them.", strings.Join(followed, ", ")))
	}
	return report
}

// conclude puts the best fit in the report, with a refusal unless it can be trusted.
func (s *search) conclude(best *fit, report *Report) {
	if best == nil {
		report.Refusal = append([]string{"no placement explains clearly more keys than chance would"}, s.suspects(nil)...)
		return
	}
	report.Placement = &Placement{best.origin, best.distribution, best.hash, best.tag, s.share(best), best.learnt}
	for i := range report.Servers {
		report.Servers[i].Explained = &best.explained[i]
	}
	if !s.passes(best) {
		reason := fmt.Sprintf("no placement explains %s of the keys", percent(s.MinShare))
		if worst := s.worstServer(best); s.share(best) >= s.MinShare {
			reason = fmt.Sprintf("the closest placement explains only %s of the keys on %s", percent(s.shareOn(best, worst)), s.servers[worst].Addr)
		}
		report.Refusal = append([]string{reason}, s.suspects(best)...)
		return
	}
	tags := make([]int, len(s.servers))
	for _, f := range s.familiesUnder(best.tag) {
		tags[f.server]++
	}
	if few := tooFew(s.servers, func(server int) int { return tags[server] }, "different hash tags"); few != "" {
		best.doubt = few
	}
	for _, check := range []func(*fit){s.weighRivals, s.lookForMissing} {
		if best.doubt == "" {
			check(best)
		}
	}
	if best.doubt != "" {
		report.Refusal = []string{best.doubt}
		return
	}
	report.Notes = slices.Insert(report.Notes, 0, slices.Concat(s.strays(best), best.notes)...)
}

// suspects lists what may keep the placements from explaining the keys.
func (s *search) suspects(closest *fit) (lines []string) {
	if closest == nil || closest.distribution.SlotCount() > 0 {
		lines = append(lines, "if the keys are in slots, they may be too few to learn the table from")
	}
	if closest == nil || !closest.learnt {
		lines = append(lines, "the clients may know a server by another name, such as its host name or a name in nutcracker.yml; write it as NAME=ADDR",
			"the servers may have weights; give them with --weights")
	}
	lines = append(lines, "a server may be missing from the list, or belong to another fleet")
	if closest == nil {
		lines = append(lines, "the clients may hash a key before they add a prefix to it, or place keys in a way that ringproxy lacks")
	} else {
		lines = append(lines, "keys may be left from an earlier list of servers, or from another application; --min-share accepts more of those")
	}
	if s.Known != (Known{}) {
		lines = append(lines, "only the placements that the flags allow were tried")
	}
	return lines
}

// strays returns a note on the sampled keys that a pool would not find, if there are any.
func (s *search) strays(f *fit) []string {
	const mostExamples = 3
	var examples []string
	var count int64
	for i, server := range s.servers {
		for _, key := range server.Keys {
			if f.server(key) == i {
				continue
			}
			if count++; count <= mostExamples {
				examples = append(examples, keyspace.Quote(key)+" on "+server.Addr)
			}
		}
	}
	if count == 0 {
		return nil
	}
	return []string{fmt.Sprintf("The pool would look elsewhere for %s of the sampled keys, such as %s. \"proxyctl strays\" lists and moves such keys.",
		humanize.Comma(count), strings.Join(examples, ", "))}
}

// percent rounds down, so that only all keys are 100%.
func percent(share float64) string {
	const roundingError = 1e-9
	return humanize.Ftoa(math.Floor(share*10_000+roundingError)/100) + "%"
}
