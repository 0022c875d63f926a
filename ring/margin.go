package ring

import "math"

// Margin returns how narrowly the key's owner won it: from 0, for a key that a further
// node could hardly take, to 1, for one that it most likely would. Random keys have
// evenly spread margins, so keys whose margins are low on average are what some
// further node has left. Only consistent hashing has margins: under Modulo, Slots,
// Codis and Random, ok is false.
func (r *Ring) Margin(key []byte) (margin float64, ok bool) {
	if r.bidders != nil {
		_, bid := r.highestBid(key)
		return 1 - math.Pow(float64(bid)/math.MaxUint32, float64(len(r.bidders))), true
	}
	if r.choices != 0 || r.modulo != 0 {
		return 0, false
	}
	position, points := r.position(key), r.circle.points[:r.Points()]
	i := int(r.circle.start(position))
	for i < len(points) && points[i].position() < position {
		i++
	}
	// Both subtractions wrap around the circle.
	end, start := points[i%len(points)].position(), points[(i+len(points)-1)%len(points)].position()
	margin = float64(end-position) / float64(max(end-start, 1))
	if r.backward {
		return 1 - margin, true
	}
	return margin, true
}
