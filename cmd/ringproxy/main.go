// Ringproxy is a proxy that spreads keys over Redis or memcached servers. It
// logs to stderr, and exits with 0 after a clean stop, 1 on failure and 2 on
// bad usage. With RINGPROXY_SYSEXITS=1, bad usage gives 64 and an invalid
// topology file 78, so that a supervisor can tell them from a crash.
package main

import (
	"context"
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"ringproxy/internal/cli"
)

func main() {
	logTo(os.Stderr, slog.LevelInfo, slog.NewTextHandler)
	cobra.OnFinalize(flushLog)
	root := &cobra.Command{
		Use:   "ringproxy",
		Short: "A Redis and memcached proxy whose nodes come and go without the cache going cold",
		Example: `  ringproxy dev
  ringproxy serve --config configs/redis.yaml
  ringproxy -c configs/nutcracker.yml`,
	}
	root.AddCommand(devCommand(), serveCommand(), nodeCommand(), recoverCommand(), nutcrackerCommand())
	root.SetArgs(commandLine(os.Args))
	os.Exit(cli.Main(root))
}

// untilStopped returns a context that ends at SIGTERM or SIGINT. A second such
// signal ends the process at once. Losing the reader of its log does not.
func untilStopped(cmd *cobra.Command) context.Context {
	signal.Ignore(syscall.SIGPIPE)
	ctx, restore := signal.NotifyContext(cmd.Context(), syscall.SIGTERM, os.Interrupt)
	context.AfterFunc(ctx, restore)
	return ctx
}
