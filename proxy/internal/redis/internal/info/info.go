// Package info words INFO for a pool, from its nodes' own INFO and one proxy's figures. It
// does no I/O. Every field is true of the pool or of that proxy: one that cannot be is left
// out, and so is anything that would tell a client where a node is.
//
//	sections := info.Select(args)
//	text := counts.Text(sections, look) // after asking each node sections.Question()
package info

import (
	"slices"
	"strings"
	"time"

	"ringproxy/internal/protocol"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/stats"
	"ringproxy/router"
)

// Node is one primary's answer to INFO.
type Node struct {
	Addr string
	protocol.Info
	modules []Module
}

// Parse reads the text that the server at addr sent.
func Parse(addr, text string) Node {
	return Node{addr, protocol.ParseInfo(text), parseModules(text)}
}

// Look is what one INFO is made from.
type Look struct {
	Pool *router.Pool
	// Nodes are those that answered. Asked is a time before any of them was asked.
	Nodes []Node
	Asked time.Time
	// Version is the oldest among the nodes.
	Version string
	// Reserved counts the proxies' own keys in the database ReservedIn.
	Reserved, ReservedIn int
	Proxy                Proxy
}

// Proxy is this proxy's side of a pool.
type Proxy struct {
	Port, Clients, MaxClients int
	// Waiting clients are blocked in the proxy, and not on a node.
	Waiting uint64
	// Refused counts the connections that there was no room for.
	Refused uint64
	Denials Denials
	// These are slow, and so called only for the sections that need them.
	Figures  func() stats.Pool
	Tracking func() Tracking
}

// Denials counts what the rules of the pool's users have refused, by the reason.
type Denials struct{ Logins, Commands, Keys, Channels uint64 }

// Tracking describes the proxy's table for client-side caching. An item is a key and one of its readers.
type Tracking struct{ Clients, Keys, Items, Prefixes int }

// need is what a section must ask the nodes.
type need uint8

const (
	nothing need = iota
	// sameSection is the nodes' section of the same name.
	sameSection
	// usualSections are all that a plain INFO gives.
	usualSections
)

type section struct {
	title string
	// usual sections are those of a plain INFO.
	usual bool
	need  need
	write func(*page)
}

// sections are in Redis's order.
var sections = []section{
	{"Server", true, sameSection, (*page).server},
	{"Clients", true, sameSection, (*page).clients},
	{"Memory", true, sameSection, (*page).memory},
	{"Persistence", true, usualSections, (*page).persistence},
	{"Stats", true, usualSections, (*page).stats},
	{"Replication", true, sameSection, (*page).replication},
	{"CPU", true, usualSections, (*page).cpu},
	{"Modules", true, sameSection, (*page).modules},
	{"Commandstats", false, nothing, (*page).commandStats},
	{"Errorstats", true, nothing, (*page).errorStats},
	{"Latencystats", false, nothing, (*page).latencyStats},
	{"Cluster", true, nothing, (*page).cluster},
	{"Ringproxy", true, usualSections, (*page).ringproxy},
	{"Keyspace", true, sameSection, (*page).keyspace},
}

// Selection is the sections that one INFO asks for.
type Selection []section

// Select reads INFO's arguments. As in Redis, a name that is no section's adds nothing.
func Select(names [][]byte) (selected Selection) {
	named := func(word string) bool {
		return slices.ContainsFunc(names, func(name []byte) bool { return resp.Is(name, word) })
	}
	usual, all := len(names) == 0 || named("default"), named("all") || named("everything")
	for _, s := range sections {
		if all || usual && s.usual || named(strings.ToLower(s.title)) {
			selected = append(selected, s)
		}
	}
	return selected
}

// WithoutNodes returns the sections that can be given when no node has answered. An empty
// keyspace, for one, would say that there are no keys.
func (selected Selection) WithoutNodes() Selection {
	return slices.DeleteFunc(slices.Clone(selected), func(s section) bool {
		return slices.Contains([]string{"Memory", "CPU", "Modules", "Keyspace"}, s.title)
	})
}

// CountsKeys reports whether the text depends on Look.Reserved.
func (selected Selection) CountsKeys() bool {
	return slices.ContainsFunc(selected, func(s section) bool { return s.title == "Keyspace" })
}

// Question returns the request for each node, or nil if none need be asked. It names one
// section at most, since Redis 6 takes no more.
func (selected Selection) Question() []byte {
	asking := slices.DeleteFunc(slices.Clone(selected), func(s section) bool { return s.need == nothing })
	switch {
	case len(asking) == 0:
		return nil
	case len(asking) == 1 && asking[0].need == sameSection:
		return resp.Request("INFO", asking[0].title)
	}
	return resp.Request("INFO")
}

// Text returns the reply to INFO.
func (c *Counts) Text(selected Selection, look Look) []byte {
	p := c.newPage(look)
	for i, s := range selected {
		if i > 0 {
			p.text = append(p.text, "\r\n"...)
		}
		p.text = append(p.text, "# "+s.title+"\r\n"...)
		s.write(p)
	}
	return p.text
}
