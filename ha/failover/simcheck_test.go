package failover

import (
	"fmt"
	"slices"

	"ringproxy/ha/internal/stamp"
)

type invariant string

const (
	// keepsAcknowledged: under sync the node never serves without an acknowledged
	// write while its last primary, or a replica that was in sync, has that in memory or
	// on disk. One that only an outdated server has falls under keepsUnique.
	keepsAcknowledged invariant = "no acknowledged write is lost under sync while a server in sync has it"
	// keepsUnique: no server is overwritten while it has an acknowledged write, or
	// one made on it directly, that its new data lacks, nor with data that someone changed by hand.
	keepsUnique invariant = "no server with unique data is overwritten"
	// keepsDeleted: a deleted value is served again only once the primary, or a
	// replica in sync, has restarted with old data, which brings them back on a lone Redis too.
	keepsDeleted invariant = "no deleted value returns"
	// servesAgain holds for servers with disks as well as for a diskless cache, unless
	// two have snapshots that cannot be told apart, or the one in sync was changed by hand.
	servesAgain invariant = "a node whose servers all come back serves again by itself"
)

// standing is what is owed to a write.
type standing struct {
	acknowledged, direct bool
	// tail means that async replication had not brought it to the replica in sync
	// that took over. Nothing is owed to it.
	tail bool
	// imposed means that it was made directly on a replica, which then took over with no operator's word.
	imposed bool
	// lost means that the node has, for a good reason, gone on without it.
	lost bool
}

// served is the process that clients last used, and the stamps after which an AOF
// was cut short. A stamp cannot show what is missing before the next one.
type served struct {
	runID string
	torn  map[*stamp.Stamp]bool
	// verdict is what is wrong with the heir that the leader is installing.
	verdict func()
}

func (data *write) name() string {
	for ; data != nil; data = data.parent {
		if data.key >= 0 {
			return fmt.Sprint("up to write ", data.id)
		}
	}
	return "with no writes"
}

func (s *sim) breaks(i invariant, detail ...any) {
	if s.broken == "" {
		s.broken = i
		s.note("BROKEN: "+string(i), detail...)
	}
}

func (s *sim) tear(cut *write) {
	if s.serving.torn == nil {
		s.serving.torn = map[*stamp.Stamp]bool{}
	}
	if cut != nil && cut.stamp != nil {
		s.serving.torn[cut.stamp] = true
	}
}

// ending gives up on the writes that were made directly on a process, if it ends
// before a leader has noted them. Nothing on its disk tells them from copies.
func (s *sim) ending(r *simServer) {
	if r.data != nil && r.data.stamp != nil && s.record.Strayed[r.addr] != r.data.stamp.Name() {
		for w := r.data; w != nil; w = w.parent {
			w.direct = false
		}
	}
}

// loading likewise gives up on those in a file that has no stamp after them.
func (s *sim) loading(data *write) {
	for w := data; w != nil && w.key >= 0; w = w.parent {
		w.imposed = false
	}
}

// primary returns the server that proxies would use now, or nil.
func (s *sim) primary() *simServer {
	p := s.at(s.node.Addr)
	if s.node.Held || !p.answers() || p.follows != "" || !s.record.Accepts(p.addr, p.runID) {
		return nil
	}
	return p
}

func (s *sim) write(r *simServer, key int, deletion bool) *write {
	w := &write{id: len(s.writes), key: key, deletion: deletion}
	s.writes = append(s.writes, w)
	r.apply(w)
	return w
}

// clientWrites sets or deletes a key through a proxy.
func (s *sim) clientWrites() {
	p := s.primary()
	if p == nil {
		return
	}
	w := s.write(p, s.IntN(simKeys), s.chance(30))
	for _, addr := range s.node.InSync {
		r := s.at(addr)
		if r.linked && (s.pool.SyncReplication || s.chance(70)) {
			r.replicate()
		}
		if s.pool.SyncReplication && (!r.linked || r.follows != p.addr || r.data != w) {
			s.note("not acknowledged", w.id, "on", p.addr)
			return
		}
	}
	w.acknowledged = true
	s.note("acknowledged", w.id, "on", p.addr, "key", w.key, "deletion", w.deletion)
}

// inSync reports whether the topology lists a replica as one that may be promoted.
func (s *sim) inSync(r *simServer) bool {
	return slices.Contains(s.node.InSync, r.addr) && !slices.Contains(s.record.Joining, r.addr)
}

