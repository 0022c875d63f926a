package main

import (
	"log/slog"
	"math"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"ringproxy/internal/cli"
	"ringproxy/internal/devnode"
	"ringproxy/internal/store"
	"ringproxy/router"
)

func nodeCommand() *cobra.Command {
	var config devnode.Config
	var protocol, memory string
	cmd := &cobra.Command{
		Use:   "node --protocol redis|memcached --listen ADDR",
		Short: "Run a small cache server, to try a pool without Redis or memcached",
		Long: `Run a cache for strings, counters and TTLs. It has no passwords, persistence or
replication, so keep it on loopback or a network that you trust.`,
		Example: "  ringproxy node --protocol redis --listen 127.0.0.1:7001 --memory 256MiB",
		Args:    cli.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			// ParseBytes drops commas, so it would read 1,5GB as 15GB.
			size, err := humanize.ParseBytes(memory)
			if err != nil || size == 0 || size > math.MaxInt64 || strings.Contains(memory, ",") {
				return cli.Usagef("--memory is %q; use a size such as 64MiB or 1.5GB", memory)
			}
			config.Protocol, config.Memory = router.Protocol(strings.ToLower(protocol)), int64(size)
			if err := config.Validate(); err != nil {
				return cli.Usagef("%v", err)
			}
			stopped := untilStopped(cmd)
			n, err := devnode.Start(config)
			if err != nil {
				return err
			}
			slog.Info("node is serving", "protocol", config.Protocol, "addr", n.Addr(), "memory", humanize.IBytes(size))
			<-stopped.Done()
			return n.Close()
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&protocol, "protocol", "", "`name` of the protocol: redis or memcached")
	flags.StringVar(&config.Listen, "listen", "", "`address` to serve: host:port, or the path of a Unix socket")
	flags.StringVar(&memory, "memory", "64MiB", "most `bytes` of keys and values")
	flags.StringVar(&config.Eviction, "eviction", "lru", "`policy` that chooses what to drop when memory is full: "+strings.Join(store.Policies(), ", "))
	return cmd
}
