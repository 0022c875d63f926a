package move

import (
	"fmt"

	"github.com/dustin/go-humanize"

	"ringproxy/internal/keyspace"
)

const (
	// A move leaves clients one part in headroomShare of a receiver's limit, and at
	// least leastHeadroom if that is no more than a quarter.
	headroomShare = 20
	leastHeadroom = 1 << 20
)

func headroom(limit int64) int64 { return max(limit/headroomShare, min(leastHeadroom, limit/4)) }

// shortage says why a server has no room for a load with some bytes to spare, or
// returns "". One that is given nothing has room, however full it is.
func shortage(addr string, memory keyspace.Memory, load *keyspace.Load, spare int64) string {
	more := load.Bytes()
	if memory.Limit == 0 || more <= 0 || memory.Used+more <= memory.Limit-spare && memory.HasPages(load) {
		return ""
	}
	figures := fmt.Sprintf("server %s holds %s and would be given %s, which makes %s; its limit is %s",
		addr, inBytes(memory.Used), inBytes(more), inBytes(memory.Used+more), inBytes(memory.Limit))
	switch {
	case memory.Used+more > memory.Limit:
		return figures
	case memory.Used+more > memory.Limit-spare:
		return figures + ", of which " + inBytes(spare) + " is kept free for clients"
	}
	return figures + ", but too little of that is in slab pages that are free for items of these sizes. " +
		"memcached frees emptied pages slowly, so if it has just lost its items, wait a minute or restart it"
}

// shortage allows for what --allow-eviction lets a server evict. lasting is the part
// of the load that has no deadline.
func (f *fleet) shortage(addr string, memory keyspace.Memory, load, lasting *keyspace.Load, spare int64) string {
	switch {
	case !f.options.AllowEviction || !memory.Evicts:
		return shortage(addr, memory, load, spare)
	case memory.EvictsAny:
		return ""
	}
	why := shortage(addr, memory.Lasting(), lasting, spare)
	if why != "" {
		why += "; that is an estimate for the keys with no deadline, which its policy never evicts"
	}
	return why
}

// evictionHelps reports whether --allow-eviction is worth suggesting for a server.
func (f *fleet) evictionHelps(memory keyspace.Memory) bool {
	return memory.Evicts && !f.options.AllowEviction
}

func inBytes(n int64) string { return humanize.IBytesN(uint64(max(n, 0)), 3) }

// roomAdvice says what to do about servers with too little room, which do or do not all evict.
func roomAdvice(evict bool) string {
	if evict {
		return "raise the limit, or share the keys among more nodes; to go ahead and have keys evicted, pass --allow-eviction"
	}
	return "raise the limit, or share the keys among more nodes; --allow-eviction does not help a server that cannot evict enough, which would refuse clients' writes"
}
