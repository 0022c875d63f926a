package failover

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"ringproxy/ha/internal/health"
	"ringproxy/ha/internal/stamp"
	"ringproxy/internal/backend"
	"ringproxy/router"
)

const (
	// stampPause is the least time between two routine stamps, and
	// stampWait the longest that one may take.
	stampPause = 200 * time.Millisecond
	stampWait  = 500 * time.Millisecond
)

// stamper writes a node's stamps, over a connection that it keeps to one process.
type stamper struct {
	conn     *backend.Conn
	runID    string
	database int

	// id and seq are those of the last stamp written, and at is when that was.
	id  string
	seq int64
	at  time.Time
}

// write stamps the primary of a generation, if a stamp is due. It leaves alone
// one that has changed since the probe.
func (w *stamper) write(ctx context.Context, pool *router.Pool, addr string, g *stamp.Stamp, primary health.Info) (err error) {
	next := dueStamp(g, primary)
	// Redis takes a new replication id when its first replica attaches. Until the
	// stamp names that, the replica's writes look like its own.
	routine := w.id == g.ID && primary.Stamp != nil && primary.Stamp.Writer == g.Writer
	if next == nil || routine && time.Since(w.at) < stampPause {
		return nil
	} else if w.id == g.ID {
		next.Seq = max(next.Seq, w.seq+1)
	}
	ctx, cancel := context.WithTimeout(ctx, stampWait)
	defer cancel()
	if w.runID != primary.RunID || w.database != pool.Database {
		w.hangUp()
	}
	if w.conn == nil {
		if w.conn, _, err = connect(ctx, pool, addr, primary); err == nil && pool.Database != 0 {
			_, err = w.conn.Do(ctx, "SELECT", strconv.Itoa(pool.Database))
		}
		w.runID, w.database = primary.RunID, pool.Database
	}
	if err == nil {
		w.id, w.seq, w.at = g.ID, next.Seq, time.Now()
		_, err = w.conn.Swap(ctx, stamp.Key, primary.StampText, next.Format())
	}
	if err != nil {
		w.hangUp()
	}
	return err
}

func (w *stamper) hangUp() {
	if w.conn != nil {
		w.conn.Close()
		w.conn = nil
	}
}

// stamp keeps a primary's stamp current, once every proxy knows of stamps: an
// earlier release, as leader, would promote a replica without a new generation.
// It reports only that the server forbids stamps. Its other troubles show elsewhere.
func (k *keeper) stamp(ctx context.Context, s nodeVersion, addr string, g *stamp.Stamp, primary health.Info) error {
	if s.topology.Format < router.FormatStamps {
		return nil
	}
	err := k.stamper.write(ctx, s.pool, addr, g, primary)
	if refusal, ok := errors.AsType[*backend.Refusal](err); ok && (refusal.Code == "NOPERM" || refusal.Code == "ERR") {
		return fmt.Errorf("cannot write the stamp on %s, so a server that restarts with keys will be set aside (%w); "+
			"let backend_user run WATCH, GET, MULTI, SET, EXEC and EVAL on keys that start with %s", addr, err, router.ReservedPrefix)
	}
	return nil
}
