package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
)

// quietTail is how long a tail may match nothing before it says what there is to match.
const quietTail = 3 * time.Second

func (a *app) tailCommand() *cobra.Command {
	var tail api.Tail
	var slower, lasting time.Duration
	var count int
	cmd := &cobra.Command{
		Use:   "tail",
		Short: "Follow the requests of all proxies",
		Long: `Print each request that any proxy answers, with its client and its key but never a value,
until Ctrl-C, --count or --for. A request must match every filter. Each proxy gives up to
1,000 a second; what is left out, and any proxy that is not covered, is reported on stderr.`,
		Example: `  proxyctl tail --prefix user: --command set,del
  proxyctl tail --client 10.0.0.5 --count 100
  proxyctl tail --slower 10ms --for 1m --json > slow.jsonl`,
		Args: cli.Args(),
	}
	flags := cmd.Flags()
	flags.StringVar(&tail.Prefix, "prefix", "", "only requests with a key that starts with this `text`")
	flags.StringVar(&tail.Client, "client", "", "only those from this `client`: an IP address, one with its port, or a name")
	flags.StringSliceVar(&tail.Commands, "command", nil, "only these `commands`")
	flags.StringVar(&tail.Node, "node", "", "only those with a key on the node of this `name`")
	flags.DurationVar(&slower, "slower", 0, "only those that took this long or more, such as 10ms")
	flags.IntVarP(&count, "count", "n", 0, "stop after this many `requests`")
	flags.DurationVar(&lasting, "for", 0, "stop after this long, such as 30s")
	cmd.RunE = a.live(func(cmd *cobra.Command, client *api.Client, _ []string) error {
		switch {
		case slower < 0:
			return cli.Usagef("--slower cannot be negative")
		case flags.Changed("count") && count <= 0 || flags.Changed("for") && lasting <= 0:
			return cli.Usagef("--count and --for must be above zero")
		case !utf8.ValidString(tail.Prefix):
			return cli.Usagef("--prefix must be UTF-8; give the part before the first byte that is not")
		}
		tail.Pool, tail.SlowerMS = a.pool, float64(slower)/float64(time.Millisecond)
		return a.follow(cmd, client, tail, count, lasting)
	})
	return cmd
}

// follow prints a tail until it has count requests or has lasted so long, where those are not 0.
func (a *app) follow(cmd *cobra.Command, client *api.Client, tail api.Tail, count int, lasting time.Duration) error {
	ending, end := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM)
	defer end()
	context.AfterFunc(ending, end) // a second signal kills
	signal.Ignore(syscall.SIGPIPE) // so that the tail is stopped when a reader such as head leaves

	tailed, err := client.Tail(cmd.Context(), tail)
	if refusal, ok := errors.AsType[*api.Error](err); ok && strings.Contains(refusal.Message, "has no POST") {
		return errors.New("the proxy that was asked runs an earlier release, which has no tail; ask an upgraded one with --addr")
	} else if err != nil {
		return err
	}
	if lasting > 0 {
		defer time.AfterFunc(lasting, end).Stop()
	}
	lines, coverage := newRequestLines(cmd.OutOrStdout(), a.json), newCoverage(cmd, tailed.Proxies)
	quiet := time.After(quietTail)
	for ticks := time.Tick(api.TailInterval); ; {
		tail.Cursor = tailed.Cursor
		if count > 0 {
			tailed.Requests = tailed.Requests[:min(len(tailed.Requests), count-lines.printed)]
		}
		coverage.note(tailed.Proxies)
		if err := lines.print(tailed.Requests); err != nil {
			if stopTail(cmd.Context(), client, tail); errors.Is(err, syscall.EPIPE) {
				return nil
			}
			return err
		}
		if tail.Stop || count > 0 && lines.printed == count {
			stopTail(cmd.Context(), client, tail)
			coverage.sumUp(lines.printed)
			return nil
		}
		select {
		case <-ticks:
		case <-ending.Done():
		case <-quiet:
			if lines.printed == 0 {
				a.explainQuiet(cmd, client, tail)
			}
		}
		tail.Stop = ending.Err() != nil
		if tailed, err = client.Tail(cmd.Context(), tail); err != nil {
			coverage.sumUp(lines.printed)
			return err
		}
	}
}

// stopTail frees a tail's place on the proxies sooner than they would by themselves.
func stopTail(ctx context.Context, client *api.Client, tail api.Tail) {
	if !tail.Stop {
		tail.Stop = true
		_, _ = client.Tail(ctx, tail) // if this fails, the tail lapses
	}
}

// explainQuiet names what the proxies do see, since a command, client or prefix cannot be checked for typos.
func (a *app) explainQuiet(cmd *cobra.Command, client *api.Client, tail api.Tail) {
	hint := ""
	if view, err := a.view(cmd.Context(), client); err == nil {
		hint = quietHint(view.Pools, tail)
	}
	cmd.PrintErrf("proxyctl: nothing has matched in %v%s\n", quietTail, hint)
}

func quietHint(pools []api.PoolTraffic, tail api.Tail) string {
	var requests float64
	for _, pool := range pools {
		requests += pool.Requests
	}
	if requests == 0 {
		return ", and no client is sending requests"
	}
	hint := fmt.Sprintf(", though clients send %s requests a second", rate(requests))
	if tail.Commands != nil {
		hint += examples("the busiest commands are", busiestCommands(pools), func(c api.CommandTraffic) string { return c.Name })
	}
	if tail.Client != "" {
		hint += examples("the busiest clients are", busiestClients(pools), func(c api.ClientTraffic) string { return named(c.Host, c.Name) })
	}
	if tail.Prefix != "" {
		hint += examples("the hottest keys are", hotKeys(pools), func(k api.HotKey) string { return k.Key })
	}
	if strings.ContainsAny(tail.Prefix, "*?") {
		hint += "\n  --prefix is plain text, and not a pattern"
	}
	return hint
}

func examples[T any](intro string, items []inPool[T], name func(T) string) string {
	var names []string
	for _, it := range items[:min(len(items), 5)] {
		names = append(names, oneLine(name(it.item)))
	}
	if names == nil {
		return ""
	}
	return "\n  " + intro + " " + strings.Join(names, ", ")
}
