package api

import "ringproxy/internal/tools/remap"

// MaxRemapKeys is the most Keys in a Remap.
const MaxRemapKeys = 100

// Remap asks what adding or removing one node would do. It changes nothing.
type Remap struct {
	// Pool may be empty if there is only one.
	Pool   string `json:"pool,omitempty"`
	Add    string `json:"add,omitempty"`
	Weight int    `json:"weight,omitempty"`
	Remove string `json:"remove,omitempty"`
	// Keys are to be followed through the change. Each is written like a HotKey's.
	Keys []string `json:"keys,omitempty"`
}

// RemapReport answers a Remap.
type RemapReport struct {
	remap.Report
	// Version is that of the topology which was measured.
	Version uint64 `json:"version"`
	// Followed names the keys of each distribution's Paths: those asked about,
	// then a sample of generated ones.
	Followed []string `json:"followed"`
}
