package move

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

const (
	// trackTries bounds the search for a set of proxies that all acknowledge.
	trackTries = 5
	// mostUnsure bounds the keys that are copied in every round.
	mostUnsure = 1 << 18
	// slowCopies of one key, each longer than the pause, show that it is too big.
	slowCopies = 3
)

// attempt is one try at a move, from Track to Switch.
type attempt struct {
	*procedure
	options      router.MoveOptions
	id           uint64
	participants []string
	looked       time.Time     // when no other proxy was last seen to serve
	nodes        []router.Node // the old placement's, at Track
	databases    []int         // that the pool claimed then
	servers      servers

	dirty keySet      // written since they were last copied
	slow  map[key]int // how often each key took longer than the pause
	// witnesses are those of the last round under Hold.
	witnesses []witness
}

// attempt returns nil once the new placement is committed.
func (p *procedure) attempt(ctx context.Context) (err error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	a := &attempt{procedure: p, dirty: keySet{}, slow: map[key]int{}}
	topology, err := a.track(ctx)
	if err != nil {
		return err
	}
	defer func() {
		if err != nil { // whatever the cause, for the sake of the pause
			a.outsider()
		}
	}()
	pauseAt(ctx, Track)
	if a.servers, err = p.world.open(ctx, p.newJob(ctx, topology, a.current)); err != nil {
		return err
	}
	if err := a.clean(ctx); err != nil {
		return err
	}
	if err := a.copy(ctx); err != nil {
		return err
	}
	return a.converge(ctx)
}

// track has the proxies note their writes to moving keys. It returns when every
// participant does, and no other proxy can write one.
func (a *attempt) track(ctx context.Context) (router.Topology, error) {
	a.progress.restart(a.world.now())
	a.participants = slices.Sorted(slices.Values(a.leader.Participants()))
	for range trackTries {
		topology, pool, err := a.commit(ctx, func(pool *router.Pool) error {
			if pool.Move == nil {
				return errSuperseded
			}
			pool.Epoch++
			to := rebase(pool.Move.To, pool)
			pool.Move = &router.Move{ID: pool.Epoch, To: to, Participants: a.participants}
			return nil
		})
		if err != nil {
			return topology, err
		}
		a.id, a.nodes, a.options = pool.Move.ID, pool.Nodes, pool.LastMove.Options
		a.databases = pool.Claims()
		a.options.MaxPause = cmp.Or(a.options.MaxPause, DefaultMaxPause)
		acknowledged, err := a.leader.Settle(ctx, a.pool)
		a.looked = a.world.now()
		a.progress.resume(a.looked)
		if err != nil {
			return topology, err
		}
		if slices.Sort(acknowledged); slices.Equal(acknowledged, a.participants) {
			return topology, movable(pool, &pool.Move.To, a.options)
		}
		a.participants = acknowledged
	}
	return router.Topology{}, errors.New("proxies kept joining or dropping out")
}

// current fails if the pool is no longer the one that this attempt set out from.
func (a *attempt) current(pool *router.Pool) error {
	switch {
	case pool.Move == nil || pool.Move.ID != a.id:
		return errSuperseded
	case !slices.EqualFunc(pool.Nodes, a.nodes, sameServer):
		return interruption{errors.New("a node failed over or was ejected")}
	case !slices.Equal(pool.Claims(), a.databases):
		return interruption{errors.New("the pool's databases were changed")}
	}
	return nil
}

// clean deletes from the receivers whatever earlier attempts or placements left
// there of the moving keys, which might otherwise come back to life. It fails
// on strays that nothing explains and nobody has agreed to lose.
func (a *attempt) clean(ctx context.Context) (err error) {
	a.progress.enter(Clean, a.world.now())
	pauseAt(ctx, Clean)
	for done := false; !done && err == nil; {
		if done, err = a.servers.clean(); err == nil {
			err = a.collect(ctx)
		}
		clear(a.dirty) // the listing has yet to begin
	}
	return err
}

