package memcached

// Many clients read a reply to stats until its END, or its empty packet, and take no notice of an
// error. So wherever memcached sends a list, the proxy does too, and puts any failure in that list.

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	backendproto "ringproxy/internal/protocol"
	"ringproxy/proxy/internal/wire"
)

// statLists make the lists of STAT lines, by the word after stats.
var statLists = map[string]func(context.Context, wire.Peer) ([]stat, error){
	"":              generalStats,
	"items":         summedStats("items"),
	"slabs":         summedStats("slabs"),
	"settings":      settingStats,
	"sizes":         sizeStats,
	"sizes_enable":  refuseSizes,
	"sizes_disable": refuseSizes,
	"extstore":      extstoreStats,
}

const (
	refusedChange = "ringproxy does not change the nodes' settings; send this to each node"
	detailUsage   = "CLIENT_ERROR usage: stats detail on|off|dump\r\n"
)

var errNotKept = errors.New("the nodes do not keep these statistics")

// textStats reads: stats [GROUP [ARGUMENT...]]. As in memcached, further words are ignored.
func (s *session) textStats(words [][]byte, c *wire.Command) {
	word := func(i int) string {
		if i < len(words) {
			return string(words[i])
		}
		return ""
	}
	run := func(task wire.Task) { c.Action, c.Task = wire.Run, task }
	r := s.rights // for the task
	switch group, a := word(1), statsAction(word(1), word(2)); {
	case !r.may(a) && group == "reset":
		s.deny(c, 0, a)
	case !r.may(a):
		s.answer(c, 0, string(orFailure(nil, r.denial(a))))
	case group == "conns":
		run(func(context.Context) []byte { return appendStats(nil, connectionStats(s.peer, &r)) })
	case statLists[group] != nil:
		run(func(ctx context.Context) []byte { return appendStats(nil, listStats(ctx, s.peer, group)) })
	case group == "reset":
		run(func(ctx context.Context) []byte {
			if err := resetStats(ctx, s.peer); err != nil {
				return appendError(nil, err)
			}
			return []byte("RESET\r\n")
		})
	case group == "detail" && word(2) == "dump":
		run(func(ctx context.Context) []byte { return orFailure(dumpPrefixes(ctx, s.peer, &r)) })
	case group == "detail" && (word(2) == "on" || word(2) == "off"):
		s.answer(c, 0, "CLIENT_ERROR "+refusedChange+crlf)
	case group == "detail":
		s.answer(c, 0, detailUsage)
	case group == "cachedump":
		class, limit, refusal := parseCachedump(word(2), word(3))
		if refusal != "" {
			s.answer(c, 0, refusal)
			return
		}
		run(func(ctx context.Context) []byte { return orFailure(dumpItems(ctx, s.peer, &r, class, limit)) })
	default:
		s.answer(c, 0, replyError)
	}
}

// statsAction returns what a group of stats needs. Every user may have the sums, which name no key or client.
func statsAction(group, argument string) action {
	switch {
	case group == "cachedump", group == "detail" && argument == "dump":
		return listing
	case group == "conns", group == "reset":
		return managing
	}
	return 0
}

func binaryStats(ctx context.Context, peer wire.Peer, r *rights, request header) (reply []byte) {
	var stats []stat
	group := string(request.key())
	first, argument, _ := strings.Cut(group, " ")
	switch a := statsAction(first, argument); {
	case !r.may(a) && group == "reset":
		return request.appendStatus(nil, statusAuth, r.denial(a).Error())
	case !r.may(a):
		stats = []stat{failureStat(r.denial(a))}
	case statLists[group] != nil && group != "extstore": // memcached has that, like conns, only as text
		stats = listStats(ctx, peer, group)
	case group == "reset":
		if err := resetStats(ctx, peer); err != nil {
			return request.appendStatus(nil, errorStatus(err), err.Error())
		}
	case group == "detail dump":
		dump, err := dumpPrefixes(ctx, peer, r)
		if stats = []stat{{"detailed", string(dump)}}; err != nil {
			stats = []stat{failureStat(err)}
		}
	case group == "detail on", group == "detail off":
		stats = []stat{failureStat(errors.New(refusedChange))}
	default:
		return request.appendStatus(nil, statusNotFound, statusText(statusNotFound))
	}
	for _, st := range append(stats, stat{}) { // an empty packet ends the list
		p := request.reply(statusOK)
		p.key, p.value = []byte(st.name), []byte(st.value)
		reply = p.appendTo(reply)
	}
	return reply
}

