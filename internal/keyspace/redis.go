package keyspace

import (
	"context"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"

	"ringproxy/internal/secret"
	"ringproxy/router"
)

// Redis is a Server that speaks the Redis protocol.
type Redis struct {
	*conn
	home     int // the pool's database
	selected int
	onPush   func(reply)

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
	if err = r.authenticate(pool); err == nil {
		err = r.introduce(pool)
	}
	if err != nil {
		r.Close()
		return nil, err
	}
	go r.keepOpen(r.Ping)
	return r, nil
}

func (r *Redis) authenticate(pool *router.Pool) error {
	passwords, err := secret.Resolve(pool.BackendPassword)
	for _, password := range passwords {
		words := []string{"AUTH", password}
		if pool.BackendUser != "" {
			words = []string{"AUTH", pool.BackendUser, password}
		}
		var answer reply
		if answer, err = r.try(r.selected, words...); err != nil || !answer.failed() {
			return err
		}
		// The server's own words might repeat the password.
		err = fmt.Errorf("server %s %w", r.addr, ErrPassword)
	}
	return err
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
	r.fieldTTLs = !answer.failed()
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
	counts := map[int]int64{}
	for name, value := range info {
		var database int
		var keys int64
		if _, err := fmt.Sscanf(name+":"+value, "db%d:keys=%d", &database, &keys); err == nil && keys > 0 {
			counts[database] = keys
		}
	}
	return counts, err
}

func (r *Redis) info(section ...string) (map[string]string, error) {
	answer, err := r.do(anyDatabase, append([]string{"INFO"}, section...)...)
	fields := map[string]string{}
	for line := range strings.Lines(string(answer.text)) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok {
			fields[name] = value
		}
	}
	return fields, err
}

// List implements Server.
func (r *Redis) List(databases []int) Listing {
	return &scan{server: r, databases: databases, cursor: "0"}
}

// ListReserved implements Server.
func (r *Redis) ListReserved() Listing {
	return &scan{server: r, databases: []int{r.home}, cursor: "0", match: []string{"MATCH", router.ReservedPrefix + "*"}}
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
	if s.cursor = string(answer.item(0).text); s.cursor == "0" {
		s.databases = s.databases[1:]
	}
	for _, key := range answer.item(1).items {
		batch.add(key.text)
	}
	return batch, nil
}

func (s *scan) Close() {}

// anyDatabase is for commands that touch no key.
const anyDatabase = -1

// do runs one command, and turns an error reply into an error.
func (r *Redis) do(database int, words ...string) (reply, error) {
	answer, err := r.try(database, words...)
	if err == nil && answer.failed() {
		return reply{}, r.refusal(words[0], answer)
	}
	return answer, err
}

// try runs one command that the server may refuse.
func (r *Redis) try(database int, words ...string) (reply, error) {
	var p pipeline
	p.addWords(words...)
	replies, err := r.run(database, &p)
	if err != nil {
		return reply{}, err
	}
	return replies[0], nil
}

// run returns one reply for each command of a pipeline.
func (r *Redis) run(database int, p *pipeline) ([]reply, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.runLocked(database, p)
}

func (r *Redis) runLocked(database int, p *pipeline) ([]reply, error) {
	if p.count == 0 {
		return nil, nil
	}
	if err := r.use(database); err != nil {
		return nil, err
	}
	replies := make([]reply, 0, p.count)
	err := r.exchange(p.frames, func() error {
		for len(replies) < p.count {
			answer, err := readReply(r.in, 0)
			switch {
			case err != nil:
				return err
			case answer.kind == '>' && r.onPush != nil:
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
	var p pipeline
	p.addWords("SELECT", strconv.Itoa(database))
	replies, err := r.runLocked(anyDatabase, &p)
	if err != nil {
		return err
	}
	if replies[0].failed() {
		return r.refusal(fmt.Sprint("SELECT ", database), replies[0])
	}
	r.selected = database
	return nil
}

func (r *Redis) refusal(what string, answer reply) error {
	return &refusal{addr: r.addr, what: what, answer: answer}
}

// refusal is an error reply, after which the connection is still in step.
type refusal struct {
	addr, what string
	answer     reply
}

func (e *refusal) Error() string {
	// Past this phrase Redis repeats the arguments, which hold clients' values.
	text, _, _ := strings.Cut(string(e.answer.text), ", with args")
	return fmt.Sprintf("server %s refuses %s: %s", e.addr, e.what, text)
}
