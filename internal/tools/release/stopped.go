package release

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strings"
	"sync"
	"time"

	"ringproxy/internal/backend"
	"ringproxy/internal/protocol"
	"ringproxy/router"
)

const (
	silencePoll = 500 * time.Millisecond
	peerWait    = time.Second
	// mostPeers bounds the addresses from owner records that are called.
	mostPeers = 64
)

// ErrInUse means that proxies still use the servers. They would write everything back, and
// meanwhile lack the markers that keep one which is cut off from serving stale keys.
var ErrInUse = errors.New("the proxies still use these servers")

// ownerRecord is the part of a router.OwnerKey's value that a release goes by.
type ownerRecord struct {
	Cluster string `json:"cluster"`
	// Version is that of the topology.
	Version uint64   `json:"version"`
	Peers   []string `json:"peers"`
	Pools   []struct {
		Name   string `json:"name"`
		Moving bool   `json:"moving"`
		Nodes  string `json:"nodes"`
	} `json:"pools"`
	// Server is the process that took the write, and Uptime its age in seconds then.
	Server string `json:"server"`
	Uptime int64  `json:"uptime"`
}

// recordPlace is a key in a database.
type recordPlace struct {
	database int
	key      string
}

// sighting is what a server shows of itself and of the proxies at one moment.
type sighting struct {
	at   time.Time
	info protocol.Info
	// records has the owner records in the pools' databases.
	records map[recordPlace]string
	// proxy is the address of one that is connected for those databases, and neighbour means that one is for another.
	proxy     string
	neighbour bool
}

// owners decodes the records. One that cannot be read is empty, and so says nothing of its age.
func (g sighting) owners() (records []ownerRecord) {
	for _, value := range g.records {
		records = append(records, decodeOwner(value))
	}
	return records
}

func decodeOwner(value string) (r ownerRecord) {
	if json.Unmarshal([]byte(value), &r) != nil {
		return ownerRecord{}
	}
	return r
}

// silentFrom returns when the records will have been unchanged for so long that their cluster has stopped.
func (g sighting) silentFrom() (from time.Time) {
	process, uptime := g.info.Get("run_id"), g.info.Int("uptime_in_seconds")
	if process == "" {
		process, uptime = g.info.Get("pid"), g.info.Int("uptime")
	}
	for _, r := range g.owners() {
		var age time.Duration
		if r.Server != "" && r.Server == process && r.Uptime > 0 {
			age = time.Duration(max(uptime-r.Uptime-1, 0)) * time.Second
		}
		if end := g.at.Add(router.OwnerSilence - age); end.After(from) {
			from = end
		}
	}
	return from
}

func (s *server) inspect(ctx context.Context) (err error) {
	s.sighting, err = s.sight(ctx)
	s.silentAt = s.silentFrom()
	return err
}

func (s *server) sight(ctx context.Context) (g sighting, err error) {
	g.records = map[recordPlace]string{}
	err = s.visit(ctx, func(ctx context.Context, conn *backend.Conn) (err error) {
		if s.isRedis() {
			g.info, err = conn.Info(ctx)
		} else {
			g.info, err = conn.Stats(ctx)
		}
		if err != nil {
			return err
		}
		for _, database := range s.homes() {
			if err := selectDatabase(ctx, conn, database); err != nil {
				return err
			}
			for _, key := range []string{router.OwnerKey, router.RivalKey} {
				if value, err := get(ctx, conn, key); err != nil {
					return err
				} else if value != nil {
					g.records[recordPlace{database, key}] = string(value)
				}
			}
		}
		if g.at = time.Now(); !s.isRedis() {
			return nil
		}
		return s.findProxies(ctx, conn, &g)
	})
	return g, err
}

// findProxies sees none on a server that denies CLIENT LIST.
func (s *server) findProxies(ctx context.Context, conn *backend.Conn, g *sighting) error {
	list, err := clients(ctx, conn, "normal")
	if backend.Refused(err) {
		return nil
	}
	for _, client := range list {
		name := client.Get("name")
		switch {
		case !strings.HasPrefix(name, router.ConnectionPrefix) || client.Int("idle") > router.LiveliestIdle:
		case slices.ContainsFunc(s.homes(), func(database int) bool { return strings.HasPrefix(name, router.ConnectionName(database, "")) }):
			g.proxy = client.Get("addr")
		default:
			g.neighbour = true
		}
	}
	return err
}

// awaitSilence returns once the owner records have been unchanged for long enough, and no proxy shows otherwise.
func (j *Job) awaitSilence(ctx context.Context) error {
	for {
		silent, err := j.vetSilent(ctx)
		if silent || err != nil {
			return err
		}
		if err := pause(ctx, silencePoll); err != nil {
			return err
		}
	}
}

// vetSilent fails if any server or peer address shows a running proxy. A server that has stopped answering is left out from then on.
func (j *Job) vetSilent(ctx context.Context) (forLongEnough bool, err error) {
	var mu sync.Mutex
	began, forLongEnough := time.Now(), true
	j.each(func(s *server) {
		now, failure := s.sight(ctx)
		mu.Lock()
		defer mu.Unlock()
		switch s.failure = failure; {
		case failure != nil:
		case now.proxy != "":
			err = fmt.Errorf("%w: one is connected to %s from %s", ErrInUse, s.addr, now.proxy)
		case rewritten(s.records, now.records):
			err = fmt.Errorf("%w: their owner record on %s has just been renewed", ErrInUse, s.addr)
		default:
			s.info, s.neighbour = now.info, now.neighbour
			forLongEnough = forLongEnough && !began.Before(s.silentAt)
		}
	})
	if err == nil {
		err = j.vetPeers(ctx)
	}
	return forLongEnough, errors.Join(ctx.Err(), err)
}

// rewritten reports whether a record is new or has changed. One that is gone has expired or been evicted.
func rewritten(before, now map[recordPlace]string) bool {
	for place, value := range now {
		if old, had := before[place]; !had || old != value {
			return true
		}
	}
	return false
}

// vetPeers fails if something listens at a peer address on record. Proxies that have no leader renew no record, and yet serve.
func (j *Job) vetPeers(ctx context.Context) error {
	peers := map[string]bool{}
	for _, s := range j.servers {
		for _, r := range s.owners() {
			for _, addr := range r.Peers {
				peers[addr] = true
			}
		}
	}
	addrs := slices.Sorted(maps.Keys(peers))
	found := make([]error, min(len(addrs), mostPeers))
	var calls sync.WaitGroup
	for i := range found {
		calls.Go(func() {
			if conn, err := (&net.Dialer{Timeout: peerWait}).DialContext(ctx, "tcp", addrs[i]); err == nil {
				found[i] = fmt.Errorf("%w: something listens at their peer address %q", ErrInUse, addrs[i])
				_ = conn.Close()
			}
		})
	}
	calls.Wait()
	return cmp.Or(found...)
}

// VetRunning fails if a running topology uses a database that a release of t would clear.
func VetRunning(t, running *router.Topology) error {
	ours := map[string]*server{}
	for _, s := range serversOf(t) {
		ours[router.PlainAddr(s.addr)] = s
	}
	for _, theirs := range serversOf(running) {
		for _, pool := range theirs.pools {
			if s := ours[router.PlainAddr(theirs.addr)]; s != nil && slices.Contains(s.homes(), pool.Database) {
				return fmt.Errorf("%w: they serve pool %q from %s", ErrInUse, pool.Name, s.addr)
			}
		}
	}
	return nil
}
