package peer

import "fmt"

// The versions of the protocol that this release speaks. A release that brings
// a new one goes on speaking the last, so adjacent releases work together.
const (
	oldestVersion = 1
	// VersionStamps has the frames of version 1. To speak it is to promise to
	// keep every field of a topology of router.FormatStamps.
	VersionStamps = 2
	newestVersion = VersionStamps
)

// ErrOutdated is the ErrRefused for a member that speaks less than Require asks.
var ErrOutdated = fmt.Errorf("%w: it runs an older release than the cluster now needs; upgrade it", ErrRefused)

// callerOutdated is what the older release shows to its operator.
const callerOutdated = "the cluster has moved on to a format that this proxy's release does not know; upgrade this proxy"

// Require shuts out, for good, the members that do not speak a version. Once it
// returns, no call goes to one of them, and nothing comes from one. Strangers
// are still answered, so that they can be told why they cannot join.
func (n *Node) Require(version int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if int64(version) <= n.required.Load() {
		return
	}
	n.required.Store(int64(version))
	for c := range n.open {
		if c.version != 0 && c.version < version {
			_ = c.socket.Close()
			delete(n.open, c)
		}
	}
}

// holdToVersion closes a new connection if its version is too old, and otherwise
// leaves it for a later Require to find.
func (n *Node) holdToVersion(c *conn, version int) error {
	n.mu.Lock()
	c.version = version
	outdated := int64(version) < n.required.Load()
	n.mu.Unlock()
	if outdated {
		_ = c.Close()
		return ErrOutdated
	}
	return nil
}
