// Package router holds the topology's types and compiles them into the table
// that answers, for each key: which node, whether to hold it, whether to note
// it. It does no I/O, and a Table never changes once built, so goroutines
// share one without locks:
//
//	table, err := router.Compile(topology, router.Options{})
//	routes := table.Pool("sessions")
//	node := routes.Pool.Nodes[routes.Owner([]byte("user:42"))]
//
// The JSON form of a Topology is what the cluster stores: add fields, and
// never rename one.
package router

import (
	"encoding/json"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"ringproxy/ring"
)

// Topology is everything that the proxies of a cluster agree on.
type Topology struct {
	// Cluster is the id of the cluster that keeps this topology. It is empty
	// for one read from a file.
	Cluster string `json:"cluster,omitempty"`
	// Version rises with every committed change.
	Version uint64 `json:"version"`
	// Format is the newest that every proxy of the cluster knows. It never falls.
	Format Format `json:"format,omitempty"`
	VIP    *VIP   `json:"vip,omitempty"`
	Limits Limits `json:"limits"`
	Pools  []Pool `json:"pools"`
	// Records hold what moves, failovers and the VIP must remember across
	// leaders, under keys such as "move/sessions". Routing never reads them.
	Records map[string]json.RawMessage `json:"records,omitempty"`
}

// VIP is an address that one proxy of the cluster holds at a time.
type VIP struct {
	Address   string `json:"address"` // with its prefix length
	Interface string `json:"interface"`
}

// Protocol is what a pool's clients and nodes speak.
type Protocol string

// The protocols.
const (
	Redis     Protocol = "redis"
	Memcached Protocol = "memcached"
	// RedisCluster serves plain Redis clients from a Redis Cluster. The
	// pool's nodes are seed addresses.
	RedisCluster Protocol = "redis-cluster"
)

// Pool is one listening address and the nodes behind it.
type Pool struct {
	Name     string   `json:"name"`
	Protocol Protocol `json:"protocol"`
	// Listen is host:port, or the path of a Unix socket.
	Listen string `json:"listen"`
	// ListenMode is a Unix socket's permission bits; 0 leaves them to umask.
	ListenMode uint32 `json:"listen_mode,omitempty"`
	Placement
	Settings
	Rules []Rule `json:"rules,omitempty"`
	// ReplicationUnstated marks a Redis pool whose file does not mention
	// `replication`, so that a running pool keeps its own. It is never stored.
	ReplicationUnstated bool `json:"-"`
	// CrossNodeUnstated is the same for `cross_node_multi`.
	CrossNodeUnstated bool `json:"-"`

	// Epoch rises with every change of who may serve a key.
	Epoch uint64 `json:"epoch"`
	// LockRound is 0 until the pool's keys are first locked, and rises whenever locks are to
	// be granted without some proxy. One that has not learnt the round's locks serves nothing.
	LockRound uint64 `json:"lock_round,omitempty"`
	// Move is the change of placement under way, if any.
	Move *Move `json:"move,omitempty"`
	// LastMove is the record of that move, or else of the one before.
	LastMove *MoveRecord `json:"last_move,omitempty"`
}

// Placement is all that decides which server a key lives on.
type Placement struct {
	Nodes        []Node            `json:"nodes"`
	Distribution ring.Distribution `json:"distribution"`
	Hash         string            `json:"hash,omitempty"`
	HashTag      string            `json:"hash_tag,omitempty"`
	VNodes       int               `json:"vnodes,omitempty"`
	Slots        []ring.SlotRange  `json:"slots,omitempty"`
	// Together lists key prefixes whose keys all go where the prefix itself
	// would. The longest match wins.
	Together []string `json:"together,omitempty"`
	// TogetherWith gives some of those prefixes the place of another, which has no entry itself.
	TogetherWith map[string]string `json:"together_with,omitempty"`
}

// Node is a share of a pool's keys and the server that has them. Placement
// sees only Name, Weight and Drained.
type Node struct {
	Name   string `json:"name"`
	Addr   string `json:"addr"` // the primary: host:port or a socket path
	Weight int    `json:"weight"`
	// Drained gives the node no keys, whatever its Weight. It is `weight: 0`.
	Drained bool `json:"drained,omitempty"`
	// Replicas are the node's other servers.
	Replicas []string `json:"replicas,omitempty"`

	// InSync lists the replicas that may be promoted. With SyncReplication a
	// write is acknowledged once this many replicas have it.
	InSync []string `json:"in_sync,omitempty"`
	// Ejected sends the node's keys to stand-ins, and notes those written.
	Ejected bool `json:"ejected,omitempty"`
	// Held makes requests for the node's keys wait.
	Held bool `json:"held,omitempty"`
}

