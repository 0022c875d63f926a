package failover

import (
	"ringproxy/ha/internal/health"
	"ringproxy/ha/internal/stamp"
	"ringproxy/internal/protocol"
)

// writeBytes is what each write adds to a stream of replication.
const writeBytes = 100

type disk int

const (
	diskless disk = iota
	rdb
	aof
)

// write is one command, and also the data that it left: all the writes up to it.
// nil is no data.
type write struct {
	parent *write
	depth  int
	values [simKeys]*write // the write that set each key
	stamp  *stamp.Stamp

	id, key  int // key is -1 for a stamp
	deletion bool
	standing
}

func (data *write) has(w *write) bool {
	for data != nil && data.depth > w.depth {
		data = data.parent
	}
	return data == w
}

func (data *write) keys() (n int64) {
	for key := 0; data != nil && key < simKeys; key++ {
		if data.values[key] != nil {
			n++
		}
	}
	return n
}

// file is what a server has saved. Only an RDB has replication ids.
type file struct {
	data *write
	stamp.Point
}

// simServer is a Redis.
type simServer struct {
	sim   *sim
	addr  string
	disk  disk
	files []file // the last is the one that it would load
	simProcess
}

type simProcess struct {
	running, frozen bool
	runID           string
	data            *write
	at, from        stamp.Point
	// backlog is false until a replica first asks, and offsets stand still till then.
	backlog bool
	follows string
	linked  bool
	behind  int // for how many probes
	since   int // when it took its role
	changes int64
	wrote   bool
	ordered bool
	// password is what it takes from replicas, and login what it gives its primary.
	// With no login it is the default user, whom every server lets in.
	password, login string
	// byHand means that an operator has told it whom to follow.
	byHand bool
}

func (r *simServer) answers() bool { return r.running && !r.frozen }

// holds returns what the server has, or would have if it were started.
func (r *simServer) holds() *write {
	if r.running || r.disk == aof {
		return r.data
	} else if len(r.files) == 0 {
		return nil
	}
	return r.files[len(r.files)-1].data
}

func (r *simServer) start(from *file) {
	r.simProcess = simProcess{running: true, runID: r.sim.fresh(r.addr), at: stamp.Point{History: r.sim.fresh("h")}, since: r.sim.now}
	if from == nil {
		r.files = nil
		return
	}
	if r.data = from.data; r.disk == rdb {
		r.files = append(r.files, *from)
	}
	if from.History != "" {
		r.from, r.at.Offset, r.backlog = from.Point, from.Offset, true
	}
	r.sim.loading(r.data)
	r.sim.note("starts", r.addr, r.runID, r.data.name())
}

func (r *simServer) kill() {
	if r.running {
		r.sim.note("killed", r.addr, r.disk)
		r.running, r.frozen, r.linked = false, false, false
		r.sim.ending(r)
		r.dropFollowers()
	}
}

func (r *simServer) freeze() {
	if r.running {
		r.sim.note("frozen", r.addr)
		r.frozen = true
	}
}

// comeBack thaws the server, or starts it with its disk, with older data or with none.
func (r *simServer) comeBack() {
	s := r.sim
	switch n := s.IntN(100); {
	case r.running:
		if r.frozen {
			s.note("thawed", r.addr)
		}
		r.frozen = false
	case r.disk == diskless || n < 12 || r.disk == rdb && len(r.files) == 0:
		s.note("starts empty", r.addr)
		r.start(nil)
	case r.disk == rdb && n < 30:
		r.start(new(r.files[s.IntN(len(r.files))]))
	case r.disk == rdb:
		r.start(new(r.files[len(r.files)-1]))
	case n < 30:
		cut := r.data
		for i := s.IntN(12); i >= 0 && cut != nil; i-- {
			cut = cut.parent
		}
		s.tear(cut)
		r.start(&file{data: cut})
	default:
		r.start(&file{data: r.data})
	}
}

func (r *simServer) snapshot() {
	if !r.answers() || r.disk != rdb {
		return
	}
	saved := file{data: r.data}
	if r.backlog {
		saved.Point = r.at
	}
	r.files, r.changes = append(r.files, saved), 0
}

func (r *simServer) dropLink() {
	if r.linked {
		r.sim.note("loses its link", r.addr)
		r.linked = false
	}
}

