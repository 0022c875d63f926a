package warm

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/bulk"
	"ringproxy/internal/config"
	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

var everything = keyspace.Reading{Largest: api.MaxValue, Dumps: true}

func emitAll(items []keyspace.Item, since time.Time, emit func(Entry) error) error {
	for _, item := range items {
		if err := emit(Entry{Item: item, Since: since}); err != nil {
			return err
		}
	}
	return nil
}

// FromPool is a Source of the keys with a prefix in a pool that the client's
// proxies serve. progress hears how far the listing has come.
func FromPool(client *api.Client, pool, prefix string, progress func(bulk.Progress)) Source {
	return func(ctx context.Context, emit func(Entry) error) error {
		start := time.Now()
		return client.Read(ctx, api.Read{Scope: api.Scope{Pool: pool}, Reading: everything, Prefix: prefix}, func(part bulk.Items) error {
			progress(part.Progress)
			return emitAll(part.Items, start, emit)
		})
	}
}

// FromServer is FromPool for one server, which it reaches by itself: HOST:PORT
// or a socket's path if it speaks the given protocol, or else a URL.
func FromServer(server string, protocol router.Protocol, password, prefix string, progress func(bulk.Progress)) (Source, error) {
	pool, err := parseServer(server, protocol, password)
	if err != nil {
		return nil, err
	}
	table, err := router.Compile(router.Topology{Pools: []router.Pool{pool}}, router.Options{})
	if err != nil {
		return nil, err
	}
	keys := bulk.Keys{Routes: func() *router.Routes { return table.Pools[0] }, Database: pool.Database, Prefix: []byte(prefix)}
	return func(ctx context.Context, emit func(Entry) error) error {
		return keys.Read(ctx, everything, 0, func(part bulk.Items) error {
			progress(part.Progress)
			return emitAll(part.Items, time.Now(), emit)
		})
	}, nil
}

var errServer = errors.New("use HOST:PORT, a socket's path, or a URL such as redis://HOST:PORT/0, rediss://USER@HOST:PORT or memcached://HOST:PORT")

func parseServer(server string, protocol router.Protocol, password string) (pool router.Pool, err error) {
	if protocol != router.Memcached {
		protocol = router.Redis
	}
	pool = config.NewPool("source", protocol, "", router.Node{Name: "source", Addr: server, Weight: 1})
	pool.BackendPassword = password
	if !strings.Contains(server, "://") {
		if _, _, err := net.SplitHostPort(server); err != nil && router.Network(server) != "unix" {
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
	if given, ok := u.User.Password(); ok {
		pool.BackendPassword = given
	}
	return pool, nil
}
