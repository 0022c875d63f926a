package across

import (
	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/resp"
)

// This file moves or copies a whole key. Each node runs the client's own command with a
// scratch key at the other end, so that subscribers hear the events of a lone Redis. The
// deadlines come last, so that the target is replaced even if they have passed.

// rename plans RENAME and RENAMENX.
func (p *planner) rename() (Plan, error) {
	replaces := p.Spec.Name == "rename"
	v, blocked, err := p.carryWhole(p.Database, replaces)
	switch {
	case err != nil:
		return Plan{}, err
	case v.kind == missing:
		return Plan{}, answerf("ERR no such key")
	case blocked:
		return fixed(integer(0)), nil
	}
	b, taker := p.batch(), p.Owner(p.key(1))
	v.fill(b, taker, scratch(0))
	b.add(taker, p.Args[0], scratch(0), p.key(1))
	b.discard(taker, scratch(0))
	v.expire(b, taker, p.key(1))
	b.add(v.node, p.Args[0], v.key, scratch(0))
	b.discard(v.node, scratch(0))
	if replaces {
		return Plan{b.steps, Reply{Fixed: redcon.AppendOK(nil)}}, nil
	}
	return Plan{b.steps, Reply{Fixed: integer(1)}}, nil
}

// copyKey plans COPY.
func (p *planner) copyKey() (Plan, error) {
	taker, options, database, replaces := p.Owner(p.key(1)), p.Args[3:], p.Database, false
	for _, option := range options {
		replaces = replaces || resp.Is(option, "replace")
	}
	if len(options) > 1 || len(options) == 1 && !replaces {
		if err := p.rehearse(taker, p.Args); err != nil {
			return Plan{}, err
		} else if named, ok := p.Spec.Destination(p.Args); ok {
			database = named
		}
	}
	v, blocked, err := p.carryWhole(database, replaces)
	if err != nil || blocked || v.kind == missing {
		return fixed(integer(0)), err
	}
	b := p.batch()
	v.fill(b, taker, scratch(0))
	at := b.add(taker, p.Args[0], scratch(0), p.key(1), options)
	b.discard(taker, scratch(0))
	b.database = database
	v.expire(b, taker, p.key(1))
	return Plan{b.steps, Reply{From: []Place{at}}}, nil
}

// carryWhole reads the source for the target's node, unless it is missing, or blocked by
// a target that may not be replaced.
func (p *planner) carryWhole(targetDatabase int, replaces bool) (v *parcel, blocked bool, err error) {
	b, taker := &batch{database: targetDatabase}, p.Owner(p.key(1))
	exists := b.add(taker, "EXISTS", p.key(1))
	b.database = p.Database
	parcels, replies, err := p.survey(b, p.key(0))
	if err != nil {
		return nil, false, err
	} else if err := firstError(exists.in(replies)); err != nil {
		return nil, false, err
	}
	if v, blocked = parcels[0], !replaces && !isZero(exists.in(replies)); blocked || v.kind == missing {
		return v, blocked, nil
	}
	return v, false, p.carry(parcels, taker)
}
