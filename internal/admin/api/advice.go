package api

// Advice is something that would make a pool better. Unlike a Problem, it needs no action.
type Advice struct {
	Kind   AdviceKind `json:"kind"`
	Pool   string     `json:"pool"`
	Advice string     `json:"advice"`
	Steps  []string   `json:"steps"`
	// Command is that of the first step, quoted for a shell.
	Command string `json:"command"`
	// Prefixes and PerSecond are those of the requests that a BusyPrefix is about.
	Prefixes  []string `json:"prefixes,omitempty"`
	PerSecond float64  `json:"per_second,omitempty"`
}

// AdviceKind is a stable name for a class of advice.
type AdviceKind string

// The kinds of Advice.
const (
	// BusyPrefix names keys that often take locks, and would not if they were on one node.
	BusyPrefix AdviceKind = "busy-prefix"
	// InheritedSplit is a pool that has `cross_node_multi: split` only because it is older than `atomic`.
	InheritedSplit AdviceKind = "inherited-split"
)