func (r *simServer) dropFollowers() {
	for _, other := range r.sim.servers {
		other.linked = other.linked && other.follows != r.addr
	}
}

// stopFollowing is REPLICAOF NO ONE.
func (r *simServer) stopFollowing() {
	if r.ordered = true; r.follows != "" {
		r.from, r.at.History = r.at, r.sim.fresh("h")
		r.follows, r.linked, r.since = "", false, r.sim.now
		r.dropFollowers()
	}
}

// follow is REPLICAOF.
func (r *simServer) follow(addr string) {
	if r.ordered = true; r.follows != addr {
		r.follows, r.linked, r.since = addr, false, r.sim.now
	}
}

func (r *simServer) followByHand(primary *simServer) {
	if r != primary && r.answers() {
		r.sim.note("pointed by hand", r.addr, "at", primary.addr)
		r.follow(primary.addr)
		r.byHand = true
	}
}

// replicate links a replica if it can, and brings it up to date.
func (r *simServer) replicate() {
	if !r.answers() || r.follows == "" {
		return
	}
	p := r.sim.at(r.follows)
	if !p.answers() || !r.linked && (p.follows != "" && !p.linked || r.login != "" && r.login != p.password) {
		return
	}
	partial := r.linked || p.backlog && r.backlog && (r.at.History == p.at.History && r.at.Offset <= p.at.Offset ||
		r.at.History == p.from.History && r.at.Offset <= p.from.Offset)
	if !partial && !r.copyAll(p) {
		return
	}
	if partial && r.at.History != p.at.History {
		r.from = r.at
		r.dropFollowers()
	}
	r.wrote = r.wrote || partial && r.data != p.data
	r.data, r.at, r.linked, r.behind = p.data, p.at, true, 0
}

// copyAll is a full resynchronization. One that fails may have emptied the replica.
func (r *simServer) copyAll(p *simServer) (done bool) {
	s := r.sim
	if !p.backlog {
		p.backlog, p.at.History, p.from = true, s.fresh("h"), stamp.Point{}
	}
	if !s.healing && s.chance(30) {
		return false
	}
	s.overwriting(r, p)
	r.dropFollowers()
	if !s.healing && s.chance(10) {
		s.note("is emptied by a copy that fails", r.addr)
		r.data, r.backlog = nil, false
		return false
	}
	s.note("copies", r.addr, "from", p.addr, p.data.name())
	r.from, r.backlog = stamp.Point{}, true
	if r.disk == rdb {
		r.files = append(r.files, file{p.data, p.at})
	}
	r.at.History = p.at.History
	return true
}

// apply runs a write on a primary.
func (r *simServer) apply(w *write) {
	if w.parent = r.data; r.data != nil {
		w.depth, w.values = r.data.depth+1, r.data.values
		if w.stamp == nil {
			w.stamp = r.data.stamp
		}
	}
	if w.key >= 0 && w.deletion {
		w.values[w.key] = nil
	} else if w.key >= 0 {
		w.values[w.key] = w
	}
	if r.data, r.wrote, r.changes = w, true, r.changes+1; r.backlog {
		r.at.Offset += writeBytes
	}
}

// info is what a probe learns.
func (r *simServer) info() health.Info {
	s := r.sim
	info := health.Info{
		RunID: r.runID, Keys: r.data.keys(), ClientKeys: r.data.keys(), Clock: int64(s.now), Follows: r.follows, Linked: r.linked,
		History: r.at.History, Offset: r.at.Offset, Previous: r.from.History, Branch: r.from.Offset, Uncounted: !r.backlog,
		Priority: 100, Ordered: r.ordered, AOF: r.disk == aof, Persistent: r.disk != diskless, Changes: r.changes,
	}
	if r.data != nil && r.data.stamp != nil {
		info.Stamp = r.data.stamp
		info.Keys++
	}
	if !r.linked && (r.addr != s.node.Addr || !info.Writes(info.Stamp)) {
		info.Pristine, info.Empty = !r.wrote, r.data.keys() == 0
	}
	for _, other := range s.servers {
		if other.linked && other.follows == r.addr {
			info.Followers = append(info.Followers, protocol.Replica{Name: other.addr})
		}
	}
	return info
}
