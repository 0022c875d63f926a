package main

import (
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"ringproxy/ha/cluster"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
	"ringproxy/internal/config"
	"ringproxy/internal/daemon"
	"ringproxy/router"
)

// Each pool's default port. Its nodes take the four that follow.
const (
	devRedisPort     = 6380
	devMemcachedPort = 11212
)

func devCommand() *cobra.Command {
	var redis, memcached, admin string
	cmd := &cobra.Command{
		Use:   "dev",
		Short: "Try ringproxy, with nothing else installed",
		Long: `Serve a Redis pool and a memcached pool, each on three embedded nodes with one
spare. Nothing is saved.`,
		Example: "  ringproxy dev",
		Args:    cli.Args(),
		RunE:    func(cmd *cobra.Command, _ []string) error { return dev(cmd, redis, memcached, admin) },
	}
	cmd.Flags().StringVar(&redis, "redis", loopback(devRedisPort), "`address` of the Redis pool")
	cmd.Flags().StringVar(&memcached, "memcached", loopback(devMemcachedPort), "`address` of the memcached pool")
	cmd.Flags().StringVar(&admin, "admin", api.DefaultAddr, "`address` for /ready and the admin API")
	return cmd
}

func loopback(port int) string { return fmt.Sprint("127.0.0.1:", port) }

func dev(cmd *cobra.Command, redisAddr, memcachedAddr, admin string) error {
	ctx := untilStopped(cmd)
	redis, err := startDevPool(router.Redis, redisAddr, devRedisPort)
	if err != nil {
		return err
	}
	defer redis.Close()
	memcached, err := startDevPool(router.Memcached, memcachedAddr, devMemcachedPort)
	if err != nil {
		return err
	}
	defer memcached.Close()

	topology := router.Topology{Pools: []router.Pool{redis.Pool, memcached.Pool}}
	if err := config.Check(topology); err != nil {
		return cli.Usagef("%w", err)
	}
	d, err := startDaemon(ctx, daemon.Config{Admin: admin, Cluster: cluster.Config{ID: "dev", Topology: &topology}})
	if errors.Is(err, syscall.EADDRINUSE) {
		return fmt.Errorf("%w\nIs another ringproxy running? Stop it, or pass --redis, --memcached and --admin", err)
	} else if err != nil {
		return err
	}
	welcome(cmd.OutOrStdout(), d, redis, memcached)
	return d.Run(ctx, nil)
}

// startDevPool gives the nodes of a pool on its default port the ports that
// the README names.
func startDevPool(protocol router.Protocol, listen string, defaultPort int) (*daemon.DevPool, error) {
	if listen == loopback(defaultPort) {
		return daemon.StartDevPool(protocol, listen, defaultPort+1)
	}
	return daemon.StartDevPool(protocol, listen, 0)
}

func welcome(out io.Writer, d *daemon.Daemon, redis, memcached *daemon.DevPool) {
	addrs := d.Addrs()
	fmt.Fprint(out, "ringproxy is running on embedded nodes. Nothing is saved; Ctrl-C stops it.\n\n")
	for _, pool := range []*daemon.DevPool{redis, memcached} {
		fmt.Fprintf(out, "  pool %-10s %-16s nodes a, b and c; spare node at %s\n", pool.Name, addrs[pool.Name], pool.Spare)
	}
	fmt.Fprintf(out, "  admin API       %s\n", d.AdminAddr())
	fmt.Fprintf(out, "  dashboard       http://%s/\n", d.AdminAddr())

	// proxyctl is built and installed beside ringproxy.
	ctl := strings.TrimSuffix(os.Args[0], filepath.Base(os.Args[0])) + "proxyctl"
	if d.AdminAddr() != api.DefaultAddr {
		ctl += " --addr " + d.AdminAddr()
	}
	redisCLI := "redis-cli -s " + addrs[redis.Name]
	if host, port, err := net.SplitHostPort(addrs[redis.Name]); err == nil && host == "127.0.0.1" {
		redisCLI = "redis-cli -p " + port
	} else if err == nil {
		redisCLI = "redis-cli -h " + host + " -p " + port
	}
	fmt.Fprintf(out, `
Try this in another terminal:

  %[1]s mset user:4 ada user:5 grace user:6 edsger user:7 barbara
  %[2]s status
  %[2]s add-node d %[3]s --pool redis
  %[1]s mget user:4 user:5 user:6 user:7
  %[2]s locate user:4 user:5 user:6 user:7 --pool redis

`, redisCLI, ctl, redis.Spare)
}
