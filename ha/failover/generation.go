package failover

import (
	"maps"
	"slices"

	"ringproxy/ha/internal/health"
	"ringproxy/ha/internal/stamp"
)

// place names the node as it is, or will be, with a server as its primary.
func (v view) place(primary string) stamp.Place {
	others := slices.DeleteFunc(health.Servers(&v.Node), func(addr string) bool { return addr == primary })
	return stamp.Place{
		Cluster: v.Cluster, Pool: v.Pool, Node: v.Name, Servers: append([]string{primary}, others...),
		Move: v.Move, Strayed: v.strayedServers(),
	}
}

// generation returns that of a sound primary: the one in its stamp, or the one on
// record if that has yet to be written or was flushed, or else a new one. A primary
// with neither its stamp nor its replication id may have been emptied as a replica.
func (v view) generation() *stamp.Stamp {
	primary := v.primary()
	var g stamp.Stamp
	switch {
	case primary.Writes(primary.Stamp) && !v.superseded(primary.Stamp):
		g = *primary.Stamp
	case primary.Writes(v.Generation) && primary.History == v.Generation.Writer.History:
		g = *v.Generation
	default:
		return stamp.Begin(v.place(v.Addr), primary.Process(), v.data(v.Addr), nil)
	}
	g.Place, g.Writer, g.Seq, g.Changes = v.place(v.Addr), primary.Process(), 0, 0
	return &g
}

// superseded reports whether the generation on record grew from a stamp's.
func (v view) superseded(s *stamp.Stamp) bool {
	if v.Generation == nil {
		return false
	}
	_, earlier := v.Generation.Origin(s.ID)
	return earlier
}

// nextGeneration returns the one that a decision's heir begins. now is the heir
// once it has stopped following any server.
func (v view) nextGeneration(d decision, now health.Info) *stamp.Stamp {
	if d.Fork {
		return stamp.Begin(v.place(d.Heir), now.Process(), stamp.Data{}, nil)
	}
	data := now.Data()
	data.Whole = v.data(d.Heir).Whole
	if d.Heir == v.Addr && data.Writer && !v.superseded(data.Stamp) {
		g := *data.Stamp // another proxy has begun it
		g.Place, g.Seq, g.Changes = v.place(d.Heir), 0, 0
		return &g
	}
	var succeeded *stamp.Stamp
	if d.Current {
		if succeeded = v.Generation; succeeded == nil {
			succeeded = &stamp.Stamp{Writer: stamp.Process{History: now.Previous}}
			if data.Stamp != nil && !data.Writer {
				succeeded.ID = data.Stamp.ID
			}
		}
	}
	return stamp.Begin(v.place(d.Heir), now.Process(), data, succeeded)
}

// dueStamp returns the stamp to write on the primary of a generation, or nil if
// nothing has changed since the last.
func dueStamp(g *stamp.Stamp, primary health.Info) *stamp.Stamp {
	next := *g
	next.Seq, next.Changes = primary.Clock, primary.Changes+1
	if old := primary.Stamp; old != nil && old.ID == g.ID {
		idle := primary.Changes == old.Changes || primary.Changes == 0 // a snapshot resets the count
		if idle && old.Writer == g.Writer && old.Move == g.Move && slices.Equal(old.Servers, g.Servers) && maps.Equal(old.Strayed, g.Strayed) {
			return nil
		}
		next.Seq = max(next.Seq, old.Seq+1)
	}
	return &next
}
