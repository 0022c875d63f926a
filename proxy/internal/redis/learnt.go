package redis

// This file is how requests, scripts and journals come by the learner's commands.

import (
	"context"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/journal"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// consult returns the command of the request in the codec, for which the table has nothing
// or an Extensible one. If the nodes must be asked first, it makes c the task that does so.
func (s *session) consult(known *command.Spec, c *wire.Command) *command.Spec {
	args, l := s.codec.args, &s.state.learner
	if known != nil && (len(args) == 1 || known.Subcommand(args[1]) != nil) {
		return known
	}
	last := l.last.Load()
	catalog := last.commands()
	found := catalog.Serves(args)
	switch {
	case s.Locked() && !found, resp.Is(args[0], "post"), resp.Is(args[0], "host:"):
		return known // a stranger has the nodes asked nothing
	case s.Locked():
	case !l.trusts(last, found, s.peer.Pool, s.codec.routes):
		run(c, func(ctx context.Context) []byte {
			routes, _ := s.peer.Routes()
			l.await(ctx, s.peer.Pool(), routes, func(*command.Catalog) bool { return found })
			return nil
		})
	case last.unlearnt != nil && known == nil:
		return last.unlearnt
	}
	return catalog.Lookup(args[0])
}

// teacher returns a journal.Store's Learn.
func (l *learner) teacher(pool wire.Pool, store *journal.Store) func([][]byte) *command.Catalog {
	return func(args [][]byte) *command.Catalog {
		return l.await(context.Background(), pool, store.Routes(), func(c *command.Catalog) bool { return c.Serves(args) })
	}
}

// teachable reports whether the callee, which may be nil, has yet to be read with learnt commands that it may call.
func (c *callee) teachable() bool {
	return c != nil && c.code != nil && c.catalog == nil && c.MayCallLearnt()
}

// teachAtOnce returns the callee as it reads with the pool's learnt commands, unless the
// nodes must be asked first.
func (s *session) teachAtOnce(routes *router.Routes, c *callee) (_ *callee, ok bool) {
	if !c.teachable() || !s.checksCalls(routes) {
		return c, true
	}
	last := s.state.learner.last.Load()
	if !s.state.learner.trusts(last, !c.SpellsUnknown(last.commands()), s.peer.Pool, routes) {
		return c, false
	}
	return c.taught(last.catalog), true
}

// teach is teachAtOnce for a task, which waits for the nodes.
func (s *session) teach(ctx context.Context, pool wire.Pool, routes *router.Routes, c *callee) *callee {
	if !c.teachable() || !s.checksCalls(routes) {
		return c
	}
	return c.taught(s.state.learner.await(ctx, pool, routes, func(catalog *command.Catalog) bool { return !c.SpellsUnknown(catalog) }))
}

// taught is teach for a callee that was found under the job's locks.
func (x *crossing) taught(c *callee) *callee {
	return x.s.teach(context.Background(), x.pool, x.routes, c)
}

// taughtCode is a script or a library as it reads with a catalog.
type taughtCode struct {
	code
	catalog *command.Catalog
}

func (c *code) taught(catalog *command.Catalog) *code {
	last := c.lastTaught.Load()
	if last == nil || last.catalog != catalog {
		last = &taughtCode{code{Source: c.With(catalog), text: c.text, sha: c.sha, guarded: c.guarded, replayed: c.replayed}, catalog}
		c.lastTaught.Store(last)
	}
	return &last.code
}

// taught returns the callee as it reads with a catalog. It reads it again only for a new one.
func (c *callee) taught(catalog *command.Catalog) *callee {
	if catalog == nil || !c.teachable() {
		return c
	}
	last := c.lastTaught.Load()
	if last == nil || last.catalog != catalog {
		code, function := c.code.taught(catalog), ""
		if c.id != c.sha {
			function = c.name
		}
		last = &callee{
			code: code, name: c.name, id: c.id, spelt: code.SpeltKeys(function), facts: code.Facts(function),
			flags: c.flags, flagNames: c.flagNames, listedAt: c.listedAt, catalog: catalog,
		}
		c.lastTaught.Store(last)
	}
	return last
}
