package keyspace

import (
	"fmt"
	"time"
)

// ReplicaRefusal is the error for a server that is to receive keys, and is a replica.
func ReplicaRefusal(addr string) error {
	return fmt.Errorf("server %s is a replica, so it cannot receive keys; if nothing needs it as one, run REPLICAOF NO ONE on it, and repeat the change with --flush", addr)
}

// Replicating reports whether the server is a replica in touch with its primary.
func (r *Redis) Replicating() (bool, error) {
	info, err := r.info("replication")
	return info["master_link_status"] == "up", err
}

// AwaitReplica returns once a replica has all that r had at the call. It fails
// if the replica makes no progress for as long as a server may be silent.
func (r *Redis) AwaitReplica(replica *Redis) error {
	primary, err := r.info("replication")
	if err != nil {
		return err
	}
	want := primary.Int("master_repl_offset")
	for best, advanced := int64(0), time.Now(); time.Since(advanced) < r.socket.waitLimit; time.Sleep(time.Millisecond) {
		info, err := replica.info("replication")
		if err != nil {
			return err
		}
		have := info.Int("slave_repl_offset")
		switch {
		case info["master_link_status"] != "up" || info["master_replid"] != primary["master_replid"]:
		case have >= want:
			return nil
		case have > best:
			best, advanced = have, time.Now()
		}
	}
	return fmt.Errorf("replica %s does not keep up with server %s", replica.addr, r.addr)
}
