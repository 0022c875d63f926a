package failover

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"time"

	"ringproxy/ha/health"
	"ringproxy/internal/backend"
	"ringproxy/internal/secret"
	"ringproxy/router"
)

const (
	orderWait = time.Second
	// replicationUser is whom replicas log in as. Its password exists only in a
	// server's memory, so a primary that restarts turns its replicas away, and
	// cannot empty them however soon it is back.
	replicationUser = "ringproxy-replication"
	guardRetry      = 2 * time.Second
)

// order runs a command on a server if that is still the process, in the role,
// that the decision rested on.
func order(ctx context.Context, pool *router.Pool, addr string, expected health.Info, command ...string) error {
	ctx, cancel := context.WithTimeout(ctx, orderWait)
	defer cancel()
	conn, err := backend.Open(ctx, pool, addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	info, err := health.Inspect(ctx, conn)
	if err != nil {
		return err
	} else if info.RunID != expected.RunID || info.Follows != expected.Follows {
		return errors.New("the server has just restarted or changed its role")
	}
	_, err = conn.Do(ctx, command...)
	return err
}

func replicaOf(ctx context.Context, pool *router.Pool, addr string, expected health.Info, primary string) error {
	host, port, err := net.SplitHostPort(primary)
	if err == nil {
		err = order(ctx, pool, addr, expected, "REPLICAOF", host, port)
	}
	if err != nil {
		return fmt.Errorf("make %s a replica of %s: %w", addr, primary, err)
	}
	return nil
}

// guard is when, and for which processes and password, replicationUser was set up.
type guard struct {
	covers string
	at     time.Time
	failed bool
	warned bool
}

// protect sets up replicationUser on the servers of a node whose primary is
// sound. Where a server does not allow it, replication goes on as configured.
func (k *keeper) protect(ctx context.Context, s snapshot, v view) {
	passwords, err := secret.Resolve(s.pool.BackendPassword)
	if err != nil {
		return // then no server answers
	}
	password := replicationPassword(passwords, v.Servers[v.Addr].Info)
	covers, unlinked := password, false
	for _, addr := range health.Servers(s.node) {
		if r := v.Servers[addr]; r.Answers {
			covers += "\n" + r.RunID
			unlinked = unlinked || r.Follows != "" && !r.Linked // as after ACL LOAD
		}
	}
	if covers == k.guard.covers && (!unlinked && !k.guard.failed || time.Since(k.guard.at) < guardRetry) {
		return
	}
	err = installUser(ctx, s.pool, v, password)
	refused := backend.Refused(err)
	k.guard = guard{covers, time.Now(), err != nil && !refused, k.guard.warned}
	if refused && !k.guard.warned {
		k.guard.warned = true
		k.log.Warn("a primary that restarts within a second could empty its replicas; allow ACL SETUSER and CONFIG SET to rule that out", "error", err)
	}
}

// replicationPassword changes whenever the primary writes its users to a file.
// It is derived, so that every leader and every pool on the servers agrees on it,
// and from the pool's password, so that it opens nothing to anyone else.
func replicationPassword(passwords []string, primary health.Info) string {
	var key string
	if len(passwords) > 0 {
		key = passwords[0]
	}
	mac := hmac.New(sha256.New, []byte(key))
	mac.Write([]byte(primary.RunID + primary.Saves))
	return hex.EncodeToString(mac.Sum(nil))
}

func installUser(ctx context.Context, pool *router.Pool, v view, password string) error {
	create := []string{"ACL", "SETUSER", replicationUser, "reset", "on", "+psync", "+sync", "+replconf", "+ping", ">" + password}
	for _, command := range [][]string{create, {"CONFIG", "SET", "masterauth", password}, {"CONFIG", "SET", "masteruser", replicationUser}} {
		for _, addr := range health.Servers(&v.Node) {
			if r := v.Servers[addr]; r.Answers {
				if err := order(ctx, pool, addr, r.Info, command...); err != nil {
					return fmt.Errorf("%s: %w", addr, err)
				}
			}
		}
	}
	return nil
}
