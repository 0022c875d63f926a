// Package cluster reads what a Redis Cluster says of itself: which primary has
// which slots, and where to take a request that a node has turned away. A
// request that got a Redirect was not carried out, so it may be sent again.
//
//	layout, err := cluster.Discover(conn, addr)
//	redirect := cluster.Redirected(reply)
package cluster

import (
	"bytes"
	"net"
	"slices"
	"strconv"
	"strings"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/ring"
)

// Kind is why a node turned a request away.
type Kind uint8

// The kinds.
const (
	// None means that the reply is the request's own.
	None Kind = iota
	// Moved means that another node owns the slot.
	Moved
	// Ask means that the slot is migrating, and the keys are no longer here.
	Ask
	// TryAgain means that a migration has moved only some of the keys.
	TryAgain
	// Down means that the cluster, or the slot, is not being served.
	Down
)

// Redirect is a node's refusal of a request.
type Redirect struct {
	Kind       Kind
	host, port string
}

// Redirected looks at a node's replies to one command or to one transaction,
// which a redirect of any of its commands aborts. It accepts only the node's own
// wording, so that the errors of a script pass as they are.
func Redirected(replies []byte) Redirect {
	for len(replies) > 0 && (replies[0] == '+' || replies[0] == '-') {
		line, rest, _ := bytes.Cut(replies, []byte("\r\n"))
		if line[0] == '-' {
			if r := parseRedirect(string(line[1:])); r.Kind != None {
				return r
			}
		}
		replies = rest
	}
	return Redirect{}
}

func parseRedirect(text string) Redirect {
	switch text {
	case "TRYAGAIN Multiple keys request during rehashing of slot":
		return Redirect{Kind: TryAgain}
	case "CLUSTERDOWN The cluster is down", "CLUSTERDOWN Hash slot not served",
		"CLUSTERDOWN The cluster is down and only accepts read commands":
		return Redirect{Kind: Down}
	}
	words := strings.SplitN(text, " ", 4)
	if len(words) != 3 || words[0] != "MOVED" && words[0] != "ASK" {
		return Redirect{}
	}
	host, port, ok := splitAddr(words[2])
	if slot, err := strconv.ParseUint(words[1], 10, 16); !ok || err != nil || slot >= ring.SlotCount {
		return Redirect{}
	} else if words[0] == "ASK" {
		return Redirect{Ask, host, port}
	}
	return Redirect{Moved, host, port}
}

// Target returns where a Moved or an Ask from the node at addr points.
func (r Redirect) Target(addr string) string { return joinAddr(r.host, r.port, addr) }

// splitAddr takes an address as Redis writes it: IPv6 has no brackets.
func splitAddr(addr string) (host, port string, ok bool) {
	i := strings.LastIndexByte(addr, ':')
	n, err := strconv.ParseUint(addr[i+1:], 10, 16)
	return addr[:max(i, 0)], addr[i+1:], i >= 0 && err == nil && n > 0
}

// joinAddr takes an unknown host to be that of the node which was asked.
func joinAddr(host, port, asked string) string {
	if host == "" || host == "?" {
		host, _, _ = net.SplitHostPort(asked)
	}
	return net.JoinHostPort(host, port)
}

var askingRequest = resp.Request("ASKING")

// Asking returns a command or a transaction as the target of an Ask must get
// it. That has one more reply, which AfterAsking takes off.
func Asking(frame []byte) []byte { return slices.Concat(askingRequest, frame) }

// AfterAsking returns the replies to the frame that Asking was given.
func AfterAsking(replies []byte) []byte {
	_, rest := resp.Cut(replies)
	return rest
}
