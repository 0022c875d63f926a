package redis

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/vmihailenco/msgpack/v5"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/journal"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

// A job that writes more than once is recorded on the nodes, so that the leader can finish
// it. Later releases read these types, so never rename a field.

// recordedJob is txn.Record.Request.
type recordedJob struct {
	Database uint16
	Dialect  uint8
	// Frames has one for each request of the job. It is empty for one that changes nothing.
	Frames [][]byte
	// Functions has what each FCALL among them runs, by its place.
	Functions map[int]recordedFunction
	// Replayed has the places of the scripts that are replayed, which may depend on what a proxy has seen.
	Replayed []int
	// Learnt has the commands that the table lacks, which the requests or their scripts may use.
	Learnt []command.Description `msgpack:",omitempty"`
	// User is nil unless the client is restricted.
	User *recordedUser `msgpack:",omitempty"`
}

// recordedPlace is txn.Record.Note.
type recordedPlace struct {
	// At is the request to go on with. If that is a script which has begun, Script is its note.
	At     int
	Begun  bool
	Script []byte
}

func (x *crossing) record() []byte {
	r := recordedJob{x.s.mode.Database, x.s.mode.Dialect, make([][]byte, len(x.queue)), x.recordFunctions(), nil, nil, x.s.recordUser()}
	for i, request := range x.queue {
		if x.writes[i] {
			r.Frames[i] = x.s.state.scripts.selfContained(request)
			r.addLearnt(request)
		}
		if x.ways[i] == byReplay {
			r.Replayed = append(r.Replayed, i)
		}
	}
	data, _ := msgpack.Marshal(r) // plain data always encodes
	return data
}

// addLearnt records how a request's commands were understood, so that whoever finishes it
// decides alike, whatever the nodes say by then.
func (r *recordedJob) addLearnt(request request) {
	var used []command.Description
	if request.callee != nil && request.callee.code != nil {
		used = request.callee.Learnt()
	} else if d := request.spec.Learnt; d != nil {
		used = []command.Description{*d}
	}
	for _, d := range used {
		if !slices.ContainsFunc(r.Learnt, func(other command.Description) bool { return other.Name == d.Name }) {
			r.Learnt = append(r.Learnt, d)
		}
	}
}

// note returns the place at a request, within which script is unless that is nil.
func (x *crossing) note(at int, script *[]byte) []byte {
	if !x.txn.Opened() {
		return nil
	}
	place := recordedPlace{At: at, Begun: script != nil}
	if script != nil {
		place.Script = *script
	}
	data, _ := msgpack.Marshal(place) // plain data always encodes
	return data
}

// OpenJournals returns a way to the journals on a pool's nodes, and what resumes the
// requests that are recorded there by the same way.
func OpenJournals(ctx context.Context, pool wire.Pool) (txn.Store, txn.Resumer, error) {
	permit, err := pool.Admit(ctx, journal.Finishing)
	if err != nil {
		return nil, nil, err
	}
	store, state := journal.Open(pool, permit), pool.Shared().Get(newPoolState).(*poolState)
	store.Learn = state.learner.teacher(pool, store)
	return store, func(t *txn.Txn, r txn.Record) {
		state.allowance.follow(pool.Limits())
		if err := resume(&session{state: state}, pool, store, t, r); err != nil {
			_ = t.Fail(err) // which End returns
		}
	}, nil
}

func resume(s *session, pool wire.Pool, store *journal.Store, t *txn.Txn, r txn.Record) error {
	var recorded recordedJob
	var place recordedPlace
	if err := errors.Join(msgpack.Unmarshal(r.Request, &recorded), msgpack.Unmarshal(r.Note, &place)); err != nil {
		return fmt.Errorf("its record cannot be read: %w", err)
	}
	rights, err := recorded.User.rights()
	if err != nil {
		return fmt.Errorf("its user's rules cannot be read: %w", err)
	}
	s.rights.Store(rights)
	s.mode = wire.ConnMode{Database: recorded.Database, Dialect: recorded.Dialect}
	j, catalog := &job{multi: true}, command.NewCatalog(recorded.Learnt)
	for i, frame := range recorded.Frames {
		if len(frame) == 0 {
			frame = pingRequest
		}
		args := resp.Arguments(nil, frame)
		request := request{spec: catalog.Lookup(args[0]), args: args, frame: frame, replayed: slices.Contains(recorded.Replayed, i)}
		if err := request.resolve(); err != nil {
			return err
		}
		if f, found := recorded.Functions[i]; found {
			request.callee = f.callee()
		} else if request.spec.Route == command.Script {
			request.callee = s.state.scripts.calleeOf(request)
		}
		request.callee = request.callee.taught(catalog)
		j.queue = append(j.queue, request)
	}
	x := &crossing{s: s, pool: pool, store: store, txn: t, job: j, outline: s.outline(j, store.Routes()), at: place.At}
	var from *resumption
	if place.Begun {
		from = &resumption{place.Script, r.Kept}
	}
	_, err = x.runFrom(from)
	return err
}