// Settings are a pool's options. The zero value of each switch is its default,
// except that a new Redis pool has SyncReplication, and for Pool.CrossNode.
type Settings struct {
	// Timeout bounds a request's wait for a node; 0 means no bound.
	Timeout time.Duration `json:"timeout"`
	// TimeoutUnstated marks the default Timeout of a Redis pool. Unlike a stated one,
	// it gives way to what the proxy can tell of why a server is silent.
	TimeoutUnstated bool `json:"timeout_unstated,omitempty"`

	Database int `json:"database,omitempty"`
	// Databases are those that a Redis pool owns, in order, and include Database.
	// Without them it owns all but those of other pools on the same servers.
	Databases []int `json:"databases,omitempty"`
	// foreign is for Foreign. Compile sets it, and Clone drops it.
	foreign []int

	Rehash bool `json:"rehash,omitempty"` // on_failure: rehash
	// FailureLimit is how many probes in a row must fail before a node counts
	// as down, and RetryTimeout the least time that an ejection lasts. Zero
	// means the default.
	FailureLimit int           `json:"failure_limit,omitempty"`
	RetryTimeout time.Duration `json:"retry_timeout,omitempty"`

	FailedReadsMiss      bool `json:"failed_reads_miss,omitempty"`       // failed_reads: miss
	SyncReplication      bool `json:"sync_replication,omitempty"`        // replication: sync
	PromoteAny           bool `json:"promote_any,omitempty"`             // promote: any
	ReadFromReplicas     bool `json:"read_from_replicas,omitempty"`      // read_from: replicas
	RefuseCrossNodeMulti bool `json:"refuse_cross_node_multi,omitempty"` // cross_node_multi: refuse
	AtomicCrossNode      bool `json:"atomic_cross_node,omitempty"`       // cross_node_multi: atomic
	SplitChosen          bool `json:"split_chosen,omitempty"`            // cross_node_multi: split, rather than split-inherited
	HashLongKeys         bool `json:"hash_long_keys,omitempty"`          // long_keys: hash

	// NearCacheMemory and NearCacheEviction are the size in bytes and the policy
	// of each proxy's near cache.
	NearCacheMemory   int    `json:"near_cache_memory,omitempty"`
	NearCacheEviction string `json:"near_cache_eviction,omitempty"`
	// RecentKeys is how many recently read keys each proxy keeps a record of.
	RecentKeys int `json:"recent_keys,omitempty"`

	// A password is a literal, ${NAME} for an environment variable, or
	// ${file:PATH} for a file with one password a line. Each proxy resolves
	// it for itself.
	Password        string `json:"password,omitempty"`
	BackendUser     string `json:"backend_user,omitempty"`
	BackendPassword string `json:"backend_password,omitempty"`
	TLS             *TLS   `json:"tls,omitempty"`
	BackendTLS      *TLS   `json:"backend_tls,omitempty"`

	// Users are those that clients may log in as. See Accounts.
	Users []User `json:"users,omitempty"`
	// ProxyProtocol has the networks of the balancers whose connections start with a PROXY header.
	ProxyProtocol []netip.Prefix `json:"proxy_protocol,omitempty"`
}

// TLS names PEM files on each proxy's disk, which are reread when they change.
type TLS struct {
	// Cert and Key are required towards clients and optional towards nodes.
	Cert string `json:"cert,omitempty"`
	Key  string `json:"key,omitempty"`
	// CA verifies the other side. Towards clients it makes TLS mutual;
	// towards nodes it replaces the system's roots.
	CA string `json:"ca,omitempty"`
	// ServerName is the name expected of nodes, in place of their host.
	ServerName string `json:"server_name,omitempty"`
}

// Move is a change of placement under way. The pool's own Placement stays
// the authority until To replaces it.
type Move struct {
	// ID names one attempt. Proxies discard their notes when it changes.
	ID uint64    `json:"id"`
	To Placement `json:"to"`
	// Hold makes requests for moving keys wait.
	Hold bool `json:"hold,omitempty"`
	// Participants are the proxies whose notes will be collected. Any other
	// proxy holds its writes to moving keys.
	Participants []string `json:"participants,omitempty"`
}

// Holding reports whether a move is making requests wait.
func (p *Pool) Holding() bool { return p.Move != nil && p.Move.Hold }

// Pool returns the pool of that name, or nil.
func (t *Topology) Pool(name string) *Pool {
	for i := range t.Pools {
		if t.Pools[i].Name == name {
			return &t.Pools[i]
		}
	}
	return nil
}

// Node returns the node of that name, or nil.
func (p *Placement) Node(name string) *Node {
	for i := range p.Nodes {
		if p.Nodes[i].Name == name {
			return &p.Nodes[i]
		}
	}
	return nil
}

// Network returns "unix" for a socket path and "tcp" for any other address.
func Network(addr string) string {
	if strings.Contains(addr, "/") {
		return "unix"
	}
	return "tcp"
}

// Clone returns a copy that shares no memory with t.
func (t Topology) Clone() Topology {
	t.VIP = clonePointer(t.VIP)
	t.Records = maps.Clone(t.Records)
	for key, data := range t.Records {
		t.Records[key] = slices.Clone(data)
	}
	t.Pools = slices.Clone(t.Pools)
	for i := range t.Pools {
		t.Pools[i] = t.Pools[i].Clone()
	}
	return t
}

// Clone returns a copy that shares no memory with p.
func (p Pool) Clone() Pool {
	p.Placement, p.Rules = p.Placement.Clone(), slices.Clone(p.Rules)
	p.TLS, p.BackendTLS = clonePointer(p.TLS), clonePointer(p.BackendTLS)
	p.LastMove, p.Databases, p.foreign = p.LastMove.clone(), slices.Clone(p.Databases), nil
	p.Users, p.ProxyProtocol = slices.Clone(p.Users), slices.Clone(p.ProxyProtocol)
	if p.Move = clonePointer(p.Move); p.Move != nil {
		p.Move.To = p.Move.To.Clone()
		p.Move.Participants = slices.Clone(p.Move.Participants)
	}
	return p
}

// Clone returns a copy that shares no memory with p.
func (p Placement) Clone() Placement {
	p.Nodes, p.Slots, p.Together = slices.Clone(p.Nodes), slices.Clone(p.Slots), slices.Clone(p.Together)
	p.TogetherWith = maps.Clone(p.TogetherWith)
	for i := range p.Nodes {
		n := &p.Nodes[i]
		n.Replicas, n.InSync = slices.Clone(n.Replicas), slices.Clone(n.InSync)
	}
	return p
}

func clonePointer[T any](p *T) *T {
	if p == nil {
		return nil
	}
	return new(*p)
}
