package api

import "ringproxy/router"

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
	Remapping
	// Version is that of the topology which was measured.
	Version uint64 `json:"version"`
	// Followed names the keys of each distribution's Paths: those asked about,
	// then a sample of generated ones.
	Followed []string `json:"followed"`
}

// Remapping compares the distributions for one change. Shares run from 0 to 1.
type Remapping struct {
	Pool        string `json:"pool"`
	NodesBefore int    `json:"nodes_before"`
	NodesAfter  int    `json:"nodes_after"`
	Keys        int    `json:"keys"`
	// Least is the share that must move if every node is to hold exactly its
	// weight's worth, before and after.
	Least         float64       `json:"least"`
	Distributions []RemapResult `json:"distributions"`
}

// RemapResult is what the change does under one distribution.
type RemapResult struct {
	Distribution router.Distribution `json:"distribution"`
	Hash         string              `json:"hash"`
	// Current marks the pool's own distribution.
	Current bool    `json:"current"`
	Moved   float64 `json:"moved"`
	// Busiest is the highest Load of any node.
	Busiest float64     `json:"busiest"`
	Nodes   []NodeShare `json:"nodes"`
	// Paths has the keys that were to be followed.
	Paths []KeyPath `json:"paths,omitempty"`
}

// KeyPath is the node of a key before and after the change.
type KeyPath struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// NodeShare is one node's part of the keys after the change.
type NodeShare struct {
	Name  string  `json:"name"`
	Share float64 `json:"share"`
	// Load is Share over the share that the node's weight calls for.
	Load float64 `json:"load"`
}
