package redis

import (
	"cmp"
	"context"
	"slices"

	"ringproxy/proxy/redis/internal/command"
	"ringproxy/proxy/wire"
)

// access is what some requests touch.
type access struct {
	wire.Access
	// elsewhere lists the other databases that MOVE and COPY write into.
	elsewhere []int
}

func (s *session) accessOf(requests ...request) access {
	a := access{Access: wire.Access{Database: int(s.lane.Database)}}
	routes, _ := s.peer.Routes()
	for _, r := range requests {
		a.Write = a.Write || r.spec.Write
		switch r.spec.Route {
		case command.Keyed, command.Split, command.Script, command.Blocking:
			keys, _ := r.appendPlaces(nil, routes.Pool) // planning reports the error
			a.Keys = append(a.Keys, keys...)
			if database, ok := r.spec.Destination(r.args); ok && !slices.Contains(a.elsewhere, database) {
				a.elsewhere = append(a.elsewhere, database)
			}
		case command.EveryNode:
			a.All = a.All || r.spec.Write || readsKeyspace(r.spec)
		}
	}
	return a
}

// readAttempts bounds how often a read is made again because the topology
// changed under it.
const readAttempts = 3

// permitted returns the reply that do makes under a permit. do also reports
// whether a write on a private connection may yet land.
func (s *session) permitted(ctx context.Context, a access, do func(wire.Permit) (reply []byte, unsure bool)) []byte {
	for attempt := 1; ; attempt++ {
		permit, err := s.admit(ctx, a)
		if err != nil {
			return failure(err)
		}
		reply, unsure := do(permit)
		if err := permit.Release(unsure); err == nil {
			return reply
		} else if a.Write || attempt == readAttempts {
			return failure(err)
		}
	}
}

// admit returns one permit for the keys in all of a's databases.
func (s *session) admit(ctx context.Context, a access) (wire.Permit, error) {
	for {
		first, err := s.peer.Admit(ctx, a.Access)
		if err != nil || len(a.elsewhere) == 0 {
			return first, err
		}
		all := &permits{Permit: first}
		if err = all.extend(ctx, s.peer, a); err == nil {
			return all, nil
		}
		_ = all.Release(false) // nothing was sent
		if !closed(first.Superseded()) {
			return nil, err
		}
	}
}

// permits are held together, under one set of routes.
type permits struct {
	wire.Permit
	others []wire.Permit
}

// extend gives up when the routes change, since that change may be waiting
// for the first permit while the next waits for the change.
func (p *permits) extend(ctx context.Context, peer wire.Peer, a access) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		select {
		case <-p.Superseded():
			cancel()
		case <-ctx.Done():
		}
	}()
	for _, a.Database = range a.elsewhere {
		next, err := peer.Admit(ctx, a.Access)
		if err != nil {
			return err
		}
		if p.others = append(p.others, next); next.Routes() != p.Routes() {
			<-ctx.Done()
			return ctx.Err()
		}
	}
	return nil
}

func (p *permits) Release(unsure bool) error {
	var err error
	for _, other := range p.others {
		err = cmp.Or(err, other.Release(unsure))
	}
	return cmp.Or(p.Permit.Release(unsure), err)
}

func closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}
