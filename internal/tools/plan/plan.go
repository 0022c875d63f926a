// Package plan turns what an operator asks for into the work that it takes. It
// does no I/O and changes nothing that it is given:
//
//	p, err := plan.Make(live, api.Goal{Op: api.AddNode, Node: "d", Addr: addr})
//	// Commit p.Edit, if there is one, then start each of p.Moves.
//
// A change describes a state to reach, so asking again for one that is finished
// gives an empty plan, and for one under way gives the move to wait for.
package plan

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/config"
	"ringproxy/router"
)

// Plan is the work that a change takes.
type Plan struct {
	// Version is that of the topology which the plan was made from.
	Version uint64
	// Summary has a line for each difference.
	Summary []string
	// Notes say why nothing is done where something might be expected.
	Notes []string
	// Destructive means that the plan takes something away or rearranges keys,
	// and so deserves a confirmation.
	Destructive bool
	// Risks must be confirmed. A plan that has any is Destructive.
	Risks []api.Risk
	// TouchesAccess means that the plan adds or removes a pool, or changes who may get
	// in to one or how it logs in to its servers.
	TouchesAccess bool
	// Edit is the topology with all the changes that move no key, or nil.
	Edit  *router.Topology
	Moves []Move
	// Newcomers must be checked before any of it is done.
	Newcomers []Newcomer
}

// Move gives one pool another placement.
type Move struct {
	Pool string
	To   router.Placement
	// Changes are its lines of the Summary, without the pool's name.
	Changes []string
	// Running means that this very move has been started already.
	Running bool
}

// The refusals that waiting, or planning again, can cure.
var (
	ErrStale = errors.New("the topology has changed since the plan was made")
	ErrBusy  = errors.New("a move is under way")
)

// Make plans a change to the live topology.
func Make(live router.Topology, c api.Goal) (*Plan, error) {
	p := &Plan{Version: live.Version}
	want, err := p.wanted(live.Clone(), c)
	if err != nil {
		return nil, err
	}
	if err := config.Check(want); err != nil {
		return nil, err
	}
	if err := p.reach(live, want, c); err != nil {
		return nil, err
	}
	// A repeat is let through: its first try is what raised the version.
	if c.IfVersion != 0 && c.IfVersion != live.Version && p.hasNewWork() {
		return nil, fmt.Errorf("%w (version %d, now %d); look at the plan again with --dry-run", ErrStale, c.IfVersion, live.Version)
	}
	return p, nil
}

func (p *Plan) hasNewWork() bool {
	return p.Edit != nil || slices.ContainsFunc(p.Moves, func(m Move) bool { return !m.Running })
}

// wanted returns the topology that a change asks for. It may modify t.
func (p *Plan) wanted(t router.Topology, c api.Goal) (router.Topology, error) {
	if c.Op == api.Apply {
		if c.Topology == nil {
			return t, errors.New(`apply needs a "topology"`)
		}
		want := c.Topology.Clone()
		for i, pool := range want.Pools {
			want.Pools[i] = fresh(pool)
		}
		err := config.Inherit(&want, t)
		return want, err
	}
	edit, known := edits[c.Op]
	regroups := c.Op == api.Together || c.Op == api.Apart
	if !known && !regroups {
		return t, fmt.Errorf("unknown op %q; use add-node, remove-node, replace-node, set-weight, set-distribution, together, apart or apply", c.Op)
	}
	pool, err := Pool(&t, c.Pool)
	if err != nil {
		return t, err
	}
	if err := vetNames(&t, pool, c); err != nil {
		return t, fmt.Errorf("pool %q: %w", pool.Name, err)
	}
	if regroups {
		if err := p.regroup(pool, c); err != nil {
			return t, fmt.Errorf("pool %q: %w", pool.Name, err)
		}
		return t, config.CheckFormat(t, t)
	}
	if err := pool.OwnsNodes(); err != nil {
		return t, err
	}
	done, err := edit(&pool.Placement, c)
	if err != nil {
		return t, fmt.Errorf("pool %q: %w", pool.Name, err)
	}
	if done != "" {
		p.note(pool.Name, "%s", done)
	}
	return t, config.CheckFormat(t, t)
}

// Pool returns the pool of that name, or the only pool if name is empty.
func Pool(t *router.Topology, name string) (*router.Pool, error) {
	if name == "" && len(t.Pools) == 1 {
		return &t.Pools[0], nil
	}
	if pool := t.Pool(name); pool != nil {
		return pool, nil
	}
	names := make([]string, len(t.Pools))
	for i, pool := range t.Pools {
		names[i] = pool.Name
	}
	if name == "" {
		return nil, fmt.Errorf("there are %d pools; pass --pool with one of: %s", len(names), strings.Join(names, ", "))
	}
	return nil, fmt.Errorf("there is no pool %q; %s", name, config.Suggest(name, names))
}

func (p *Plan) say(pool, format string, args ...any) {
	p.Summary = append(p.Summary, line(pool, format, args...))
}

func (p *Plan) note(pool, format string, args ...any) {
	p.Notes = append(p.Notes, line(pool, format, args...))
}

func line(pool, format string, args ...any) string {
	return "pool " + pool + ": " + fmt.Sprintf(format, args...)
}
