package keyspace

import "ringproxy/internal/lastcopy"

// AnnounceLastCopy tells the proxies' subscribers that a move has made the last copy
// of an epoch. They can do without that, so a server may refuse it. A broken
// connection fails the next call.
func (r *Redis) AnnounceLastCopy(marker string, epoch uint64) {
	_, _ = r.try(anyDatabase, "PUBLISH", lastcopy.Channel, lastcopy.Notice(marker, epoch))
}
