package lock_test

import (
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/anishathalye/porcupine"

	"ringproxy/internal/txn"
)

// Plain writes use only the keys below plainKeys. An MGET reads the others, since it is
// atomic only beside requests that lock.
const plainKeys = 3

// shape is a kind of request.
type shape struct {
	name string
	// stages has r for each that reads and w for each that writes. A capital uses one key.
	stages string
	// fixed has the digits of each stage's keys, with commas between, unless they are left to chance.
	fixed string
	// plain takes no locks. open may write more than once.
	plain, open bool
	// roams has each stage's replies choose the next stage's keys. all locks the pool.
	roams, all bool
}

var (
	get      = shape{name: "GET", stages: "R", plain: true}
	incr     = shape{name: "INCRBY", stages: "W", plain: true}
	mget     = shape{name: "MGET", stages: "r", fixed: "345", plain: true}
	multi    = shape{name: "MULTI", stages: "w"}
	watch    = shape{name: "WATCH", stages: "rw"}
	script   = shape{name: "script", stages: "RWwrW", open: true, roams: true}
	declared = shape{name: "script with declared keys", stages: "wWw", open: true}
	shapes   = []shape{
		get, get, incr, incr, mget, mget, multi, multi, watch, script, declared,
		{name: "store", stages: "rW"},
		{name: "MULTI that reads", stages: "r"},
		{name: "script that reads", stages: "RrR", roams: true},
		{name: "SORT with STORE", stages: "RrW", roams: true},
		{name: "script that reads last", stages: "wrwR", open: true, roams: true},
		{name: "script on the whole pool", stages: "Wrw", open: true, roams: true, all: true},
	}
)

// request is a client's. Each stage mixes its replies into a digest, which the next stage
// writes and which is the reply in the end. So any wrong read shows.
type request struct {
	shape
	id   int
	salt uint64

	call, reply int64
	result      result
	digest      uint64
}

type result string

const (
	succeeded result = "succeeded"
	noEffect  result = "no effect"
	inDoubt   result = "in doubt"
	// promised means that the client was told that the request is committed.
	promised result = "promised"
)

func mix(a, b uint64) uint64 {
	x := (a*0x9e3779b97f4a7c15 ^ b + 1) * 0xbf58476d1ce4e5b9
	return x ^ x>>29
}

func (r *request) writes(stage int) bool { return r.stages[stage]|0x20 == 'w' }

func (r *request) keys(stage int, digest uint64) (keys []int) {
	if r.fixed != "" {
		for _, digit := range strings.Split(r.fixed, ",")[stage] {
			keys = append(keys, int(digit-'0'))
		}
		return keys
	}
	choice := mix(r.salt, uint64(stage))
	if r.roams && stage > 0 {
		choice = mix(choice, digest)
	}
	first, width := int(choice%keyCount), 2+int(choice>>8%2)
	switch {
	case r.shape == incr:
		return []int{first % plainKeys}
	case r.stages[stage] < 'a':
		width = 1
	}
	return []int{first, (first + 1) % keyCount, (first + 2) % keyCount}[:width]
}

func (r *request) commands(stage int, digest uint64) (all []command) {
	for _, key := range r.keys(stage, digest) {
		all = append(all, command{write{r.id, stage, key}, r.writes(stage), mix(r.salt, digest)})
	}
	return all
}

// runAlone is the request on a lone server.
func (r *request) runAlone(values *[keyCount]uint64) (digest uint64) {
	for stage := range r.stages {
		var sum uint64
		for _, c := range r.commands(stage, digest) {
			sum += c.apply(values)
		}
		digest = mix(digest, sum)
	}
	return digest
}

func fold(digest uint64, replies ...[]byte) uint64 {
	var sum uint64
	for reply := range slices.Chunk(slices.Concat(replies...), 8) {
		sum += binary.BigEndian.Uint64(reply)
	}
	return mix(digest, sum)
}

