package api

import (
	"fmt"
	"unicode/utf8"

	"ringproxy/router"
)

// Op is a kind of change, named as proxyctl's command is.
type Op string

// The kinds of change.
const (
	AddNode         Op = "add-node"
	RemoveNode      Op = "remove-node"
	ReplaceNode     Op = "replace-node"
	SetWeight       Op = "set-weight"
	SetDistribution Op = "set-distribution"
	Together        Op = "together"
	Apart           Op = "apart"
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

	// Prefixes are those of the keys that Together gathers on one node, or Apart spreads again.
	Prefixes []string `json:"prefixes,omitempty"`

	// Topology is what Apply is to reach.
	Topology *router.Topology `json:"topology,omitempty"`

	// IfVersion, unless 0, refuses the change under any other topology version.
	IfVersion uint64 `json:"if_version,omitempty"`
}

// The limits of Goal.Prefixes.
const (
	maxPrefixes     = 256
	maxPrefixLength = 1024
)

// VetPrefixes refuses Prefixes that no pool could take.
func (g Goal) VetPrefixes() error {
	invalid := func(format string, args ...any) error {
		return &Error{Code: Invalid, Message: fmt.Sprintf(format, args...)}
	}
	if len(g.Prefixes) == 0 || len(g.Prefixes) > maxPrefixes {
		return invalid("%s takes 1 to %d prefixes", g.Op, maxPrefixes)
	}
	for _, prefix := range g.Prefixes {
		switch {
		case prefix == "":
			return invalid(`a prefix is empty, and so matches every key; give one such as "jobs:"`)
		case len(prefix) > maxPrefixLength:
			return invalid("a prefix has %d bytes; the limit is %d", len(prefix), maxPrefixLength)
		case !utf8.ValidString(prefix):
			return invalid("the prefix %q is not UTF-8, which a topology cannot store; give the part before that", prefix)
		}
	}
	return nil
}
