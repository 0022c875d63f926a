package api

import "ringproxy/router"

// Op is a kind of change, named as proxyctl's command is.
type Op string

// The kinds of change.
const (
	AddNode         Op = "add-node"
	RemoveNode      Op = "remove-node"
	ReplaceNode     Op = "replace-node"
	SetWeight       Op = "set-weight"
	SetDistribution Op = "set-distribution"
	Apply           Op = "apply"
)

// Goal is the state that an operator asks for, without the options of the moves that reach it.
type Goal struct {
	Op Op `json:"op"`
	// Pool may be empty if there is only one.
	Pool string `json:"pool,omitempty"`

	Node     string   `json:"node,omitempty"`
	Addr     string   `json:"addr,omitempty"`
	Replicas []string `json:"replicas,omitempty"`
	// Weight is required by SetWeight, where 0 drains the node. For AddNode, none or 0 means 1.
	Weight *int `json:"weight,omitempty"`

	Distribution router.Distribution `json:"distribution,omitempty"`
	Hash         string              `json:"hash,omitempty"`

	// Topology is what Apply is to reach.
	Topology *router.Topology `json:"topology,omitempty"`

	// IfVersion, unless 0, refuses the change under any other topology version.
	IfVersion uint64 `json:"if_version,omitempty"`
}
