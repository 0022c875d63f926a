package release

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"ringproxy/internal/backend"
	"ringproxy/internal/protocol"
	"ringproxy/router"
)

// visitWait bounds one visit to a server that lists no keys.
const visitWait = 10 * time.Second

// server is one address of the topology, and what has been found there.
type server struct {
	addr string
	// pools are those that list it. The first gives the login.
	pools []*router.Pool
	// fellows are the other servers of its nodes.
	fellows []*server
	// failure is why it is left out.
	failure error

	sighting
	// silentAt is when the records that were first seen, if still unchanged, show that their cluster has stopped.
	silentAt time.Time
	// keys are the reserved ones that are to go, by database.
	keys map[int][][]byte
	// journals has the fields of those that exist, by database.
	journals map[int]protocol.Reply
	// shared means that proxies which are not in the topology have a database there.
	shared bool
	// left is what is known to stay before anything is changed.
	left []string
	replication

	outcome Server
}

// serversOf lists each address of a topology once.
func serversOf(t *router.Topology) (servers []*server) {
	byAddr := map[string]*server{}
	for i := range t.Pools {
		pool := &t.Pools[i]
		if pool.Protocol == router.RedisCluster {
			continue
		}
		for _, n := range pool.Nodes {
			var group []*server
			for _, addr := range addrsOf(n) {
				if byAddr[addr] == nil {
					byAddr[addr] = &server{addr: addr}
					servers = append(servers, byAddr[addr])
				}
				group, byAddr[addr].pools = append(group, byAddr[addr]), append(byAddr[addr].pools, pool)
			}
			for _, s := range group {
				for _, fellow := range group {
					if fellow != s && !slices.Contains(s.fellows, fellow) {
						s.fellows = append(s.fellows, fellow)
					}
				}
			}
		}
	}
	return servers
}

func addrsOf(n router.Node) []string { return append([]string{n.Addr}, n.Replicas...) }

func (j *Job) server(addr string) *server {
	if i := slices.IndexFunc(j.servers, func(s *server) bool { return s.addr == addr }); i >= 0 {
		return j.servers[i]
	}
	return nil
}

func (s *server) isRedis() bool   { return s.pools[0].Protocol == router.Redis }
func (s *server) isReplica() bool { return s.info.Get("role") == "slave" }
func (s *server) linked() bool    { return s.info.Get("master_link_status") == "up" }

func (s *server) role() string {
	if s.isReplica() {
		return "replica"
	}
	return "primary"
}

// homes returns the databases in which its pools keep their records.
func (s *server) homes() (databases []int) {
	for _, pool := range s.pools {
		databases = append(databases, pool.Database)
	}
	slices.Sort(databases)
	return slices.Compact(databases)
}

func (s *server) leave(format string, args ...any) {
	s.outcome.Left = append(s.outcome.Left, fmt.Sprintf(format, args...))
}

// visit runs talk on a connection of its own.
func (s *server) visit(ctx context.Context, talk func(context.Context, *backend.Conn) error) error {
	ctx, cancel := context.WithTimeout(ctx, visitWait)
	defer cancel()
	conn, err := backend.Open(ctx, s.pools[0], s.addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	return talk(ctx, conn)
}

func selectDatabase(ctx context.Context, conn *backend.Conn, database int) error {
	if conn.Protocol() == router.Memcached {
		return nil
	}
	_, err := conn.Do(ctx, "SELECT", strconv.Itoa(database))
	if database == 0 && backend.Refused(err) { // a login that may not select has never left it
		return nil
	}
	return err
}

// get returns a key's value, or nil if it is absent.
func get(ctx context.Context, conn *backend.Conn, key string) ([]byte, error) {
	if conn.Protocol() == router.Memcached {
		item, err := conn.Gets(ctx, key)
		if err != nil || !item.Found {
			return nil, err
		}
		return append([]byte{}, item.Value...), nil
	}
	reply, err := conn.Do(ctx, "GET", key)
	if err != nil || reply.Null() {
		return nil, err
	}
	return append([]byte{}, reply.Text...), nil
}

// clients returns the fields of each line of a CLIENT LIST.
func clients(ctx context.Context, conn *backend.Conn, kind string) (list []protocol.Info, err error) {
	reply, err := conn.Do(ctx, "CLIENT", "LIST", "TYPE", kind)
	if err != nil {
		return nil, err
	}
	for line := range strings.Lines(string(reply.Text)) {
		fields := protocol.Info{}
		for field := range strings.FieldsSeq(line) {
			name, value, _ := strings.Cut(field, "=")
			fields[name] = value
		}
		list = append(list, fields)
	}
	return list, nil
}

var errTimeUp = errors.New("time is up")

// poll calls done until it is true or fails. After limit the error is errTimeUp.
func poll(ctx context.Context, limit, interval time.Duration, done func() (bool, error)) error {
	for end := time.Now().Add(limit); ; {
		if ok, err := done(); ok || err != nil {
			return err
		} else if time.Now().After(end) {
			return errTimeUp
		}
		if err := pause(ctx, interval); err != nil {
			return err
		}
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err()
}