func (s *sim) restarted(r *simServer) bool { return r.runID != s.record.RunIDs[r.addr] }

// excuse is what relieves the leader of an invariant when it chooses a primary.
type excuse struct {
	// byHand means that an operator swapped in a replica that is not in sync, and so chose that loss.
	byHand bool
	// fromDisk means that the primary, or a replica in sync, has restarted with old data.
	fromDisk bool
}

func (s *sim) excuses(heir *simServer) excuse {
	old := s.at(s.node.Addr)
	return excuse{
		byHand: heir.byHand || old.byHand && (!s.inSync(heir) || s.restarted(heir)),
		fromDisk: slices.ContainsFunc(s.servers, func(r *simServer) bool {
			return (r == old || s.inSync(r)) && r.running && s.restarted(r) && r.data != nil
		}),
	}
}

// choosing judges the leader's choice of a primary by the servers as they are when
// it is made. What excused it when the leader last looked still does. The verdict
// counts if the choice is then committed.
func (s *sim) choosing(heir *simServer, looked excuse) {
	old, now := s.at(s.node.Addr), s.excuses(heir)
	byHand, fromDisk := looked.byHand || now.byHand, looked.fromDisk || now.fromDisk
	var dropped []*write
	var broken invariant
	var detail string
	for _, w := range s.writes {
		if !w.acknowledged || w.lost || heir.data.has(w) {
			continue
		}
		if dropped = append(dropped, w); byHand {
			continue
		}
		for _, r := range s.servers {
			witness := r.running && !s.restarted(r) // and so beyond doubt, unlike a torn AOF
			if s.pool.SyncReplication && (r == old || s.inSync(r)) && r.holds().has(w) && (witness || !s.serving.torn[w.stamp]) {
				broken, detail = keepsAcknowledged, fmt.Sprint(r.addr, " has write ", w.id)
			}
		}
	}
	tail := !s.pool.SyncReplication && s.inSync(heir) && (!s.restarted(heir) || heir.disk == aof)
	for _, w := range s.writes {
		if !w.acknowledged || !w.deletion || w.lost || heir.data == nil || byHand || fromDisk || tail || broken != "" {
			continue
		}
		if value := heir.data.values[w.key]; value != nil && value.id < w.id {
			broken, detail = keepsDeleted, fmt.Sprint("write ", w.id, " deleted that of write ", value.id)
		}
	}
	s.serving.verdict = func() {
		if broken != "" {
			s.breaks(broken, detail)
		}
		for _, w := range dropped {
			w.lost, w.tail = true, tail
		}
	}
}

// unordered returns the writes that were made directly on an heir, unless an
// operator has swapped it in, or a leader had begun to promote it.
func (s *sim) unordered(heir *simServer) (writes []*write) {
	if old := s.at(s.node.Addr); heir == old || old.byHand || s.restarted(heir) || s.record.Promoting[heir.addr] == heir.runID {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(s.writes), func(w *write) bool { return !w.direct || !heir.data.has(w) })
}

func (s *sim) installing(heir *simServer, why string) {
	if heir.addr == s.node.Addr {
		s.note("keeps", heir.addr, heir.data.name(), why)
	} else {
		s.note("promotes", heir.addr, heir.data.name(), why)
	}
	s.serving.verdict()
	s.serving.runID = heir.runID
	// What was written directly to the heir is now the node's data like any other.
	for _, w := range s.writes {
		if w.direct && heir.data.has(w) {
			w.direct = false
		}
	}
}

// attaching makes the leader answer for what becomes of a server.
func (s *sim) attaching(r *simServer) { r.byHand = false }

// overwriting checks a full copy that is about to replace a server's data.
func (s *sim) overwriting(r, from *simServer) {
	if r.byHand || from.byHand || r.data.keys() == 0 {
		return
	}
	for w := from.data; w != nil; w = w.parent {
		if w.imposed && !r.data.has(w) {
			s.breaks(keepsUnique, r.addr, "copies", from.addr, "which was changed by hand in write", w.id)
			return
		}
	}
	for w := r.data; w != nil; w = w.parent {
		owed := w.direct || w.acknowledged && !w.tail && !s.serving.torn[w.stamp]
		if owed && !from.data.has(w) {
			s.breaks(keepsUnique, r.addr, "has write", w.id, "and copies", from.addr)
			return
		}
	}
}
