package warm

import (
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/config"
	"ringproxy/internal/keyspace"
	"ringproxy/internal/tools/bulk"
	"ringproxy/router"
)

var everything = router.Reading{Largest: api.MaxValue, Dumps: true}

func emitAll(items []router.Item, since time.Time, emit func(Entry) error) error {
	for _, item := range items {
		if err := emit(Entry{Item: item, Since: since}); err != nil {
			return err
		}
	}
	return nil
}

// FromPool is a Source of the keys with a prefix in a pool that the client's
// proxies serve. progress hears how far the listing has come.
func FromPool(client *api.Client, pool, prefix string, progress func(api.Progress)) Source {
	return func(ctx context.Context, emit func(Entry) error) error {
		start := time.Now()
		return client.Read(ctx, api.Read{Scope: api.Scope{Pool: pool}, Reading: everything, Prefix: prefix}, func(part api.Items) error {
			progress(part.Progress)
			return emitAll(part.Items, start, emit)
		})
	}
}

// Server is a cache that is reached without a proxy.
type Server struct {
	// Addr is HOST:PORT, a socket's path or a URL.
	Addr         string
	PasswordFile string
	// TLS is used if any of it is set, and for rediss://.
	TLS router.TLS
}

// FromServer is FromPool for one server, which speaks the given protocol unless
// its URL names another.
func FromServer(server Server, protocol router.Protocol, prefix string, progress func(api.Progress)) (Source, error) {
	pool, err := server.pool(protocol)
	if err != nil {
		return nil, err
	}
	table, err := router.Compile(router.Topology{Pools: []router.Pool{pool}}, router.Options{})
	if err != nil {
		return nil, err
	}
	keys := bulk.Keys{Routes: func() *router.Routes { return table.Pools[0] }, Database: pool.Database, Prefix: []byte(prefix)}
	return func(ctx context.Context, emit func(Entry) error) error {
		if err := reach(ctx, &pool); err != nil {
			return err
		}
		return keys.Read(ctx, everything, 0, func(part api.Items) error {
			progress(part.Progress)
			return emitAll(part.Items, time.Now(), emit)
		})
	}, nil
}

// reach tries the server, and words a failure for one that is in no topology.
func reach(ctx context.Context, pool *router.Pool) error {
	addr := pool.Nodes[0].Addr
	server, err := keyspace.Dial(ctx, pool, addr)
	switch _, untrusted := errors.AsType[x509.UnknownAuthorityError](err); {
	case err == nil:
		server.Close()
	case errors.Is(err, keyspace.ErrPassword):
		return fmt.Errorf("server %s refuses the user or the password", addr)
	case untrusted:
		return fmt.Errorf("%w; name its CA with --tls-ca", err)
	}
	return err
}

// pool returns a pool whose only node is the server.
func (s Server) pool(protocol router.Protocol) (router.Pool, error) {
	pool, err := parseServer(s.Addr, protocol)
	switch hasPassword := pool.BackendPassword != "" || s.PasswordFile != ""; {
	case err != nil:
		return pool, err
	case pool.BackendPassword != "" && s.PasswordFile != "":
		return pool, errors.New("the URL has a password, and so has --password-file; give one")
	case pool.BackendUser != "" && !hasPassword:
		return pool, errors.New("the URL has a user; give the password with --password-file")
	case pool.BackendUser == "" && hasPassword && pool.Protocol == router.Memcached:
		return pool, errors.New("memcached takes a password only with a user; use memcached://USER@HOST:PORT")
	case s.PasswordFile != "":
		pool.BackendPassword = "${file:" + s.PasswordFile + "}"
	}
	if s.TLS != (router.TLS{}) {
		pool.BackendTLS = &s.TLS
	}
	return pool, nil
}

var errServer = errors.New("use HOST:PORT, a socket's path, or a URL such as redis://HOST:PORT/0, rediss://USER@HOST:PORT or memcached://HOST:PORT")

func parseServer(server string, protocol router.Protocol) (pool router.Pool, err error) {
	if protocol != router.Memcached {
		protocol = router.Redis
	}
	pool = config.NewPool("source", protocol, "", router.Node{Name: "source", Addr: server, Weight: 1})
	if !strings.Contains(server, "://") {
		if _, _, err := net.SplitHostPort(server); (err != nil || strings.Contains(server, "@")) && router.Network(server) != "unix" {
			return pool, errServer
		}
		return pool, nil
	}
	u, err := url.Parse(server)
	if err != nil || u.Hostname() == "" || u.RawQuery != "" {
		return pool, errServer
	}
	port := "6379"
	switch pool.Protocol = router.Redis; u.Scheme {
	case "redis":
	case "rediss":
		pool.BackendTLS = &router.TLS{}
	case "memcached":
		pool.Protocol, port = router.Memcached, "11211"
	default:
		return pool, errServer
	}
	if database := strings.Trim(u.Path, "/"); database != "" {
		if pool.Database, err = strconv.Atoi(database); err != nil || pool.Database < 0 || pool.Protocol != router.Redis {
			return pool, errServer
		}
	}
	pool.Nodes[0].Addr, pool.BackendUser = net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)), u.User.Username()
	pool.BackendPassword, _ = u.User.Password()
	return pool, nil
}
