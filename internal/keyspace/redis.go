package keyspace

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"sync"

	"ringproxy/internal/protocol"
	"ringproxy/router"
)

// Redis is a Server that speaks the Redis protocol.
type Redis struct {
	*conn
	home     int // the pool's database
	selected int
	onPush   func(protocol.Reply)

	// What the server was when dialled.
	runID   string
	replica bool
	release redisRelease

	// noTouch is the state of CLIENT NO-TOUCH, where hasNoTouch. mu guards both.
	noTouch, hasNoTouch bool

	room     redisRoom
	settings func() (redisSettings, error)
	// unreadable holds, for each *Redis none of whose DUMPs this server can
	// RESTORE, the error that says why.
	unreadable sync.Map
}

// DialRedis is Dial for a Redis pool.
func DialRedis(ctx context.Context, pool *router.Pool, addr string) (*Redis, error) {
	c, err := dial(ctx, pool, addr)
	if err != nil {
		return nil, err
	}
	r := &Redis{conn: c, home: pool.Database}
	if err := r.introduce(pool); err != nil {
		r.Close()
		return nil, err
	}
	go r.keepOpen(r.Ping)
	return r, nil
}

func (r *Redis) introduce(pool *router.Pool) error {
	info, err := r.info()
	if err != nil {
		return err
	}
	if info["cluster_enabled"] == "1" && pool.Protocol != router.RedisCluster {
		return fmt.Errorf("server %s is part of a Redis Cluster", r.addr)
	}
	r.runID, r.replica = info["run_id"], info["role"] == "slave"
	r.release = releaseOf(info)
	r.hasNoTouch = r.release.atLeast(7, 2)
	r.room.note(info)
	r.settings = sync.OnceValues(r.readSettings)
	return nil
}

// Replica reports whether the server replicated another when it was dialled.
func (r *Redis) Replica() bool { return r.replica }

// Identity implements Server.
func (r *Redis) Identity() (string, error) {
	if r.runID == "" {
		return "", fmt.Errorf("server %s reports no run_id in INFO", r.addr)
	}
	return r.runID, nil
}

// VetDatabase fails with ErrUnsupported if the server has no such database.
func (r *Redis) VetDatabase(database int) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	err := r.use(database)
	if _, refused := errors.AsType[*refusal](err); refused {
		return lasting{fmt.Errorf("%w; the pool uses that database, so start it with more `databases`", err), ErrUnsupported}
	}
	return err
}

// Ping implements Server.
func (r *Redis) Ping() error {
	_, err := r.do(anyDatabase, "PING")
	return err
}

// Count implements Server.
func (r *Redis) Count() (map[int]int64, error) {
	info, err := r.info("keyspace")
	return info.Keys(), err
}

func (r *Redis) info(section ...string) (protocol.Info, error) {
	answer, err := r.do(anyDatabase, append([]string{"INFO"}, section...)...)
	return protocol.ParseInfo(string(answer.Text)), err
}

// List implements Server.
func (r *Redis) List(databases []int) Listing {
	return &scan{server: r, databases: databases, cursor: "0"}
}

// ListReserved implements Server.
func (r *Redis) ListReserved() Listing { return r.ListReservedIn([]int{r.home}) }

// ListReservedIn is List for the reserved keys alone.
func (r *Redis) ListReservedIn(databases []int) Listing {
	return &scan{server: r, databases: databases, cursor: "0", match: []string{"MATCH", router.ReservedPrefix + "*"}}
}

// scan is a Listing by SCAN, which keeps no state on the server.
type scan struct {
	server    *Redis
	databases []int // still to list
	cursor    string
	match     []string
	// keyWeight is what a key of the last batch took of the reply, on average.
	keyWeight int64
}

func (s *scan) Next() (Batch, error) {
	if len(s.databases) == 0 {
		return Batch{}, io.EOF
	}
	batch := Batch{Database: s.databases[0]}
	budget, err := s.server.budget()
	if err != nil {
		return batch, err
	}
	count := int64(2 * batchKeys)
	if s.match == nil { // or else the reply has next to no keys
		count = min(count, budget/max(s.keyWeight, 2*argumentOverhead)+1)
	}
	answer, err := s.server.do(batch.Database, append([]string{"SCAN", s.cursor, "COUNT", string(decimal(count))}, s.match...)...)
	if err != nil {
		return batch, err
	}
	if s.cursor = string(answer.Item(0).Text); s.cursor == "0" {
		s.databases = s.databases[1:]
	}
	keys := answer.Item(1).Items
	var weight int64
	for _, key := range keys {
		batch.add(key.Text)
		weight += argumentWeight(key.Text)
	}
	s.keyWeight = weight / int64(max(len(keys), 1))
	return batch, nil
}

