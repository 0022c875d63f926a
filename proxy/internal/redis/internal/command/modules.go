package command

import (
	"slices"
	"strings"

	"ringproxy/proxy/internal/redis/internal/resp"
)

// Some commands of well-known modules do more than they declare. Taken at their word, they
// would answer from one node's share of the data, or hold up a shared link.

var mergeKeys = []KeyRule{{Begin: 1, Step: 1}, {Begin: 2, Counted: true, First: 1, Step: 1}}

// trueKeys has the commands that declare only their first key, in some or all releases.
var trueKeys = map[string][]KeyRule{
	"json.mget":     {{Begin: 1, Last: -2, Step: 1}},
	"json.debug":    {{Begin: 2, Step: 1}},
	"cms.merge":     mergeKeys,
	"tdigest.merge": mergeKeys,
	"ts.deleterule": {{Begin: 1, Last: 1, Step: 1}},
}

var unfit = map[string]string{
	"ts.mget": needsAllOf, "ts.mrange": needsAllOf, "ts.mrevrange": needsAllOf, "ts.queryindex": needsAllOf, "ts.querylabels": needsAllOf,
	"ts.createrule": "writes to its source would then change another key unseen, and a move could lose that",
}

func (d *Description) correct() {
	// Some builds of RediSearch declare an index's name as a key. Only its suggestions are in keys.
	searches := strings.HasPrefix(strings.TrimPrefix(d.Name, "_"), "ft.") && !strings.HasPrefix(d.Name, "ft.sug")
	switch {
	case searches:
		d.Refusal = needsAllOf
	case unfit[d.Name] != "":
		d.Refusal = unfit[d.Name]
	case trueKeys[d.Name] != nil:
		d.Keys, d.Refusal = trueKeys[d.Name], ""
	}
}

// blocksUnflagged reports whether a command may block with the option BLOCK, and does not say so.
func blocksUnflagged(name string) bool { return name == "ts.read" }

func asksToBlock(args [][]byte) bool {
	return slices.ContainsFunc(args[min(2, len(args)):], func(arg []byte) bool { return resp.Is(arg, "block") })
}