func (r *request) steps(l layout, stage int, digest uint64) (steps []txn.Step) {
	for _, c := range r.commands(stage, digest) {
		i := slices.IndexFunc(steps, func(s txn.Step) bool { return s.Node == l.owners[c.key] })
		if i < 0 {
			i, steps = len(steps), append(steps, txn.Step{Node: l.owners[c.key], ReadOnly: !c.writes})
		}
		steps[i].Commands = append(steps[i].Commands, c.frame())
	}
	return steps
}

// declaredKeys returns those that are known beforehand.
func (r *request) declaredKeys() (keys []int) {
	for stage := range r.stages {
		if stage == 0 || !r.roams {
			keys = append(keys, r.keys(stage, 0)...)
		}
	}
	return keys
}

func scopeOf(keys []int) txn.Scope {
	names := make([]uint64, len(keys))
	for i, key := range keys {
		names[i] = uint64(key)
	}
	return txn.NewScope(names)
}

// moment orders calls and replies, also within one instant. It needs mu.
func (w *world) moment() int64 { return int64(len(w.story)) }

// ask has a process serve a new request. It needs mu.
func (w *world) ask(p *process, s shape, die *rand.Rand) *request {
	r := &request{shape: s, id: len(w.requests), salt: die.Uint64(), call: w.moment()}
	w.requests = append(w.requests, r)
	w.tell("%s gets request %d: %s %s %v", p.id, r.id, r.name, r.stages, r.declaredKeys())
	var err error
	if r.plain {
		r.digest, err = p.servePlain(r)
	} else {
		w.unlocked(func() { r.digest, err = p.serveLocked(r) })
	}
	switch {
	case !p.thawed(), errors.Is(err, txn.ErrInDoubt):
		r.result = inDoubt
	case errors.Is(err, txn.ErrUnfinished):
		r.result = promised
	case err != nil:
		r.result = noEffect
	default:
		r.result = succeeded
	}
	r.reply = w.moment()
	w.seen[string(r.result)]++
	w.tell("%s ends request %d: %s, %v", p.id, r.id, r.result, err)
	return r
}

// servePlain sends a request that takes no locks. A write lands soon or never, since
// nothing fences it. A read may take long, or wait for a thaw. It needs mu.
func (p *process) servePlain(r *request) (uint64, error) {
	w, v := p.w, &visit{keys: r.keys(0, 0)}
	table := p.admit(p.ctx, func() bool { return !p.held(v.keys) && !slices.ContainsFunc(v.keys, p.locked) })
	if table == nil {
		return 0, errNotAdmitted
	}
	p.visits = append(p.visits, v)
	var replies txn.Replies
	var err error
	for _, step := range r.steps(table.layout, 0, 0) {
		if w.sleep(brief(w.die(p.id, step.Node))); !r.writes(0) {
			w.sleep(w.latency(p.id, step.Node))
			p.thawed()
		}
		if w.carries(p, step.Node) {
			replies = append(replies, w.execute(step.Node, step.Commands)...)
		} else {
			err = errUnreachable
		}
	}
	w.sleep(w.latency(p.id, "reply"))
	p.thawed()
	p.leave(v)
	if err = errors.Join(err, p.release(table)); err != nil {
		return 0, txn.ErrInDoubt
	}
	return fold(0, replies...), nil
}

// serveLocked makes attempts as the Redis protocol's session does.
func (p *process) serveLocked(r *request) (uint64, error) {
	var learnt txn.Scope
	for attempts, start := 1, time.Now(); time.Since(start) < waitLimit; attempts++ {
		learnt.Token = r.roams && (learnt.Token || attempts > 3)
		digest, err := p.attempt(r, &learnt, waitLimit-time.Since(start))
		if !errors.Is(err, txn.ErrAgain) || errors.Is(err, txn.ErrUnfinished) {
			return digest, err
		}
	}
	return 0, txn.ErrAgain
}

