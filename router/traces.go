package router

import "strconv"

// Besides their reserved keys, these are the names that the proxies leave on a Redis.

// ReplicationUser is whom the replicas of a cluster's nodes log in as.
const ReplicationUser = "ringproxy-replication"

// ConnectionPrefix starts the name of every connection that serves clients.
const ConnectionPrefix = "ringproxy-"

// ConnectionName returns the name of a process's connections for a pool with that database.
func ConnectionName(database int, process string) string {
	return ConnectionPrefix + strconv.Itoa(database) + "-" + process
}

// LiveliestIdle is the most seconds for which a running proxy leaves those connections silent,
// with room to spare. The connections of a host that has crashed stay listed for minutes.
const LiveliestIdle = 5
