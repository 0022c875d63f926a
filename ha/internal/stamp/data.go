package stamp

import "slices"

// Data is the evidence of what a server holds. The zero value is none, and
// neither covers nor is covered.
type Data struct {
	Stamp *Stamp
	// At is where the data ends in the server's own stream of replication. From is
	// where that stream branched off another, at a promotion or on loading an RDB.
	At, From Point
	// Primary means that the server writes At's stream, and so has all of it.
	Primary bool
	// Writer means that it is the primary of Stamp's generation, and has all of that.
	Writer bool
	// Whole means that it was loaded from an AOF that was current when it ended, so
	// that it is taken to have every write before the next stamp.
	Whole bool
	// Wrote means that it may have taken writes since From, or since it started.
	Wrote bool
	// WroteEarlier means that it may have taken writes before From, in this process.
	WroteEarlier bool
}

// Strayed reports whether the server has taken writes that its stamp knows nothing
// of, as when someone promotes a replica by hand and uses it.
func (d Data) Strayed() bool {
	if d.Stamp == nil || d.Writer || d.At.History == d.Stamp.Writer.History {
		return false
	}
	return d.Wrote || d.WroteEarlier && d.From.History != d.Stamp.Writer.History
}

func (d Data) extent() Extent {
	switch {
	case d.Writer:
		return ToEnd
	case d.Whole:
		return ToNextStamp
	}
	return ToStamp
}

// Covers reports whether d descends unbroken from other, so that other has
// nothing of its own but a deposed primary's unreplicated tail.
func (d Data) Covers(other Data) bool {
	if d.Stamp != nil && other.Stamp != nil && !d.Stamp.Includes(other.Stamp.ID) {
		d.From = Point{} // the server may have been emptied before it branched off
	}
	if d.contains(other.At) || !other.Wrote && d.contains(other.From) {
		return true
	}
	if d.Stamp == nil {
		return false
	}
	if other.Stamp == nil {
		return slices.ContainsFunc(d.Stamp.Past, func(o Origin) bool { return o.coversStream(other) })
	}
	o, related := Origin{Seq: d.Stamp.Seq, Extent: d.extent()}, true
	if other.Stamp.ID != d.Stamp.ID {
		o, related = d.Stamp.Origin(other.Stamp.ID)
	}
	return related && (o.coversStream(other) || !other.Strayed() && o.coversSeq(other.Stamp.Seq))
}

// contains reports whether the server's own replication ids show it to have a point.
func (d Data) contains(p Point) bool {
	return p.History != "" && (p.History == d.At.History && (d.Primary || p.Offset <= d.At.Offset) ||
		p.History == d.From.History && p.Offset <= d.From.Offset)
}

func (o Origin) coversStream(d Data) bool {
	reaches := func(p Point) bool {
		return p.History != "" && p.History == o.History && (o.Extent == ToEnd || p.Offset <= o.Offset)
	}
	return reaches(d.At) || !d.Wrote && reaches(d.From)
}

func (o Origin) coversSeq(seq int64) bool {
	return o.Extent == ToEnd || seq < o.Seq || seq == o.Seq && o.Extent == ToNextStamp
}

// Age returns how many generations before s the data is from, and false if it is
// from none of them. Data from a later generation has the age 0.
func (s *Stamp) Age(d Data) (generations int, related bool) {
	if d.Stamp != nil {
		if d.Stamp.Includes(s.ID) {
			return 0, true
		}
	} else if d.Within(s.Writer.History) {
		return 0, true
	}
	i := slices.IndexFunc(s.Past, func(o Origin) bool {
		return d.Stamp != nil && o.ID == d.Stamp.ID || d.Stamp == nil && d.Within(o.History)
	})
	return i + 1, i >= 0
}

// Within reports whether the data is, or began as, part of a stream of replication.
func (d Data) Within(history string) bool {
	_, within := d.OffsetIn(history)
	return within
}

// OffsetIn returns how much the data has of a stream of replication, if it is
// Within that.
func (d Data) OffsetIn(history string) (int64, bool) {
	for _, p := range []Point{d.At, d.From} {
		if history != "" && p.History == history {
			return p.Offset, true
		}
	}
	return 0, false
}
