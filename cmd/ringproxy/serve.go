package main

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"sync"
	"syscall"

	"github.com/spf13/cobra"

	"ringproxy/ha/owner"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
	"ringproxy/internal/daemon"
	"ringproxy/proxy"
)

func serveCommand() *cobra.Command {
	var config daemon.Config
	var listen []string
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve the pools of a topology file or of a cluster",
		Long: `Serve the pools of a topology file, alone or in a cluster of proxies.

Without --data-dir the file is the truth, and SIGHUP reloads it. With --data-dir
the stored topology is, and proxyctl changes it. SIGTERM fails /ready, hands over
the leadership, finishes requests and exits.`,
		Example: `  ringproxy serve --config configs/redis.yaml
  ringproxy serve --config configs/redis.yaml --data-dir data/1 --id p1 --peer 127.0.0.1:7501
  ringproxy serve --join 127.0.0.1:7501 --data-dir data/2 --id p2 --peer 127.0.0.1:7502 \
      --admin 127.0.0.1:7402 --listen cache=127.0.0.1:6382`,
		Args: cli.Args(),
		RunE: func(cmd *cobra.Command, _ []string) (err error) {
			if config.Listen, err = parseListen(listen); err == nil {
				err = checkServeFlags(&config)
			}
			if err != nil {
				return err
			}
			return serve(untilStopped(cmd), config)
		},
	}
	flags, members := cmd.Flags(), &config.Cluster
	flags.SortFlags = false
	flags.StringVar(&config.File, "config", "", "topology `file`, or a nutcracker.yml")
	flags.StringVar(&config.Admin, "admin", api.DefaultAddr, "`address` for /ready and the admin API")
	flags.IntVar(&config.Workers, "workers", 0, "cores that serve requests (default: all)")
	flags.BoolVar(&config.LowLatency, "low-latency", false, "never pause to batch requests under load (at most 0.4 ms), and spend more CPU")
	flags.StringArrayVar(&listen, "listen", nil, "serve a pool on another address, as `POOL=ADDR`; may be repeated")
	flags.DurationVar(&config.ShutdownDelay, "shutdown-delay", 0, "how long to go on serving after SIGTERM, while a load balancer sees /ready fail")
	flags.StringVar(&members.DataDir, "data-dir", "", "`directory` that keeps the topology, so that proxyctl can change it")
	flags.StringVar(&members.ID, "id", "", "`name` of this proxy (default: its peer address, or the host's name)")
	flags.StringVar(&members.Peer, "peer", "", "`address` to listen on for other proxies")
	flags.StringVar(&members.Advertise, "advertise", "", "`HOST:PORT` at which other proxies reach --peer")
	flags.StringSliceVar(&members.Join, "join", nil, "peer `addresses` of the cluster to join")
	flags.IntVar(&members.Expect, "expect", 0, "found a cluster once this many proxies of --join have met")
	flags.StringVar(&members.SecretFile, "secret-file", "", "`file` with the secret that peers and the admin API need off loopback")
	addAdminFlags(flags, &config)
	flags.StringSliceVar(&config.TakeOver, "take-over", nil, "serve servers that belong to another cluster; write =`OWNER` as the refusal names it, which is harmless if left in place")
	flags.Lookup("take-over").NoOptDefVal = owner.Anyone
	addLogFlags(cmd)
	return cmd
}

func parseListen(flags []string) (map[string]string, error) {
	listen := make(map[string]string)
	for _, flag := range flags {
		pool, addr, _ := strings.Cut(flag, "=")
		if pool == "" || addr == "" {
			return nil, cli.Usagef("--listen %q is not POOL=ADDR", flag)
		} else if listen[pool] != "" {
			return nil, cli.Usagef("--listen names pool %q twice; a pool has one address", pool)
		}
		listen[pool] = addr
	}
	return listen, nil
}

func checkServeFlags(c *daemon.Config) error {
	switch err := c.Cluster.Validate(); {
	case err != nil:
		return cli.Usagef("%w", err)
	case c.File == "" && c.Cluster.DataDir == "":
		return cli.Usagef("name a topology file with --config; to try ringproxy without one, run: ringproxy dev")
	case c.Workers < 0 || c.Workers > proxy.MaxWorkers:
		return cli.Usagef("--workers is %d; use 1 to %d", c.Workers, proxy.MaxWorkers)
	case c.ShutdownDelay < 0:
		return cli.Usagef("--shutdown-delay cannot be negative")
	case c.Admin == "":
		return cli.Usagef("--admin needs an address, such as %s", api.DefaultAddr)
	}
	return checkAdminFlags(c)
}

func serve(ctx context.Context, config daemon.Config) error {
	reloads := make(chan os.Signal, 1)
	signal.Notify(reloads, syscall.SIGHUP)
	// Being killed for a slow start would not help a proxy that waits for its servers.
	config.Waiting = sync.OnceFunc(notifyStarted)
	d, err := startDaemon(ctx, config)
	if ctx.Err() != nil && errors.Is(err, context.Canceled) {
		return nil // stopped while it waited to join, or for its servers
	} else if err != nil {
		return err
	}
	slog.Info("serving", "release", cli.Version(), "admin", d.AdminAddr(), "pools", d.Addrs())
	go notifySystemd(ctx, d)
	return d.Run(ctx, reloads)
}