func listStats(ctx context.Context, peer wire.Peer, group string) []stat {
	stats, err := statLists[group](ctx, peer)
	if err != nil {
		stats = append(stats, failureStat(err))
	}
	return stats
}

func failureStat(err error) stat { return stat{"error", err.Error()} }

func appendStats(dst []byte, stats []stat) []byte {
	for _, st := range stats {
		dst = fmt.Appendf(dst, "STAT %s %s\r\n", st.name, st.value)
	}
	return append(dst, replyEnd...)
}

func orFailure(reply []byte, err error) []byte {
	if err != nil {
		return appendStats(nil, []stat{failureStat(err)})
	}
	return reply
}

// askStats asks every node for a group, and returns the replies of those that have it. It fails if none does.
func askStats(ctx context.Context, peer wire.Peer, group string) (replies [][]byte, err error) {
	permit, err := peer.Admit(ctx, wire.Access{})
	if err != nil {
		return nil, err
	}
	var requests []wire.Request
	for _, node := range serving(permit.Routes()) {
		frame := []byte(strings.TrimSpace("stats "+group) + crlf)
		requests = append(requests, wire.Request{Node: node, Mode: textMode, Frame: frame, Shape: shapeStats})
	}
	results := permit.Send(requests...)
	_ = permit.Release(false) // statistics are as good under old routes

	err = errNotKept
	for _, result := range results {
		if result.Err != nil {
			err = result.Err
		} else if !backendproto.IsErrorLine(result.Reply) {
			replies = append(replies, result.Reply)
		}
	}
	if replies == nil {
		return nil, err
	}
	return replies, nil
}

func addUp(replies [][]byte) (total statTotal) {
	for _, reply := range replies {
		total.addReply(reply)
	}
	return total
}

func summedStats(group string) func(context.Context, wire.Peer) ([]stat, error) {
	return func(ctx context.Context, peer wire.Peer) ([]stat, error) {
		replies, err := askStats(ctx, peer, group)
		return addUp(replies).stats, err
	}
}

func generalStats(ctx context.Context, peer wire.Peer) ([]stat, error) {
	replies, err := askStats(ctx, peer, "")
	total := addUp(replies)
	describeProxy(&total, peer.Pool())
	routes, _ := peer.Routes()
	total.set("pool_nodes", strconv.Itoa(len(routes.Pool.Nodes)))
	total.set("pool_nodes_answering", strconv.Itoa(len(replies)))
	return total.stats, err
}

// settingStats gives those of the first node that answers.
func settingStats(ctx context.Context, peer wire.Peer) ([]stat, error) {
	replies, err := askStats(ctx, peer, "settings")
	total := addUp(replies[:min(len(replies), 1)])
	describeListener(&total, peer.Pool())
	return total.stats, err
}

// sizeStats counts as disabled unless every node keeps sizes, since a part would pass for the whole.
func sizeStats(ctx context.Context, peer wire.Peer) ([]stat, error) {
	replies, err := askStats(ctx, peer, "sizes")
	total := addUp(replies)
	if i, found := total.index["sizes_status"]; found {
		return total.stats[i : i+1], nil
	}
	return total.inOrderOfNumber(), err
}

// refuseSizes has the form in which memcached itself declines.
func refuseSizes(context.Context, wire.Peer) ([]stat, error) {
	return []stat{{"sizes_status", "error"}, {"sizes_error", refusedChange}}, nil
}

// extstoreStats lists the pages of all nodes, each node's numbered on from those before.
func extstoreStats(ctx context.Context, peer wire.Peer) (stats []stat, err error) {
	replies, err := askStats(ctx, peer, "extstore")
	next := 0
	for _, reply := range replies {
		first := next
		for line := range strings.Lines(string(reply)) {
			name, value, _ := backendproto.ParseStat(line)
			digits, field, _ := strings.Cut(name, ":")
			if page, err := strconv.Atoi(digits); err == nil {
				stats, next = append(stats, stat{fmt.Sprint(first+page, ":", field), value}), max(next, first+page+1)
			}
		}
	}
	return stats, err
}

func resetStats(ctx context.Context, peer wire.Peer) error {
	if _, err := askStats(ctx, peer, "reset"); err != nil {
		return err
	}
	resetConnections(peer.Pool())
	return nil
}