// copy copies every moving key. It catches up as it goes, so that the notes
// stay small however long it takes.
func (a *attempt) copy(ctx context.Context) error {
	if a.options.Cold {
		return nil
	}
	a.progress.enter(Copy, a.world.now())
	for {
		done, big, err := a.servers.copy()
		if err == nil {
			err = a.weigh(big)
		}
		if err != nil || done {
			return err
		}
		if err := a.round(ctx); err != nil {
			return err
		}
	}
}

// round copies again each key that was written since the round before.
func (a *attempt) round(ctx context.Context) error {
	if err := a.collect(ctx); err != nil || a.options.Cold {
		return err
	}
	maps.Copy(a.dirty, a.unsure)
	if !catchesUp() {
		clear(a.dirty)
	}
	big, err := a.servers.recopy(a.dirty)
	if err != nil {
		return err
	}
	a.dirty = keySet{}
	return a.weigh(big)
}

// collect adds the participants' notes and the givers' announcements to the
// dirty keys. It fails if some write to a moving key may have gone unnoted.
func (a *attempt) collect(ctx context.Context) error {
	topology := a.leader.Topology()
	pool, err := a.find(&topology)
	if err != nil {
		return err
	}
	if err := a.current(pool); err != nil {
		return err
	}
	if name := a.outsider(); name != "" {
		return proxyTrouble(name, "joined, or is back after it had not answered in time")
	}
	for _, name := range a.participants {
		var notes router.Notes
		switch err := a.leader.Call(ctx, name, notesMethod, notesRequest{a.pool, a.id}, &notes); {
		case a.options.Cold: // they were taken only to free the proxy's memory
		case err != nil:
			return proxyTrouble(name, "stopped answering")
		case notes.Lost:
			return proxyTrouble(name, "served a flush, or more writes than it could note")
		default:
			a.note(notes.Keys)
		}
	}
	if len(a.unsure) > mostUnsure {
		return refuse("writes to over %d moving keys failed or timed out; move when the nodes are healthy", mostUnsure)
	}
	return a.servers.changed(a.dirty)
}

// outsider names a proxy that serves and takes no part, if there is one. It holds its
// writes to moving keys until the next attempt, and may have done so since the last look.
func (a *attempt) outsider() string {
	for _, name := range a.leader.Participants() {
		if !slices.Contains(a.participants, name) {
			a.progress.pause(a.looked)
			return name
		}
	}
	a.looked = a.world.now()
	return ""
}

func (a *attempt) note(keys []router.NotedKey) {
	for _, noted := range keys {
		k := key{string(noted.Key), noted.Database}
		if a.dirty[k] = struct{}{}; noted.Unsure {
			a.unsure[k] = struct{}{}
		}
	}
}

func proxyTrouble(participant, what string) error {
	id, _, _ := strings.Cut(participant, "/")
	return interruption{fmt.Errorf("proxy %s %s", id, what)}
}

// weigh fails the move over a key that cannot be copied within the pause, or
// drops it. A big key that nobody writes is copied once and does no harm.
func (a *attempt) weigh(big []bigKey) error {
	for _, b := range big {
		if b.took > a.options.MaxPause {
			a.slow[b.key]++
		}
		name := keyspace.Quote([]byte(b.name))
		switch {
		case !b.refused && a.slow[b.key] < slowCopies:
		case a.options.DropBigKeys:
			if err := a.servers.drop(b.key); err != nil {
				return err
			}
			a.progress.drop(name)
		case b.refused:
			return refuseTooLarge(name)
		case b.stream:
			return refuse("stream %s takes %v to copy, longer than the pause of %v, and is copied again in the pause if it is written or has consumer groups; raise --max-pause",
				name, b.took.Round(time.Millisecond), a.options.MaxPause)
		default:
			return refuse("key %s is in use and takes %v to copy, longer than the pause of %v; raise --max-pause, or pass --drop-big-keys to lose such keys",
				name, b.took.Round(time.Millisecond), a.options.MaxPause)
		}
	}
	return nil
}

func refuseTooLarge(quotedKey string) error {
	return refuse("key %s is too large for its new server; raise that server's item size, or pass --drop-big-keys to lose such keys", quotedKey)
}