func (s *scan) Close() {}

// anyDatabase is for commands that touch no key.
const anyDatabase = -1

// do runs one command, and turns an error reply into an error.
func (r *Redis) do(database int, words ...string) (protocol.Reply, error) {
	answer, err := r.try(database, words...)
	if err == nil && answer.Failed() {
		return protocol.Reply{}, r.refusal(words[0], answer)
	}
	return answer, err
}

// try runs one command that the server may refuse.
func (r *Redis) try(database int, words ...string) (protocol.Reply, error) {
	var p protocol.Pipeline
	p.Add(words...)
	replies, err := r.run(database, &p)
	if err != nil {
		return protocol.Reply{}, err
	}
	return replies[0], nil
}

// run returns one reply for each command of a pipeline.
func (r *Redis) run(database int, p *protocol.Pipeline) ([]protocol.Reply, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.runTouching(true, database, p)
}

// look is run for reads that should not count as a use of their keys. A server
// from before Redis 7.2 counts them all the same.
func (r *Redis) look(database int, p *protocol.Pipeline) ([]protocol.Reply, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.runTouching(false, database, p)
}

// runTouching is runLocked with CLIENT NO-TOUCH set to match. It is not set back
// afterwards, since any command behind a large reply makes a full server evict.
func (r *Redis) runTouching(touch bool, database int, p *protocol.Pipeline) ([]protocol.Reply, error) {
	if !r.hasNoTouch || r.noTouch != touch || p.Len() == 0 {
		return r.runLocked(database, p)
	}
	mode := "ON"
	if touch {
		mode = "OFF"
	}
	var whole protocol.Pipeline
	whole.Add("CLIENT", "NO-TOUCH", mode)
	whole.Append(p)
	replies, err := r.runLocked(database, &whole)
	if err != nil {
		return nil, err
	}
	if !replies[0].Failed() {
		r.noTouch = !touch
	}
	r.hasNoTouch = !replies[0].Unavailable()
	return replies[1:], nil
}

func (r *Redis) runLocked(database int, p *protocol.Pipeline) ([]protocol.Reply, error) {
	if p.Len() == 0 {
		return nil, nil
	}
	if err := r.use(database); err != nil {
		return nil, err
	}
	replies := make([]protocol.Reply, 0, p.Len())
	err := r.exchange(p.Bytes(), func() error {
		for len(replies) < p.Len() {
			answer, err := protocol.ReadReply(r.in)
			switch {
			case err != nil:
				return err
			case answer.Kind == protocol.Push && r.onPush != nil:
				r.onPush(answer)
			default:
				replies = append(replies, answer)
			}
		}
		return nil
	})
	return replies, err
}

func (r *Redis) use(database int) error {
	if database == anyDatabase || database == r.selected {
		return nil
	}
	var p protocol.Pipeline
	p.Add("SELECT", strconv.Itoa(database))
	replies, err := r.runLocked(anyDatabase, &p)
	if err != nil {
		return err
	}
	if replies[0].Failed() {
		return r.refusal(fmt.Sprint("SELECT ", database), replies[0])
	}
	r.selected = database
	return nil
}

func (r *Redis) refusal(what string, answer protocol.Reply) error {
	return &refusal{addr: r.addr, what: what, answer: answer}
}

// refusal is an error reply, after which the connection is still in step.
type refusal struct {
	addr, what string
	answer     protocol.Reply
}

func (e *refusal) Error() string {
	return fmt.Sprintf("server %s refuses %s: %s", e.addr, e.what, e.answer.Text)
}

// Is finds OOM also where EXEC or a script passes it on inside its own error.
func (e *refusal) Is(target error) bool {
	return target == ErrFull && (e.answer.Says("OOM") || bytes.Contains(e.answer.Text, []byte("OOM command not allowed")))
}

func decimal(n int64) []byte { return strconv.AppendInt(nil, n, 10) }
