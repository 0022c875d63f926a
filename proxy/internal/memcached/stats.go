package memcached

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	backendproto "ringproxy/internal/protocol"
	"ringproxy/proxy/internal/wire"
)

var (
	started = time.Now()

	// statGroups are the arguments of stats that make sense for a whole pool.
	statGroups = []string{"", "items", "slabs", "settings", "reset"}

	// levels are the figures that do not add up over nodes. The pool's is the
	// largest. Those of a slab class are named without their prefix.
	levels = []string{
		"pointer_size", "hash_power_level", "hash_is_expanding", "accepting_conns",
		"slab_reassign_running", "lru_crawler_running", "active_slabs",
		"chunk_size", "chunks_per_page", "age", "age_hot", "age_warm", "evicted_time",
	}
)

type stat struct{ name, value string }

// textStats reads: stats [GROUP].
func (s *session) textStats(words [][]byte, c *wire.Command) {
	var group string
	if len(words) > 1 {
		group = string(words[1])
	}
	if !slices.Contains(statGroups, group) {
		s.answer(c, 0, replyError)
		return
	}
	c.Action, c.Task = wire.Run, func(ctx context.Context) (reply []byte) {
		stats, err := poolStats(ctx, s.peer, group)
		if err != nil {
			return appendError(nil, err)
		}
		if group == "reset" {
			return []byte("RESET\r\n")
		}
		for _, st := range stats {
			reply = fmt.Appendf(reply, "STAT %s %s\r\n", st.name, st.value)
		}
		return append(reply, replyEnd...)
	}
}

func binaryStats(ctx context.Context, peer wire.Peer, request header) (reply []byte) {
	group := string(request.key())
	if !slices.Contains(statGroups, group) {
		return request.appendStatus(nil, statusNotFound, statusText(statusNotFound))
	}
	stats, err := poolStats(ctx, peer, group)
	if err != nil {
		return request.appendStatus(nil, errorStatus(err), err.Error())
	}
	for _, st := range append(stats, stat{}) { // an empty packet ends the list
		p := request.reply(statusOK)
		p.key, p.value = []byte(st.name), []byte(st.value)
		reply = p.appendTo(reply)
	}
	return reply
}

// poolStats asks every node for a group of statistics, and adds up those of
// the nodes that answer. Settings are those of the first.
func poolStats(ctx context.Context, peer wire.Peer, group string) ([]stat, error) {
	permit, err := peer.Admit(ctx, wire.Access{})
	if err != nil {
		return nil, err
	}
	routes := permit.Routes()
	var requests []wire.Request
	for _, node := range serving(routes) {
		frame := []byte(strings.TrimSpace("stats "+group) + crlf)
		requests = append(requests, wire.Request{Node: node, Mode: textMode, Frame: frame, Shape: shapeStats})
	}
	results := permit.Send(requests...)
	_ = permit.Release(false) // statistics are as good under old routes

	var total statTotal
	answered, err := 0, errors.New("the nodes do not keep these statistics")
	for _, result := range results {
		if result.Err != nil {
			err = result.Err
		} else if !backendproto.IsErrorLine(result.Reply) {
			if answered++; answered == 1 || group != "settings" {
				total.addReply(result.Reply)
			}
		}
	}
	if answered == 0 {
		return nil, err
	}
	if group == "" {
		total.set("pid", strconv.Itoa(os.Getpid()))
		total.set("uptime", strconv.Itoa(int(time.Since(started).Seconds())))
		total.set("time", strconv.FormatInt(time.Now().Unix(), 10))
		total.set("version", version)
		total.set("pool_nodes", strconv.Itoa(len(routes.Pool.Nodes)))
		total.set("pool_nodes_answering", strconv.Itoa(answered))
	}
	return total.stats, nil
}

// statTotal adds up statistics by name, in the order first seen.
type statTotal struct {
	stats []stat
	index map[string]int
}

func (t *statTotal) addReply(reply []byte) {
	for line := range strings.Lines(string(reply)) {
		if name, value, ok := backendproto.ParseStat(line); ok {
			if i, seen := t.index[name]; seen {
				value = combine(name, t.stats[i].value, value)
			}
			t.set(name, value)
		}
	}
}

func (t *statTotal) set(name, value string) {
	if i, seen := t.index[name]; seen {
		t.stats[i].value = value
		return
	}
	if t.index == nil {
		t.index = map[string]int{}
	}
	t.index[name] = len(t.stats)
	t.stats = append(t.stats, stat{name, value})
}

// combine returns one value for two nodes' values of a statistic.
func combine(name, a, b string) string {
	if strings.HasPrefix(name, "rusage_") {
		x, _ := strconv.ParseFloat(a, 64)
		y, _ := strconv.ParseFloat(b, 64)
		return strconv.FormatFloat(x+y, 'f', 6, 64)
	}
	x, errX := strconv.ParseUint(a, 10, 64)
	y, errY := strconv.ParseUint(b, 10, 64)
	switch {
	case errX != nil || errY != nil:
		return a
	case slices.Contains(levels, name[strings.LastIndexByte(name, ':')+1:]):
		return strconv.FormatUint(max(x, y), 10)
	default:
		return strconv.FormatUint(x+y, 10)
	}
}
