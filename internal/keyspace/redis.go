package keyspace

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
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
	runID     string
	replica   bool
	major     int
	fieldTTLs bool

	// unreadable holds each *Redis whose DUMP this server cannot RESTORE.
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
	major, _, _ := strings.Cut(info["redis_version"], ".")
	r.major, _ = strconv.Atoi(major)
	answer, err := r.try(r.home, "HPTTL", router.ReservedPrefix, "FIELDS", "1", "f")
	r.fieldTTLs = !answer.Failed()
	return err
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
}

func (s *scan) Next() (Batch, error) {
	if len(s.databases) == 0 {
		return Batch{}, io.EOF
	}
	batch := Batch{Database: s.databases[0]}
	answer, err := s.server.do(batch.Database, append([]string{"SCAN", s.cursor, "COUNT", strconv.Itoa(2 * batchKeys)}, s.match...)...)
	if err != nil {
		return batch, err
	}
	if s.cursor = string(answer.Item(0).Text); s.cursor == "0" {
		s.databases = s.databases[1:]
	}
	for _, key := range answer.Item(1).Items {
		batch.add(key.Text)
	}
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
	return r.runLocked(database, p)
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

func (e *refusal) Is(target error) bool { return target == ErrFull && e.answer.Says("OOM") }

func decimal(n int64) []byte { return strconv.AppendInt(nil, n, 10) }
