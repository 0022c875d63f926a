package release

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"ringproxy/internal/backend"
	"ringproxy/internal/secret"
	"ringproxy/router"
)

// relinkWait bounds the wait for a replica to log in again, which it tries once a second.
const relinkWait = 4 * time.Second

// replication is a Redis's part in router.ReplicationUser.
type replication struct {
	// logsInAsOurs means that its masteruser is that user, and hasUser that it knows the user.
	logsInAsOurs, hasUser bool
	// deniesPoolLogin means that it would not let the pool's login replicate. Redis 6 cannot tell beforehand.
	deniesPoolLogin bool
	// dependants has the address of each replica that is logged in to it as that user.
	dependants []string
}

// readReplication takes a server that denies these commands to have neither, as the proxies could not have set them.
func (s *server) readReplication(ctx context.Context, conn *backend.Conn) error {
	login, err := configValue(ctx, conn, "masteruser")
	if err != nil && !backend.Refused(err) {
		return err
	}
	s.logsInAsOurs = login == router.ReplicationUser
	verdict, err := conn.Do(ctx, "ACL", "DRYRUN", cmp.Or(s.pools[0].BackendUser, "default"), "PSYNC", "?", "-1")
	s.deniesPoolLogin = err == nil && string(verdict.Text) != "OK"
	if s.dependants, err = dependants(ctx, conn); err != nil && !backend.Refused(err) {
		return err
	}
	user, err := conn.Do(ctx, "ACL", "GETUSER", router.ReplicationUser)
	if backend.Refused(err) { // yet ACL SETUSER may be allowed
		s.hasUser = s.logsInAsOurs
		return nil
	}
	s.hasUser = !user.Null()
	return err
}

func dependants(ctx context.Context, conn *backend.Conn) (addrs []string, err error) {
	replicas, err := clients(ctx, conn, "replica")
	for _, replica := range replicas {
		if replica.Get("user") == router.ReplicationUser {
			addrs = append(addrs, replica.Get("addr"))
		}
	}
	return addrs, err
}

func configValue(ctx context.Context, conn *backend.Conn, name string) (string, error) {
	reply, err := conn.Do(ctx, "CONFIG", "GET", name)
	return string(reply.Field(name).Text), err
}

// handBack decides, server by server, whether to call restoreLogin and removeUser. Replicas come first,
// since only they show that the pool's login may replicate. The user goes last, once no server of the node can need it.
func (j *Job) handBack(restoreLogin, removeUser func(*server) error) {
	const login, user = "masteruser and masterauth", "the user " + router.ReplicationUser
	for _, replicas := range []bool{true, false} {
		j.each(func(s *server) {
			if !s.logsInAsOurs || s.isReplica() != replicas {
				return
			}
			err := s.vetLogin()
			if err == nil {
				err = restoreLogin(s)
			}
			if s.outcome.Login = err == nil; err != nil {
				s.leave("%s, since %v", login, err)
			}
		})
	}
	j.each(func(s *server) {
		if !s.hasUser {
			return
		}
		err := s.vetUser()
		if err == nil {
			err = removeUser(s)
		}
		if s.outcome.User = err == nil; err != nil {
			s.leave("%s, since %v", user, err)
		}
	})
}

var (
	errMayNotReplicate = errors.New("its primary does not let the pool's backend login replicate; allow that login PSYNC, SYNC and REPLCONF, or set another by hand")
	errShared          = errors.New("a pool that is not in the file uses this node's servers too")
	errUnlistedReplica = errors.New("a replica that is not in the file is logged in as that user; CLIENT LIST TYPE replica shows it")
)

func (s *server) nodeIsShared() bool {
	return s.shared || slices.ContainsFunc(s.fellows, func(fellow *server) bool { return fellow.shared })
}

func (s *server) stillLogsInAsOurs() bool { return s.logsInAsOurs && !s.outcome.Login }

func (s *server) vetLogin() error {
	switch {
	case s.nodeIsShared():
		return errShared
	case s.isReplica() && !s.linked():
		// Its primary may have restarted empty, and be turning it away for that very reason.
		return errors.New("it is not linked to its primary, and a login that works could replace the only copy of its keys; compare the two, and set those by hand")
	case s.isReplica() && slices.ContainsFunc(s.fellows, func(f *server) bool { return !f.isReplica() && f.deniesPoolLogin }):
		return errMayNotReplicate
	case s.isReplica():
		return nil
	}
	if i := slices.IndexFunc(s.fellows, func(f *server) bool { return f.failure == nil && f.isReplica() && f.stillLogsInAsOurs() }); i >= 0 {
		return fmt.Errorf("they could not be set back on its replica %s", s.fellows[i].addr)
	}
	return nil
}

