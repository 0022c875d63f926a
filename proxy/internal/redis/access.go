package redis

import (
	"context"
	"slices"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/wire"
)

// accessOf returns what some requests touch.
func (s *session) accessOf(requests ...request) wire.Access {
	a := wire.Access{Database: int(s.mode.Database)}
	routes, _ := s.peer.Routes()
	for _, r := range requests {
		a.Write = a.Write || r.spec.Write
		switch r.spec.Route {
		case command.Keyed, command.Split, command.Script, command.Blocking:
			keys, _ := r.appendPlaces(nil, routes) // planning reports the error
			a.Keys = append(a.Keys, keys...)
			if database, ok := r.spec.Destination(r.args); ok && !slices.Contains(a.Elsewhere, database) {
				a.Elsewhere = append(a.Elsewhere, database)
			}
		case command.EveryNode:
			a.All = a.All || r.spec.Write || readsKeyspace(r.spec)
		}
	}
	return a
}

// admit returns a permit, unless its routes put the access outside the pool's databases.
func (s *session) admit(ctx context.Context, a wire.Access) (wire.Permit, error) {
	permit, err := s.peer.Admit(ctx, a)
	if err != nil {
		return nil, err
	}
	if err := checkAccess(permit.Routes().Pool, a); err != nil {
		_ = permit.Release(false) // nothing was sent
		return nil, err
	}
	return permit, nil
}

// readAttempts bounds how often a read is made again because the topology
// changed under it.
const readAttempts = 3

// permitted returns the reply that do makes under a permit. do also reports
// whether a write on a private connection may yet land.
func (s *session) permitted(ctx context.Context, a wire.Access, do func(wire.Permit) (reply []byte, unsure bool)) []byte {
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

func closed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}
