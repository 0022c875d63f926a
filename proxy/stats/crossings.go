package stats

// Crossing is how often requests took locks for keys with just these prefixes.
type Crossing struct {
	// Prefixes are sorted and printable, and each can be given to proxyctl together.
	Prefixes  []string `json:"prefixes"`
	PerSecond float64  `json:"per_second"`
}
