package proxy

import (
	"context"
	"fmt"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// This file is the request path's side of package ha/lock, apart from the locks themselves.

// UseLocker has requests that span nodes ask locker for their keys. It must be called
// before Apply. A pool that may have locks then serves nothing until Learn is called.
func (p *Proxy) UseLocker(locker txn.Locker) { p.locker = locker }

func (p *peer) Lock(scope txn.Scope) (txn.Lock, error) {
	pool := p.client.home.pool
	if pool.proxy.locker == nil {
		return nil, wire.Unavailable("this proxy takes no locks")
	}
	return pool.proxy.locker.Request(pool.name, scope), nil
}

func (p *peer) Pool() wire.Pool { return p.client.home.pool }

// Admit is for wire.Pool.
func (p *pool) Admit(ctx context.Context, a wire.Access) (wire.Permit, error) {
	home := p.firstHome.Load()
	if home == nil {
		return nil, errOutdated
	}
	return home.admitTask(ctx, nil, a)
}

// Shared is for wire.Pool.
func (p *pool) Shared() *wire.Shared { return &p.shared }

// Limits is for wire.Pool.
func (p *pool) Limits() router.Limits { return p.proxy.Limits() }

// Locked is for wire.Pool.
func (p *pool) Locked() uint64 { return p.current.Load().locks.poolLocks.Load() }

func (p *Proxy) redisPool(name string) (*pool, error) {
	if pool := p.pool(name); pool != nil && pool.speaks == router.Redis {
		return pool, nil
	}
	return nil, fmt.Errorf("this proxy serves no Redis pool %q", name)
}

// Journals returns a way to the journals on a pool's nodes, and what resumes a request
// that is recorded there. It waits for a lease, and for no lock or hold.
func (p *Proxy) Journals(ctx context.Context, name string) (txn.Store, txn.Resumer, error) {
	pool, err := p.redisPool(name)
	if err != nil {
		return nil, nil, err
	}
	return redis.OpenJournals(ctx, pool)
}

// Rival returns the address of another ringproxy that uses the pool's database on one of
// the nodes, or "" if none is seen there.
func (p *Proxy) Rival(ctx context.Context, name string, nodes []string) string {
	pool, err := p.redisPool(name)
	if err != nil {
		return ""
	}
	return redis.FindRival(ctx, pool, nodes)
}