func (s *server) vetUser() error {
	if s.nodeIsShared() {
		return errShared
	}
	unlisted := len(s.dependants)
	for _, fellow := range s.fellows {
		if fellow.linked() && fellow.logsInAsOurs {
			unlisted--
		}
		if fellow.failure != nil {
			return fmt.Errorf("%s could not be looked at, and may log in as that user", fellow.addr)
		} else if fellow.stillLogsInAsOurs() {
			return fmt.Errorf("%s still logs in as that user", fellow.addr)
		}
	}
	if unlisted > 0 {
		return errUnlistedReplica
	}
	return nil
}

// restoreLogin has the server log in to a primary as the pool does. A replica then logs in anew,
// and gets its old login back unless that works.
func (s *server) restoreLogin(ctx context.Context) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	// An interruption must not leave a replica with a login that does not work.
	return s.visit(context.WithoutCancel(ctx), func(ctx context.Context, conn *backend.Conn) error {
		user, password, err := poolLogin(ctx, conn, s.pools[0])
		if err != nil {
			return err
		}
		old, err := configValue(ctx, conn, "masterauth")
		if err != nil {
			return err
		}
		if now, err := conn.Info(ctx, "replication"); err != nil {
			return err
		} else if now.Get("role") != s.info.Get("role") || now.Get("master_link_status") != s.info.Get("master_link_status") {
			return errors.New("its part in replication has just changed")
		}
		if err = setLogin(ctx, conn, user, password); err == nil && s.isReplica() {
			err = relink(ctx, conn)
		}
		if errors.Is(err, errTimeUp) {
			err = fmt.Errorf("it did not link again within %v, so perhaps %w", relinkWait, errMayNotReplicate)
		}
		if err != nil {
			if undone := setLogin(ctx, conn, router.ReplicationUser, old); undone != nil {
				return fmt.Errorf("%w; nor could the old login be put back, so check that it replicates: %v", err, undone)
			}
		}
		return err
	})
}

// poolLogin returns the one of a pool's passwords that a server takes, or none if it needs none.
// A replica gives up on a primary that turns its password down, even as needless.
func poolLogin(ctx context.Context, conn *backend.Conn, pool *router.Pool) (user, password string, err error) {
	passwords, err := secret.Resolve(pool.BackendPassword)
	for _, password := range passwords {
		if _, err := conn.Do(ctx, slices.DeleteFunc([]string{"AUTH", pool.BackendUser, password}, func(word string) bool { return word == "" })...); !backend.Refused(err) {
			return pool.BackendUser, password, err
		}
	}
	return "", "", err
}

func setLogin(ctx context.Context, conn *backend.Conn, user, password string) error {
	_, err := conn.Do(ctx, "CONFIG", "SET", "masterauth", password)
	if err == nil {
		_, err = conn.Do(ctx, "CONFIG", "SET", "masteruser", user)
	}
	return err
}

// relink has a replica connect to its primary again, where it goes on from its offset.
func relink(ctx context.Context, conn *backend.Conn) error {
	if _, err := conn.Do(ctx, "CLIENT", "KILL", "TYPE", "master"); err != nil {
		return err
	}
	return poll(ctx, relinkWait, replicaPoll, func() (bool, error) {
		info, err := conn.Info(ctx, "replication")
		return info.Get("master_link_status") == "up", err // a sync is "in progress" even while it is being refused
	})
}

// removeUser fails if a replica is logged in as the user, since deleting that would cut it off.
// A replica that has just logged in anew may leave its old connection listed for a moment.
func (s *server) removeUser(ctx context.Context) error {
	return s.visit(ctx, func(ctx context.Context, conn *backend.Conn) error {
		err := poll(ctx, time.Second, replicaPoll, func() (bool, error) {
			addrs, err := dependants(ctx, conn)
			return len(addrs) == 0, err
		})
		if errors.Is(err, errTimeUp) {
			return errUnlistedReplica
		} else if err != nil {
			return err
		}
		_, err = conn.Do(ctx, "ACL", "DELUSER", router.ReplicationUser)
		return err
	})
}
