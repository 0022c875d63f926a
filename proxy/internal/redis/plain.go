package redis

import (
	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

// A plain request has no Memo, so its shape says what it gets for a missing key, in the
// bits from missShift up to the flag Fenced.
const missShift = 8

func missOfPlain(shape wire.Shape) command.Miss {
	return command.Miss(shape &^ wire.Fenced >> missShift)
}

func (s *session) NextPlain(in []byte, run []wire.Plain) (n int, mode wire.ConnMode) {
	k := s.codec
	if k.routes != k.env.Routes || k.bulky {
		k.renew()
	}
	pool := k.routes.Pool
	if !s.ordinary() || s.parser.Resuming() || !pool.MayUse(int(s.mode.Database)) {
		return 0, s.mode
	}
	rights := s.rights.Load()
	var outline resp.Outline
	for at := 0; n < len(run) && outline.Read(in, at, &k.limits); n, at = n+1, outline.End {
		spec := command.Lookup(in[outline.NameStart:outline.NameEnd])
		if spec == nil {
			spec = s.state.learner.recent(k.routes).Learnt(in[outline.NameStart:outline.NameEnd])
		}
		if spec == nil || !spec.Simple || !spec.Accepts(outline.Words) || spec.Write && k.routes.Jitters ||
			!rights.allowSimple(spec, in[outline.KeyStart:outline.KeyEnd]) ||
			spec.Miss == command.FieldNull && pool.FailedReadsMiss ||
			spec.Write && (s.state.lobby.mayAwait(in[outline.KeyStart:outline.KeyEnd]) || s.state.subscribing.mayDelay(spec)) {
			break
		}
		r := &run[n]
		r.KeyStart, r.KeyEnd, r.End = uint32(outline.KeyStart), uint32(outline.KeyEnd), uint32(outline.End)
		r.Shape, r.Write, r.Lookup = shapePlain, spec.Write, spec.Lookup
		r.Verb, r.Sought = spec.Verb, sought(spec, outline.Words)
		if pool.FailedReadsMiss {
			r.Shape |= wire.Shape(spec.Miss) << missShift
		}
	}
	return n, s.mode
}
