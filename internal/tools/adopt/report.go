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
	// Explained is the share of the keys that are where it would put them, from 0 to 1. It leaves out the servers' Copies.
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
	// Copies is how many others are left over from an earlier list, and are on their owner too.
	Copies int `json:"copies"`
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
	defer func() { report.Notes = append(report.Notes, s.holders.unasked()...) }()
	if best == nil {
		report.Refusal = append([]string{"no placement explains clearly more keys than chance would"}, s.suspects(nil)...)
		return
	}
	report.Placement = &Placement{best.origin, best.distribution, best.hash, best.tag, s.share(best), best.learnt}
	for i := range report.Servers {
		report.Servers[i].Explained, report.Servers[i].Copies = &best.explained[i], best.leftovers[i]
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
	for _, check := range []func(*fit){s.weighRivals, s.weighCopies, s.dateCopies, s.lookForMissing} {
		if best.doubt == "" {
			check(best)
		}
	}
	if best.doubt != "" {
		report.Refusal = []string{best.doubt}
		return
	}
	report.Notes = slices.Insert(report.Notes, 0, slices.Concat(s.strays(best), s.weightNotes(best), best.notes)...)
}

// suspects lists what may keep the placements from explaining the keys.
func (s *search) suspects(closest *fit) (lines []string) {
	if closest != nil && closest.unaccounted >= decisiveKeys && float64(closest.unaccounted) > (1-s.MinShare)*float64(closest.count()) {
		return []string{
			fmt.Sprintf("%s of the sampled keys are on their owner too, but not because servers were added, so the placement that put them elsewhere may be the current one", humanize.Comma(int64(closest.unaccounted))),
			"check the servers' names against the clients', and state their present placement with --distribution, --hash and --weights",
		}
	}
	if odd := s.outlier(closest); odd >= 0 {
		lines = append(lines, fmt.Sprintf("%s stands out, with %s of its keys explained; check its name and weight in the clients' list, and whether something else writes to it",
			s.servers[odd].Addr, percent(s.shareOn(closest, odd))))
	}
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
		lines = append(lines, "keys may be left from an earlier list of servers, or from another application"+s.minShareHint(closest))
	}
	if s.Known != (Known{}) {
		lines = append(lines, "only the placements that the flags allow were tried")
	}
	return lines
}

// outlier returns the server that a fit explains far less than any other, or -1.
func (s *search) outlier(f *fit) int {
	const gap = 0.2
	if f == nil {
		return -1
	}
	shares := s.sharesOn(f)
	if sorted := slices.Sorted(slices.Values(shares)); sorted[1]-sorted[0] >= gap {
		return slices.Index(shares, sorted[0])
	}
	return -1
}

func (s *search) sharesOn(f *fit) (shares []float64) {
	for i := range s.servers {
		shares = append(shares, s.shareOn(f, i))
	}
	return shares
}

// minShareHint names the --min-share under which a fit explains enough, if there is one.
func (s *search) minShareHint(f *fit) string {
	share := min(s.share(f), slices.Min(s.sharesOn(f))+serverSlack)
	if share < LowestMinShare {
		return ""
	}
	return fmt.Sprintf("; if so, --min-share %.0f allows for them", math.Floor(100*share))
}

// weightNotes says where the weights came from, unless they were given.
func (s *search) weightNotes(f *fit) (notes []string) {
	if f.learnt || s.weightsGiven() || !f.distribution.Weighted() {
		return nil
	}
	if weights := f.weights(); slices.Max(weights) > 1 {
		notes = append(notes, fmt.Sprintf("The weights %s were worked out from the keys. If the clients have others, give them with --weights.", joinNumbers(weights)))
	}
	if s.share(f) < 1 {
		notes = append(notes, "No weights were found that explain every key, and wrong weights may be the cause. Give the clients' with --weights.")
	}
	return notes
}

// strays returns notes on the sampled keys that are not on their owner, if there are any.
func (s *search) strays(f *fit) (notes []string) {
	copies, lost := s.misplaced(f)
	if lost != nil {
		notes = append(notes, fmt.Sprintf("The pool would look elsewhere for %s. \"proxyctl strays\" lists and moves such keys.", s.describe(lost)))
	}
	if copies != nil {
		notes = append(notes, fmt.Sprintf("The owner has its own copy of %s. If the clients use every listed server, these are strays, which lose no hit "+
			"but may hold old values. Once the pool runs, \"proxyctl strays --delete\" erases all strays.", s.describe(copies)))
	}
	return notes
}

// describe counts some sampled keys, and names a few.
func (s *search) describe(keys []placedKey) string {
	const mostExamples = 3
	var examples []string
	for _, k := range keys[:min(len(keys), mostExamples)] {
		examples = append(examples, keyspace.Quote(k.key)+" on "+s.servers[k.server].Addr)
	}
	return fmt.Sprintf("%s of the sampled keys, such as %s", humanize.Comma(int64(len(keys))), strings.Join(examples, ", "))
}

// percent rounds down, so that only all keys are 100%.
func percent(share float64) string {
	const roundingError = 1e-9
	return humanize.Ftoa(math.Floor(share*10_000+roundingError)/100) + "%"
}
