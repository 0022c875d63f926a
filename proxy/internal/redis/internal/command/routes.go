package command

import "strings"

// Route is how the proxy carries a command out.
type Route uint8

// The routes.
const (
	// Refused commands would reconfigure or stop a node, or disturb a shared link.
	Refused Route = iota
	// Keyed commands go to the one node of their keys.
	Keyed
	// Split commands go to each of their keys' nodes.
	Split
	// Script commands are Keyed, and bring their script along if the node may lack it.
	Script
	// Blocking commands are Keyed, and may wait for another client.
	Blocking
	// EveryNode commands go to all nodes, whose replies are merged.
	EveryNode
	// AnyNode commands get the same answer from every node.
	AnyNode
	// Report commands describe the pool as one server, from what its nodes say and the proxy has counted.
	Report
	// Local commands are answered by the proxy.
	Local
	// Aside commands are too, from what all its workers know, and so on a task.
	Aside
	// Connection commands change how the proxy treats the client's later ones.
	Connection
	// NoCluster commands get the error of a Redis that is not in a cluster.
	NoCluster
)

// routes holds the exceptions to the rule that a command with keys is Keyed
// and one without is Refused. Subcommands follow a command that is listed.
var routes = map[Route]string{
	Refused:  "migrate restore-asking",
	Keyed:    "publish",
	Split:    "mget mset del unlink exists touch",
	Script:   "eval eval_ro evalsha evalsha_ro",
	Blocking: "blpop brpop brpoplpush blmove blmpop bzpopmin bzpopmax bzmpop xread xreadgroup",
	EveryNode: `scan keys dbsize randomkey flushdb flushall
		script|load script|exists script|flush script|kill
		function|load function|delete function|flush function|restore function|kill`,
	Report: `info lastsave module|list config|get config|set config|resetstat
		latency|latest latency|history latency|reset latency|histogram`,
	AnyNode: `command pubsub function|list function|dump function|stats config|help latency|help module|help
		client|help function|help memory|help object|help script|help slowlog|help xgroup|help xinfo|help`,
	Local: `ping echo time role unwatch wait waitaof client|id client|getname client|setname client|setinfo
		client|getredir client|trackinginfo acl|whoami acl|cat acl|help`,
	Aside: `client|info client|list client|kill client|unblock slowlog|get slowlog|len slowlog|reset
		acl|users acl|list acl|getuser acl|log acl|dryrun`,
	Connection: `auth hello select reset quit multi exec discard watch client|tracking client|caching client|reply monitor
		subscribe psubscribe ssubscribe unsubscribe punsubscribe sunsubscribe`,
	NoCluster: "cluster asking readonly readwrite",
}

// Miss is what a read answers when its key does not exist.
type Miss uint8

// The misses.
const (
	NoMiss    Miss = iota // the command always reports a failure
	Null                  // a missing string
	Nulls                 // one for each argument after the name
	FieldNull             // one for each argument after the key
	Zero
	NoTTL // -2
	NoType
	EmptyString
	EmptyArray
	EmptyMap
	EmptySet
)

var misses = map[Miss]string{
	Null:        "get hget lindex zscore dump",
	Nulls:       "mget",
	FieldNull:   "hmget zmscore",
	Zero:        "exists touch strlen getbit bitcount hexists hlen hstrlen llen scard sismember zcard zcount zlexcount xlen",
	NoTTL:       "ttl pttl expiretime pexpiretime",
	NoType:      "type",
	EmptyString: "getrange substr",
	EmptyArray: `hkeys hvals lrange xrange xrevrange
		zrange zrangebylex zrangebyscore zrevrange zrevrangebylex zrevrangebyscore`,
	EmptyMap: "hgetall",
	EmptySet: "smembers",
}

// alsoWrite lists what Redis does not flag as a write, yet must reach a
// primary and must never be sent twice.
const alsoWrite = "eval evalsha fcall publish spublish"

func correct(byName map[string]*Spec) {
	byName["publish"].keys = firstArgument // a channel is placed like a key
	for _, spec := range byName {
		if spec.keys != (layout{}) {
			spec.Route = Keyed
		}
	}
	for route, names := range routes {
		for name := range strings.FieldsSeq(names) {
			byName[name].Route = route
			for _, sub := range byName[name].subcommands {
				sub.Route = route
			}
		}
	}
	for miss, names := range misses {
		for name := range strings.FieldsSeq(names) {
			byName[name].Miss = miss
		}
	}
	for name := range strings.FieldsSeq(alsoWrite) {
		byName[name].Write = true
	}
	for name := range strings.FieldsSeq("get getdel getex mget hget hgetall") {
		byName[name].Lookup = true
	}
	for name := range strings.FieldsSeq("hscan sscan zscan") {
		byName[name].Cursor = true
	}
	for _, spec := range byName {
		spec.Simple = spec.Route == Keyed && spec.keys == firstArgument && !spec.Cursor && spec.Name != "move" && spec.Name != "publish"
	}
}
