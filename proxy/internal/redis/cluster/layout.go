package cluster

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"ringproxy/internal/protocol"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/ring"
	"ringproxy/router"
)

// Layout is a cluster as one of its nodes sees it.
type Layout struct {
	// Placement has the primaries, named by address and in that order, so that
	// all proxies agree on it. A slot that nobody serves is given to a
	// neighbour, which will say so. A cluster lists only the replicas in service.
	router.Placement
	// Serving is false if the node finds the cluster down, or is cut off from it.
	Serving bool
}

var questions = slices.Concat(resp.Request("CLUSTER", "SLOTS"), resp.Request("CLUSTER", "NODES"), resp.Request("CLUSTER", "INFO"))

// Discover asks the node at addr, on a connection that speaks RESP2.
func Discover(conn wire.Conn, addr string) (Layout, error) {
	if err := conn.Send(questions); err != nil {
		return Layout{}, err
	}
	var replies [3]protocol.Reply
	for i := range replies {
		frame, err := conn.Receive(0)
		if err == nil {
			replies[i], err = protocol.ParseReply(frame)
		}
		if err != nil {
			return Layout{}, err
		}
	}
	return parseLayout(addr, replies[0], replies[1], replies[2])
}

var errMalformed = errors.New("the reply to CLUSTER SLOTS is malformed")

// parseLayout needs only the reply to CLUSTER SLOTS to be a success.
func parseLayout(asked string, slots, nodes, info protocol.Reply) (Layout, error) {
	if slots.Failed() {
		return Layout{}, fmt.Errorf("CLUSTER SLOTS: %s", slots.Text)
	}
	l := Layout{Serving: protocol.ParseInfo(string(info.Text)).Get("cluster_state") != "fail"}
	l.Distribution = ring.Slots
	replicas, named := map[string][]string{}, false
	for _, entry := range slots.Items {
		r, servers, ok := parseRange(asked, entry)
		if !ok {
			return Layout{}, errMalformed
		}
		host, _, _ := net.SplitHostPort(r.Node)
		named = named || net.ParseIP(host) == nil
		l.Slots, replicas[r.Node] = append(l.Slots, r), slices.Sorted(slices.Values(servers[1:]))
	}
	if len(l.Slots) == 0 {
		return Layout{}, errors.New("the server knows of no slots, so it is not yet part of a cluster")
	}
	for _, addr := range emptyPrimaries(asked, string(nodes.Text), named) {
		if _, known := replicas[addr]; !known {
			replicas[addr] = nil
		}
	}
	for _, addr := range slices.Sorted(maps.Keys(replicas)) {
		l.Nodes = append(l.Nodes, router.Node{Name: addr, Addr: addr, Weight: 1, Replicas: replicas[addr], InSync: replicas[addr]})
	}
	closeGaps(l.Slots)
	_, err := router.NewLocator(l.Placement)
	return l, err
}

// parseRange reads one entry of CLUSTER SLOTS. Its primary is the first server.
func parseRange(asked string, entry protocol.Reply) (r ring.SlotRange, servers []string, ok bool) {
	fields := entry.Items
	if len(fields) < 3 {
		return r, nil, false
	}
	for _, server := range fields[2:] {
		host, port := server.Item(0), server.Item(1)
		if port.Kind != protocol.Integer {
			return r, nil, false
		}
		servers = append(servers, joinAddr(string(host.Text), strconv.FormatInt(port.Int, 10), asked))
	}
	first, last := fields[0], fields[1]
	ok = first.Kind == protocol.Integer && last.Kind == protocol.Integer
	return ring.SlotRange{First: int(first.Int), Last: int(last.Int), Node: servers[0]}, servers, ok
}

// emptyPrimaries returns the live primaries that own no slot, which CLUSTER
// SLOTS leaves out. One has keys as soon as its first slot begins to migrate.
// With named, it prefers their host names.
func emptyPrimaries(asked, nodes string, named bool) (addrs []string) {
	// ID IP:PORT@BUS[,HOSTNAME] FLAGS PRIMARY PING PONG EPOCH LINK SLOT... [MIGRATION]...
	const fixedFields = 8
	for line := range strings.Lines(nodes) {
		fields := strings.Fields(line)
		if len(fields) < fixedFields || len(fields) > fixedFields && fields[fixedFields][0] != '[' {
			continue
		}
		flags := strings.Split(fields[2], ",")
		if !slices.Contains(flags, "master") || slices.ContainsFunc(flags, unusable) {
			continue
		}
		addr, rest, _ := strings.Cut(fields[1], "@")
		host, port, ok := splitAddr(addr)
		if extras := strings.Split(rest, ","); named && len(extras) > 1 {
			host = cmp.Or(extras[1], host)
		}
		if ok {
			addrs = append(addrs, joinAddr(host, port, asked))
		}
	}
	return addrs
}

func unusable(flag string) bool {
	return flag == "fail" || flag == "fail?" || flag == "handshake" || flag == "noaddr"
}

// closeGaps sorts the ranges, and stretches them over the slots between.
func closeGaps(ranges []ring.SlotRange) {
	slices.SortFunc(ranges, func(a, b ring.SlotRange) int { return cmp.Compare(a.First, b.First) })
	end := ring.SlotCount
	for i := len(ranges) - 1; i >= 0; i-- {
		ranges[i].Last, end = max(ranges[i].Last, end-1), ranges[i].First
	}
	ranges[0].First = min(ranges[0].First, 0)
}
