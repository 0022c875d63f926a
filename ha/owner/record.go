package owner

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
)

// The limits of a record. One that passes them counts as unreadable.
const (
	maxRecordSize = 512 << 10
	maxPeers      = 64
)

// maxNodesText is how many bytes of one record may go to listing nodes.
const maxNodesText = 2 << 10

// unknownCluster stands for the writer of a record that cannot be read.
const unknownCluster = "unknown"

// record is the value of router.OwnerKey and of router.RivalKey. Add fields,
// and never rename one: other releases read it.
type record struct {
	tenure
	// Version is that of the topology.
	Version uint64 `json:"version"`
	// Pools are those that use this database of this server. A proxy with no
	// data directory lists none.
	Pools []poolRecord `json:"pools,omitempty"`
	// Peers are the addresses to --join. A proxy that stands alone has none.
	Peers []string `json:"peers,omitempty"`
	// TookOver and FlagUsedBy are from the cluster's ledger.
	TookOver   []tenure `json:"took_over,omitempty"`
	FlagUsedBy []string `json:"flag_used_by,omitempty"`
	Writer     process  `json:"writer"`

	// Written is the writer's time of day. It makes each record differ from the
	// last, and is never compared with a clock.
	Written string `json:"written"`
	// Server is the server process that took the write, and Uptime its age in
	// seconds then. They give the record an age on that server's own clock.
	Server string `json:"server,omitempty"`
	Uptime int64  `json:"uptime,omitempty"`
}

// tenure is a cluster between two of its take-overs. Consent to replace an owner
// is for one tenure, so it lapses if that owner takes the servers back.
type tenure struct {
	Cluster   string `json:"cluster"`
	TakeOvers uint64 `json:"take_overs,omitempty"`
}

// name returns the tenure as --take-over takes it.
func (t tenure) name() string {
	if t.TakeOvers == 0 {
		return t.Cluster
	}
	return fmt.Sprintf("%s.%d", t.Cluster, t.TakeOvers)
}

// among reports whether this tenure, or a later one of its cluster, is listed.
func (t tenure) among(list []tenure) bool {
	return slices.ContainsFunc(list, func(o tenure) bool { return o.Cluster == t.Cluster && o.TakeOvers >= t.TakeOvers })
}

type poolRecord struct {
	Name string `json:"name"`
	// Placement is the pool's digest.
	Placement string `json:"placement"`
	// Moving means that the placement may have changed since this was written.
	Moving bool `json:"moving,omitempty"`
	// Nodes is for an operator to read, and is left out if it would pass maxNodesText.
	Nodes string `json:"nodes,omitempty"`
}

// addPool lists a pool, with its nodes if there is room for them.
func (r *record) addPool(entry poolRecord) {
	size := len(entry.Nodes)
	for _, p := range r.Pools {
		if p.Name == entry.Name {
			return
		}
		size += len(p.Nodes)
	}
	if size > maxNodesText {
		entry.Nodes = ""
	}
	r.Pools = append(r.Pools, entry)
}

// nodeLines returns a line for each pool whose nodes the record lists.
func (r *record) nodeLines() (lines string) {
	for _, p := range r.Pools {
		if p.Nodes != "" && len(p.Nodes) <= maxNodesText {
			lines += fmt.Sprintf("Its pool %.250q had the nodes %q.\n", p.Name, p.Nodes)
		}
	}
	return lines
}

// places reports whether the record's cluster has a pool, under any name, that
// certainly has that digest.
func (r *record) places(digest string) bool {
	return slices.ContainsFunc(r.Pools, func(p poolRecord) bool { return p.Placement == digest && !p.Moving })
}

// placesAll reports whether places is true of each of the other's pools.
func (r *record) placesAll(other *record) bool {
	return !slices.ContainsFunc(other.Pools, func(p poolRecord) bool { return !r.places(p.Placement) })
}

// owner names the record's writer for an operator.
func (r *record) owner() string {
	switch {
	case r.Cluster == unknownCluster:
		return "an owner whose record cannot be read"
	case len(r.Peers) > 0:
		return fmt.Sprintf("another cluster (%s, with peers at %s)", r.Cluster, strings.Join(r.Peers, ","))
	}
	return fmt.Sprintf("another cluster (%s, a proxy that stands alone as process %d on host %.64q)", r.Cluster, r.Writer.PID, r.Writer.Host)
}

// Whatever goes into a key or into a suggested command must match these.
var (
	validCluster = regexp.MustCompile(`^[\w-]{1,64}$`)
	validPeer    = regexp.MustCompile(`^[\w.:\[\]%-]{1,255}$`)
)

// parse never fails: a value that is no record still shows that the server is
// someone's, perhaps a newer release's.
func parse(value []byte) *record {
	r := new(record)
	if len(value) > maxRecordSize || json.Unmarshal(value, r) != nil || !validCluster.MatchString(r.Cluster) ||
		len(r.Peers) > maxPeers || slices.ContainsFunc(r.Peers, func(addr string) bool { return !validPeer.MatchString(addr) }) {
		return &record{tenure: tenure{Cluster: unknownCluster}}
	}
	return r
}

func (r *record) encode() string {
	value, _ := json.Marshal(r) // it has only text and numbers
	return string(value)
}