func (p *process) attempt(r *request, learnt *txn.Scope, lockLimit time.Duration) (uint64, error) {
	s, keys := &store{process: p}, r.declaredKeys()
	scope := scopeOf(keys).With(*learnt).With(txn.Scope{All: r.all, Token: r.roams && r.open})
	if r.roams {
		keys = []int{0, 1, 2, 3, 4, 5}
	}
	if p.w.with(func() { s.view = p.admit(p.ctx, func() bool { return !p.held(keys) }) }); s.view == nil {
		return 0, errNotAdmitted
	}
	defer s.Close()
	t, err := txn.Begin(p.ctx, s, p.service.Request(poolName, scope), scope, lockLimit, waitLimit)
	if err != nil {
		return 0, err
	}
	digest := s.runFrom(t, r, 0, 0)
	litter, err := t.End()
	p.w.with(func() { p.discard(litter) })
	*learnt = t.Scope()
	switch {
	case err != nil:
		return 0, err
	case s.Close() == nil:
		return digest, nil
	case t.Committed():
		return 0, txn.ErrUnfinished
	}
	return 0, txn.ErrAgain
}

// runFrom runs the stages from one on. A failure is left in t.
func (s *store) runFrom(t *txn.Txn, r *request, stage int, digest uint64) uint64 {
	for ; stage < len(r.stages) && t.Lock(scopeOf(r.keys(stage, digest))) == nil; stage++ {
		if r.open && r.writes(stage) && !t.Opened() {
			members := s.Nodes()
			if !r.roams {
				members = slices.DeleteFunc(members, func(node string) bool {
					return !slices.ContainsFunc(r.declaredKeys(), func(key int) bool { return s.view.owners[key] == node })
				})
			}
			if _, err := t.Open([]byte{byte(r.id)}, members); err != nil {
				break
			}
		}
		steps, note := r.steps(s.view.layout, stage, digest), binary.BigEndian.AppendUint64([]byte{byte(stage)}, digest)
		last := stage == len(r.stages)-1
		var replies []txn.Replies
		switch {
		case len(steps) == 1 && (r.open || !r.writes(stage)):
			if reply, err := t.Run(steps[0].Node, program{steps[0].Commands, r.writes(stage)}, note, last); err == nil {
				replies = []txn.Replies{{reply[1:]}}
			}
		case r.writes(stage):
			replies, _ = t.Write(txn.Write{Steps: steps, Last: last, Note: note, Keep: r.open})
		default:
			replies, _ = t.Read(steps...)
		}
		digest = fold(digest, slices.Concat(replies...)...)
	}
	return digest
}

// resume is a txn.Resumer.
func (s *store) resume(t *txn.Txn, record txn.Record) {
	var r *request
	w := s.process.w
	w.with(func() {
		r = w.requests[record.Request[0]]
		w.seen["resumed"]++
		w.tell("%s resumes request %d after stage %d", s.process.id, r.id, record.Note[0])
	})
	s.runFrom(t, r, int(record.Note[0])+1, fold(binary.BigEndian.Uint64(record.Note[1:]), record.Kept...))
}

// judgeHistory checks that the requests took effect as if one at a time, each between its
// call and its reply, and left what the nodes have. One with no reply must have taken
// effect whole, at any later time, if any of its writes has landed. It needs mu.
func (w *world) judgeHistory() {
	wrote, now := map[int]bool{}, w.moment()
	for write := range w.landed {
		wrote[write.request] = true
	}
	var values [keyCount]uint64
	for key, owner := range w.committed.owners {
		values[key] = w.nodes[owner].values[key]
	}
	history := []porcupine.Operation{{Input: values, Call: now + 1, Return: now + 2}}
	for _, r := range w.requests {
		switch {
		case r.result == succeeded:
			history = append(history, porcupine.Operation{Input: r, Call: r.call, Return: r.reply})
		case r.result == noEffect && wrote[r.id]:
			w.violate("request %d was said to have had no effect, but had one", r.id)
		case r.result == promised, wrote[r.id]:
			history = append(history, porcupine.Operation{Input: r, Call: r.call, Return: now})
		}
	}
	model := porcupine.Model{
		Init: func() any { return [keyCount]uint64{} },
		Step: func(state, input, _ any) (bool, any) {
			values := state.([keyCount]uint64)
			r, isRequest := input.(*request)
			if !isRequest {
				return input == state, state
			}
			digest := r.runAlone(&values)
			return r.result != succeeded || digest == r.digest, values
		},
	}
	if w.lost == "" && !porcupine.CheckOperations(model, history) {
		w.violate("the history is not strictly serializable")
	}
}
