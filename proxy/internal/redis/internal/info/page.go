package info

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"ringproxy/proxy/stats"
)

// page is the text of one INFO so far. Those of its methods that take names write a line for
// each of the space-separated fields that some node has.
type page struct {
	Look
	text []byte
	// totals are the running totals of the nodes' counters.
	totals map[string]float64
	// figures returns this proxy's counts since the last reset.
	figures func() stats.Pool
	refused uint64
}

func (c *Counts) newPage(look Look) *page {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.observe(look)
	return &page{
		Look: look, totals: maps.Clone(c.totals), refused: less(look.Proxy.Refused, c.refused),
		figures: sync.OnceValue(func() stats.Pool { return c.Figures(look.Proxy.Figures) }),
	}
}

func (p *page) put(name string, value any) { p.text = fmt.Appendf(p.text, "%s:%v\r\n", name, value) }

// texts returns a field of each node that has it.
func (p *page) texts(name string) (values []string) {
	for _, node := range p.Nodes {
		if value, found := node.Info[name]; found {
			values = append(values, value)
		}
	}
	return values
}

// numbers is texts for a number. All that Redis reports fit a float64.
func (p *page) numbers(name string) (values []float64) {
	for _, text := range p.texts(name) {
		if n, err := strconv.ParseFloat(text, 64); err == nil {
			values = append(values, n)
		}
	}
	return values
}

func add(values []float64) (sum float64) {
	for _, n := range values {
		sum += n
	}
	return sum
}

func whole(n float64) string      { return strconv.FormatFloat(n, 'f', 0, 64) }
func hundredths(n float64) string { return strconv.FormatFloat(n, 'f', 2, 64) }

func (p *page) each(names string, combine func([]float64) float64, format func(float64) string) {
	for name := range strings.FieldsSeq(names) {
		if values := p.numbers(name); values != nil {
			p.put(name, format(combine(values)))
		}
	}
}

func (p *page) sum(names string)   { p.each(names, add, whole) }
func (p *page) most(names string)  { p.each(names, slices.Max, whole) }
func (p *page) least(names string) { p.each(names, slices.Min, whole) }

// counted writes running totals.
func (p *page) counted(names string, format func(float64) string) {
	for name := range strings.FieldsSeq(names) {
		if total, found := p.totals[name]; found {
			p.put(name, format(total))
		}
	}
}

// common leaves out a field in which the nodes differ.
func (p *page) common(names string) {
	for name := range strings.FieldsSeq(names) {
		if values := p.texts(name); len(values) == len(p.Nodes) && len(slices.Compact(values)) == 1 {
			p.put(name, values[0])
		}
	}
}

// worst writes the value with the highest rank.
func (p *page) worst(names string, rank func(value string) int) {
	for name := range strings.FieldsSeq(names) {
		if values := p.texts(name); values != nil {
			p.put(name, slices.MaxFunc(values, func(a, b string) int { return rank(a) - rank(b) }))
		}
	}
}

// sizes is each for bytes, with a second line for people.
func (p *page) sizes(names string, combine func([]float64) float64) {
	for name := range strings.FieldsSeq(names) {
		if values := p.numbers(name); values != nil {
			p.put(name, whole(combine(values)))
			p.put(name+"_human", human(combine(values)))
		}
	}
}

// human words bytes as Redis does, as in 200B and 1.50M.
func human(bytes float64) string {
	const units = "BKMGTP"
	unit := 0
	for ; bytes >= 1024 && unit < len(units)-1; unit++ {
		bytes /= 1024
	}
	if unit == 0 {
		return whole(bytes) + "B"
	}
	return hundredths(bytes) + units[unit:unit+1]
}

func (p *page) total(name string) float64 { return add(p.numbers(name)) }

// ratio writes a quotient of sums, if the nodes have the field.
func (p *page) ratio(name string, part, all float64) {
	switch {
	case p.texts(name) == nil || all <= 0:
	case strings.HasSuffix(name, "_perc"):
		p.put(name, hundredths(100*part/all)+"%")
	default:
		p.put(name, hundredths(part/all))
	}
}
