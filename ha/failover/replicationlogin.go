package failover

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"time"

	"ringproxy/ha/internal/health"
	"ringproxy/internal/backend"
	"ringproxy/internal/secret"
	"ringproxy/router"
)

const (
	// replicationUser is whom replicas log in as. Its password exists only in a
	// server's memory, so a primary that restarts turns its replicas away, and
	// cannot empty them however soon it is back. A replica is given the new password
	// only once its keys are shown to be worthless.
	replicationUser = router.ReplicationUser
	guardRetry      = 2 * time.Second
)

// replicationLogin is the state of replicationUser for one primary.
type replicationLogin struct {
	primary  string // what names its time in that role
	password string
	// invited has, by address, the run_id of each replica that may copy the primary.
	invited map[string]string
	// armed means that the primary has the user, and given which servers have the password.
	armed bool
	given map[string]string
	at    time.Time // when the primary was last told
	// warned means that the log says that a server refuses the user.
	warned bool
	// freed has the run_id of each server that has been seen not to log in as the user.
	freed map[string]string
}

// tenure names a process's time as a primary.
func tenure(primary health.Info) string { return primary.RunID + primary.Previous }

// follow starts afresh for a new primary, and invites the replicas that have its data already.
func (l *replicationLogin) follow(v view) {
	primary := v.primary()
	if l.primary != tenure(primary.Info) {
		*l = replicationLogin{primary: tenure(primary.Info), warned: l.warned}
	}
	for _, addr := range v.Replicas {
		if r := v.Servers[addr]; r.Answers && r.Linked && r.Follows == v.Addr && r.History == primary.History {
			l.invite(addr, r.RunID)
		}
	}
}

func (l *replicationLogin) invite(addr, runID string) {
	if l.invited == nil {
		l.invited = map[string]string{}
	}
	l.invited[addr] = runID
}

// commands returns those that let a server log in to the primary, and take its
// place. There are none unless the primary has the user.
func (l *replicationLogin) commands(server health.Info) [][]string {
	if !l.armed {
		return nil
	}
	commands := [][]string{l.user(), {"CONFIG", "SET", "masterauth", l.password}, {"CONFIG", "SET", "masteruser", replicationUser}}
	if !server.Persistent { // or it would load the file of its first copy at every start
		commands = append(commands, []string{"CONFIG", "SET", "rdb-del-sync-files", "yes"})
	}
	return commands
}

func (l *replicationLogin) user() []string {
	return []string{"ACL", "SETUSER", replicationUser, "reset", "on", "+psync", "+sync", "+replconf", "+ping", ">" + l.password}
}

// protect sets up replicationUser on a sound primary, and on the replicas that
// copy it. Where a server does not allow that, replication goes on as configured.
func (k *keeper) protect(ctx context.Context, s nodeVersion, v view) {
	passwords, err := secret.Resolve(s.pool.BackendPassword)
	if err != nil {
		return // then no server answers
	}
	l, primary := &k.login, v.primary()
	l.follow(v)
	l.freed = nil
	unlinked := false
	for _, addr := range v.Replicas {
		r := v.Servers[addr]
		unlinked = unlinked || r.Answers && !r.Linked && l.invited[addr] == r.RunID // as after ACL LOAD
	}
	if password := replicationPassword(passwords, primary.Info); password != l.password || (unlinked || !l.armed) && time.Since(l.at) > guardRetry {
		l.password, l.given, l.at = password, map[string]string{}, time.Now()
		err = order(ctx, s.pool, v.Addr, primary.Info, l.user())
		l.armed = err == nil
		k.warnUnguarded(v.Addr, err)
	}
	for _, addr := range health.Servers(s.node) {
		r := v.Servers[addr]
		if l.armed && r.Answers && l.given[addr] != r.RunID && (addr == v.Addr || r.Follows == v.Addr && l.invited[addr] == r.RunID) {
			if err := order(ctx, s.pool, addr, r.Info, l.commands(r.Info)...); err == nil || backend.Refused(err) {
				l.given[addr] = r.RunID
				k.warnUnguarded(addr, err)
			}
		}
	}
}

// standDown has the servers log in to each other as the pool does, since Sentinel
// does not make replicationUser anew on a primary that restarts.
func (k *keeper) standDown(ctx context.Context, s nodeVersion, v view) {
	l := &k.login
	if l.freed == nil {
		*l = replicationLogin{warned: l.warned, freed: map[string]string{}}
	}
	for _, addr := range health.Servers(s.node) {
		if r := v.Servers[addr]; r.Answers && l.freed[addr] != r.RunID {
			if err := restoreLogin(ctx, s.pool, addr, r.Info); err == nil || backend.Refused(err) {
				l.freed[addr] = r.RunID
			}
		}
	}
}

// restoreLogin changes only a server that logs in as replicationUser.
func restoreLogin(ctx context.Context, pool *router.Pool, addr string, server health.Info) error {
	return visit(ctx, pool, addr, server, func(ctx context.Context, conn *backend.Conn) error {
		user, err := conn.Do(ctx, "CONFIG", "GET", "masteruser")
		if err != nil || string(user.Field("masteruser").Text) != replicationUser {
			return err
		}
		passwords, err := secret.Resolve(pool.BackendPassword)
		if err != nil {
			return err
		}
		return run(ctx, conn, []string{"CONFIG", "SET", "masterauth", cmp.Or(passwords...)}, []string{"CONFIG", "SET", "masteruser", pool.BackendUser})
	})
}

func (k *keeper) warnUnguarded(addr string, err error) {
	if backend.Refused(err) && !k.login.warned {
		k.login.warned = true
		k.log.Warn("a primary that restarts within a second could empty its replicas; allow ACL SETUSER and CONFIG SET to rule that out",
			"error", fmt.Errorf("%s: %w", addr, err))
	}
}

// replicationPassword changes with each tenure, and whenever the primary writes its
// users to a file. It is derived, so that every leader and every pool on the servers
// agrees on it, and from the pool's password, so that it opens nothing to anyone else.
func replicationPassword(passwords []string, primary health.Info) string {
	mac := hmac.New(sha256.New, []byte(cmp.Or(passwords...)))
	mac.Write([]byte(tenure(primary) + primary.Saves))
	return hex.EncodeToString(mac.Sum(nil))
}
