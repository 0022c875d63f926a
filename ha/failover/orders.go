package failover

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"
	"time"

	"ringproxy/ha/internal/health"
	"ringproxy/internal/backend"
	"ringproxy/internal/erase"
	"ringproxy/router"
)

const orderWait = time.Second

var (
	stopFollowing = []string{"REPLICAOF", "NO", "ONE"}
	errUnexpected = errors.New("the server has just restarted or changed its role")
)

// connect returns a connection to a server if that is still the process, in the
// role, that a decision rested on.
func connect(ctx context.Context, pool *router.Pool, addr string, expected health.Info) (*backend.Conn, health.Info, error) {
	conn, err := backend.Open(ctx, pool, addr)
	if err != nil {
		return nil, health.Info{}, err
	}
	info, err := health.Identify(ctx, conn)
	if err == nil && (info.RunID != expected.RunID || info.Follows != expected.Follows) {
		err = errUnexpected
	}
	if err != nil {
		conn.Close()
		return nil, info, err
	}
	return conn, info, nil
}

// visit gives talk a connection to the expected process, for orderWait at most.
func visit(ctx context.Context, pool *router.Pool, addr string, expected health.Info, talk func(context.Context, *backend.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, orderWait)
	defer cancel()
	conn, _, err := connect(ctx, pool, addr, expected)
	if err != nil {
		return err
	}
	defer conn.Close()
	return talk(ctx, conn)
}

// order runs commands that erase nothing on the expected process.
func order(ctx context.Context, pool *router.Pool, addr string, expected health.Info, commands ...[]string) error {
	return visit(ctx, pool, addr, expected, func(ctx context.Context, conn *backend.Conn) error { return run(ctx, conn, commands...) })
}

func run(ctx context.Context, conn *backend.Conn, commands ...[]string) error {
	for _, command := range commands {
		if _, err := conn.Do(ctx, command...); err != nil {
			return err
		}
	}
	return nil
}

// shelter keeps Redis from overwriting, by itself, the servers that are set aside.
func (k *keeper) shelter(ctx context.Context, s nodeVersion, v view, aside []finding) (err error) {
	for _, addr := range v.exposed(aside) {
		if err = k.confirm(ctx, s); err == nil {
			err = order(ctx, s.pool, addr, v.Servers[addr].Info, stopFollowing)
		}
		if err != nil {
			return fmt.Errorf("keep %s, which is set aside, from copying %s: %w", addr, v.Servers[addr].Follows, err)
		}
		k.log.Warn("made a server that is set aside stop following", "addr", addr, "followed", v.Servers[addr].Follows)
		k.monitor.Refresh(ctx, k.pool, addr)
	}
	return nil
}

// confirm proves by a commit that this proxy still leads, and so knows the primary.
func (k *keeper) confirm(ctx context.Context, s nodeVersion) error {
	_, err := k.commit(ctx, s, func(nodeVersion, *record) error { return nil })
	return err
}

// attach overwrites the servers whose keys have been shown to be worthless.
func (k *keeper) attach(ctx context.Context, s nodeVersion, v view, proved []finding) error {
	if len(proved) == 0 {
		return nil
	}
	proofs := map[string]erase.Proof{}
	for _, f := range proved {
		proofs[f.Addr] = erase.Worthless(f.Why)
	}
	return k.overwrite(ctx, s, v, proofs)
}

// overwrite makes servers replicas of a sound primary, which costs them their own keys.
func (k *keeper) overwrite(ctx context.Context, s nodeVersion, v view, proofs map[string]erase.Proof) error {
	ctx, cancel := context.WithTimeout(ctx, orderWait)
	defer cancel()
	if err := k.confirm(ctx, s); err != nil {
		return err
	}
	var (
		orders sync.WaitGroup
		mu     sync.Mutex
		errs   error
	)
	for addr, proof := range proofs {
		orders.Go(func() {
			r := v.Servers[addr]
			err := erase.Do(ctx, k.log, proof, erase.Overwrite{Addr: addr, Keys: r.ClientKeys, Order: func(ctx context.Context) error {
				return k.follow(ctx, s.pool, addr, r.Info, v.Addr)
			}})
			if err == nil {
				k.log.Info("attached replica", "replica", addr, "primary", v.Addr)
				k.monitor.Refresh(ctx, k.pool, addr)
			}
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				errs = errors.Join(errs, fmt.Errorf("make %s a replica of %s: %w", addr, v.Addr, err))
			} else {
				k.login.invite(addr, r.RunID)
			}
		})
	}
	orders.Wait()
	return errs
}

// follow gives a server the primary's password and address, unless it has taken
// writes since it was judged.
func (k *keeper) follow(ctx context.Context, pool *router.Pool, addr string, judged health.Info, primary string) error {
	host, port, err := net.SplitHostPort(primary)
	if err != nil {
		return err
	}
	conn, now, err := connect(ctx, pool, addr, judged)
	if err != nil {
		return err
	}
	defer conn.Close()
	if gained(judged, now) {
		return errors.New("it has taken writes since it was examined")
	}
	// Where a server does not allow the user, replication goes on as configured.
	if err := run(ctx, conn, k.login.commands(judged)...); err != nil && !backend.Refused(err) {
		return err
	}
	return run(ctx, conn, []string{"REPLICAOF", host, port})
}

// gained reports whether a server has taken writes of its own since it was judged.
// What a deposed primary takes is still its unreplicated tail.
func gained(judged, now health.Info) bool {
	return judged.Follows == "" && !judged.Writes(judged.Stamp) && now.Changes > judged.Changes
}
