// Package trial tries a topology's backend login, backend TLS and databases on the
// servers, before a proxy is given it. It writes nothing, and leaves alone the pools
// in which none of those changes:
//
//	result := trial.Run(ctx, &running, &next, confirmed)
//	if result.Refusal != "" { ... }
//
// A server that fails under the running settings too is no proof against the new ones.
// It is reported as untried, so that a dead server does not block a change.
package trial

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"ringproxy/internal/backend"
	"ringproxy/internal/protocol"
	"ringproxy/router"
)

const (
	// attemptWait bounds one attempt at one server, and mostAttempts run at a time.
	attemptWait  = 3 * time.Second
	mostAttempts = 128
	// WaitLimit bounds Run. A server whose turn has not come by then is untried.
	WaitLimit = 2*attemptWait + time.Second
)

// Result is what one proxy found.
type Result struct {
	// Refusal says why the topology must not be used, if that is so.
	Refusal string    `json:"refusal,omitempty"`
	Untried []Untried `json:"untried,omitempty"`
}

// Untried has the servers of a pool that showed nothing either way.
type Untried struct {
	Pool  string   `json:"pool"`
	Addrs []string `json:"addrs"`
	// All means that the new settings were seen to work on no server of the pool.
	All bool `json:"all,omitempty"`
}

// Needed reports whether Run has anything to try.
func Needed(running, next *router.Topology) bool {
	return slices.ContainsFunc(next.Pools, func(pool router.Pool) bool { return differs(running.Pool(pool.Name), &pool) })
}

func differs(old, pool *router.Pool) bool {
	return old == nil || backend.LoginFor(old) != backend.LoginFor(pool) || !reflect.DeepEqual(old.BackendTLS, pool.BackendTLS) ||
		old.Database != pool.Database || !slices.Equal(old.Databases, pool.Databases) ||
		pool.Protocol == router.RedisCluster && !reflect.DeepEqual(old.Nodes, pool.Nodes)
}

// outcome is how one server took the settings.
type outcome struct {
	addr string
	err  error
	// worksNow means that it takes the running settings, after it failed the new ones.
	worksNow bool
}

// Run tries each pool of next whose way to its servers is new. Unless the change is
// confirmed, it sends no password over a connection that is less safe than the running ones.
func Run(ctx context.Context, running, next *router.Topology, confirmed bool) (result Result) {
	ctx, cancel := context.WithTimeout(ctx, WaitLimit)
	defer cancel()
	outcomes := make([][]*outcome, len(next.Pools))
	var attempts errgroup.Group
	attempts.SetLimit(mostAttempts)
	for i := range next.Pools {
		pool, old := &next.Pools[i], running.Pool(next.Pools[i].Name)
		if !differs(old, pool) {
			continue
		}
		for _, node := range pool.Nodes {
			for _, addr := range append([]string{node.Addr}, node.Replicas...) {
				o := &outcome{addr: addr}
				outcomes[i] = append(outcomes[i], o)
				attempts.Go(func() error {
					if o.err = tryNew(ctx, old, pool, addr, confirmed); o.err != nil && old != nil {
						o.worksNow = try(ctx, old, addr) == nil
					}
					return nil
				})
			}
		}
	}
	_ = attempts.Wait() // each failure is in its outcome
	for i, pool := range next.Pools {
		if failed := decisive(outcomes[i], running.Pool(pool.Name) == nil); failed != nil {
			return Result{Refusal: fmt.Sprintf("pool %q: its new settings do not work on server %s: %v", pool.Name, failed.addr, failed.err)}
		}
		untried := Untried{Pool: pool.Name}
		for _, o := range outcomes[i] {
			if o.err != nil {
				untried.Addrs = append(untried.Addrs, o.addr)
			}
		}
		if untried.All = len(untried.Addrs) == len(outcomes[i]); len(untried.Addrs) > 0 {
			result.Untried = append(result.Untried, untried)
		}
	}
	return result
}

// decisive returns a failure that the new settings are to blame for, or nil. A server that turns
// down the running settings as well does not count while others take the new ones: the
// change then mends more than it leaves broken.
func decisive(outcomes []*outcome, newPool bool) *outcome {
	someWork := slices.ContainsFunc(outcomes, func(o *outcome) bool { return o.err == nil })
	for _, o := range outcomes {
		if o.worksNow || turnedDown(o.err) && (newPool || !someWork) {
			return o
		}
	}
	return nil
}

func tryNew(ctx context.Context, old, pool *router.Pool, addr string, confirmed bool) error {
	if old != nil && old.BackendTLS != nil && !sameTrust(old.BackendTLS, pool.BackendTLS) && pool.BackendPassword != "" {
		// A port that wants TLS must not be sent the password to find that out.
		anonymous := *pool
		anonymous.BackendUser, anonymous.BackendPassword = "", ""
		if err := try(ctx, &anonymous, addr); err != nil && !backend.Refused(err) {
			return err
		} else if !confirmed {
			return nil
		}
	}
	return try(ctx, pool, addr)
}

func sameTrust(old, next *router.TLS) bool {
	return next != nil && next.CA == old.CA && next.ServerName == old.ServerName
}

// try does on one server what a proxy must be able to.
func try(ctx context.Context, pool *router.Pool, addr string) error {
	ctx, cancel := context.WithTimeout(ctx, attemptWait)
	defer cancel()
	conn, err := backend.Open(ctx, pool, addr)
	if err == nil {
		defer conn.Close()
		if pool.Protocol == router.Memcached {
			err = tryMemcached(ctx, conn)
		} else {
			err = tryRedis(ctx, conn, pool)
		}
	}
	return explain(err, pool)
}

func tryMemcached(ctx context.Context, conn *backend.Conn) error {
	err := conn.Ping(ctx)
	if refusal, ok := errors.AsType[*backend.Refusal](err); ok && refusal.Code == "CLIENT_ERROR" {
		return refuse("the server needs a login; set backend_user and backend_password")
	}
	return err
}

func tryRedis(ctx context.Context, conn *backend.Conn, pool *router.Pool) error {
	var p protocol.Pipeline
	p.Add("GET", router.ReservedPrefix+"probe")
	databases := slices.DeleteFunc(slices.Clone(pool.Claims()), func(database int) bool { return database == 0 })
	for _, database := range databases {
		p.Add("SELECT", strconv.Itoa(database))
	}
	replies, err := conn.Run(ctx, &p)
	if errors.Is(err, protocol.ErrNotRedis) {
		return refuse("the server does not speak the Redis protocol (%w); check its address, protocol and backend_tls", err)
	} else if err != nil {
		return err
	}
	switch get := replies[0]; {
	case get.Says("NOAUTH"):
		return refuse("the server needs a password; set backend_password")
	case get.Says("NOPERM") && bytes.Contains(get.Text, []byte("command")): // a user may well be kept to the keys of an app
		return refuse("the server's ACL denies that login a GET; allow backend_user the commands of your apps")
	case get.Says("BUSY"): // with a script, and so refuses SELECT too
		return errors.New("the server is busy with a script")
	}
	for i, database := range databases {
		if reply := replies[1+i]; reply.Says("NOPERM") {
			return refuse("the server's ACL denies that login a SELECT of database %d", database)
		} else if reply.Failed() {
			return refuse("the server has no database %d; choose another, or start it with more `databases`", database)
		}
	}
	return nil
}

func refuse(format string, args ...any) error {
	return &backend.Refusal{Reason: fmt.Errorf(format, args...)}
}
