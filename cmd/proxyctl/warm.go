package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/signal"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"
	"golang.org/x/net/http/httpguts"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
	"ringproxy/internal/tools/warm"
	"ringproxy/router"
)

const (
	storeRate       = 10_000
	fetchRate       = 100
	mostConcurrency = 64
	mostRetries     = 20
)

// warming is the flags of warm, and how far its source has been read.
type warming struct {
	job                          warm.Job
	origin                       warm.Origin
	server                       warm.Server
	file, keys, fromPool, prefix string
	headers                      []string

	input       io.ReadCloser
	done, total int64
	node        string
	notes       []string
}

func (a *app) warmCommand() *cobra.Command {
	var w warming
	cmd := &cobra.Command{
		Use:   "warm FILE | --from-pool NAME | --from-server ADDR | --keys FILE --url TEMPLATE",
		Short: "Fill a pool from a file, another cache or a web service",
		Long: `Store values in a pool, leaving those that it has, so the command can be run again.

FILE, or - for stdin, is JSON Lines or CSV with a header. The fields are key, value
or value_base64, and optionally ttl (seconds, a time such as 90m, or a Unix time) and
memcached's flags. Values from another cache keep their TTLs. In --url, {key} stands
for the key and {id} for the key without --prefix.`,
		Example: `  proxyctl warm products.jsonl --ttl 6h
  proxyctl warm --from-server redis://10.0.0.9:6379/0 --prefix product:
  proxyctl warm --keys keys.txt --prefix product: --url 'http://app.internal/products/{id}' --ttl 6h`,
		Args: cobra.MaximumNArgs(1),
		RunE: a.live(func(cmd *cobra.Command, client *api.Client, args []string) error {
			w.file = strings.Join(args, "")
			if err := w.check(cmd); err != nil {
				return err
			}
			pool, err := a.livePool(cmd, client)
			if err != nil {
				return err
			}
			w.job.Pool, w.job.Scope = client, scope(cmd, pool.Name)
			source, err := w.source(cmd, *client, pool)
			if err != nil {
				return err
			}
			if w.input != nil {
				defer w.input.Close()
			}
			return a.warm(cmd, client, &w, source)
		}),
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&w.fromPool, "from-pool", "", "`name` of another pool of these proxies to copy")
	flags.StringVar(&w.server.Addr, "from-server", "", "server to copy: HOST:PORT, or a redis://, rediss:// or memcached:// `URL`")
	flags.StringVar(&w.server.PasswordFile, "password-file", "", "`file` with the password of --from-server")
	flags.StringVar(&w.server.TLS.CA, "tls-ca", "", "`file` of the CA that signed --from-server's certificate (default: the system's roots)")
	flags.StringVar(&w.server.TLS.Cert, "tls-cert", "", "`file` of a client certificate for --from-server")
	flags.StringVar(&w.server.TLS.Key, "tls-key", "", "`file` of that certificate's key")
	flags.StringVar(&w.keys, "keys", "", "`file` with one key a line, or - for stdin")
	flags.StringVar(&w.origin.Template, "url", "", "`template` of the URL that returns a key's value")
	flags.StringArrayVar(&w.headers, "header", nil, "a `header` to send to --url, such as 'Accept: application/json'")
	flags.IntVar(&w.origin.Concurrency, "concurrency", 8, "the most `requests` to --url at a time")
	flags.DurationVar(&w.origin.Timeout, "timeout", 10*time.Second, "how long a request to --url may take")
	flags.StringVar(&w.prefix, "prefix", "", "take only the keys that start with this `text`")
	flags.Var((*cli.Duration)(&w.job.TTL), "ttl", "the TTL of values that have none (default: they never expire)")
	flags.BoolVar(&w.job.Overwrite, "overwrite", false, "replace the values that the pool has")
	flags.IntVar(&w.job.Rate, "rate", 0, fmt.Sprintf("the most `keys` a second (default %d, or %d with --url)", storeRate, fetchRate))
	flags.IntVar(&w.job.Retries, "retries", 5, "how many `times` to try again after a failure that may pass")
	addDatabaseFlag(cmd)
	return cmd
}

func (w *warming) check(cmd *cobra.Command) error {
	given := cmd.Flags().Changed
	sources := slices.DeleteFunc([]string{w.file, w.keys, w.fromPool, w.server.Addr}, func(s string) bool { return s == "" })
	if !given("rate") {
		if w.job.Rate = storeRate; w.keys != "" {
			w.job.Rate = fetchRate
		}
	}
	switch {
	case len(sources) != 1:
		return cli.Usagef("give one source: a FILE, --from-pool, --from-server, or --keys with --url")
	case (w.keys == "") != (w.origin.Template == ""):
		return cli.Usagef("--keys and --url go together")
	case w.keys == "" && slices.ContainsFunc([]string{"header", "concurrency", "timeout"}, given):
		return cli.Usagef("--header, --concurrency and --timeout are for --url")
	case w.server.Addr == "" && w.server != warm.Server{}:
		return cli.Usagef("--password-file and the --tls flags are for --from-server")
	case (w.server.TLS.Cert == "") != (w.server.TLS.Key == ""):
		return cli.Usagef("--tls-cert and --tls-key go together")
	case w.job.Rate < 1 || w.origin.Timeout <= 0 || w.job.TTL > 0 && w.job.TTL < time.Millisecond:
		return cli.Usagef("--rate, --timeout and --ttl must be above zero")
	case w.job.TTL >= warm.LongestTTL:
		return cli.Usagef("--ttl is how long values live, such as 6h, and not a Unix time")
	case w.job.Retries < 0 || w.job.Retries > mostRetries || w.origin.Concurrency < 1 || w.origin.Concurrency > mostConcurrency:
		return cli.Usagef("--retries must be from 0 to %d, and --concurrency from 1 to %d", mostRetries, mostConcurrency)
	case w.keys == "":
		return nil
	}
	w.origin.Prefix, w.origin.Header, w.job.Origin = w.prefix, http.Header{}, &w.origin
	for _, header := range w.headers {
		name, value, ok := strings.Cut(header, ":")
		if !ok || !httpguts.ValidHeaderFieldName(name) || !httpguts.ValidHeaderFieldValue(value) {
			return cli.Usagef("--header must be 'Name: value'")
		}
		w.origin.Header.Add(name, strings.TrimSpace(value))
	}
	if err := w.origin.Prepare(); err != nil {
		return cli.Usagef("--url: %v", err)
	}
	return nil
}

// source takes a copy of the client, since it reads while the job writes.
func (w *warming) source(cmd *cobra.Command, client api.Client, pool *router.Pool) (source warm.Source, err error) {
	listed := func(p api.Progress) { w.done, w.total, w.node = p.Listed, p.Total, "node "+p.Node+": " }
	switch {
	case w.fromPool == pool.Name && w.job.Scope.Database == nil:
		return nil, cli.Usagef("--from-pool is the pool to fill; name that one with --pool")
	case w.fromPool != "":
		return warm.FromPool(&client, w.fromPool, w.prefix, listed), checkPrefix(w.prefix)
	case w.server.Addr != "":
		if source, err = warm.FromServer(w.server, pool.Protocol, w.prefix, listed); err != nil {
			return nil, cli.Usagef("--from-server: %v", err)
		}
		return source, nil
	}
	if w.input, err = openInput(cmd, w.file+w.keys); err != nil {
		return nil, err
	}
	if w.keys != "" {
		source, w.total, err = warm.Keys(readKeys(cmd, w.input), w.prefix)
		return source, err
	}
	if file, ok := w.input.(*os.File); ok {
		if info, err := file.Stat(); err == nil {
			w.total = info.Size()
		}
	}
	return warm.File(w, w.prefix, func(note string) { w.notes = append(w.notes, note) }), nil
}

// Read counts the input's bytes for the progress bar.
func (w *warming) Read(p []byte) (int, error) {
	n, err := w.input.Read(p)
	w.done += int64(n)
	return n, err
}

func (a *app) warm(cmd *cobra.Command, client *api.Client, w *warming, source warm.Source) error {
	ctx, restore := signal.NotifyContext(cmd.Context(), os.Interrupt)
	defer restore()
	context.AfterFunc(ctx, restore) // a second one ends a wait for input
	before, unread := poolNodes(ctx, client, w.job.Scope.Pool)
	display, start := newDisplay(cmd.ErrOrStderr()), time.Now()
	w.job.Progress = func(s warm.Summary) {
		if w.keys != "" {
			w.done = s.Done()
		}
		display.step(w.done, w.total, w.node+summaryText(s))
	}
	s, err := w.job.Run(ctx, source)
	took := time.Since(start)
	display.end()
	s.Warnings = w.notes
	switch {
	case ctx.Err() != nil:
		err = errors.New("interrupted; run the command again to go on")
	case err != nil && s.Done() == 0:
		return err
	case err != nil:
	case s.Failed > 0:
		err = fmt.Errorf("%s failed; when the causes are mended, run the command again", keys(s.Failed))
	case s.Stored+s.Present == 0:
		err = errors.New("the source gave no value that is still alive; check --prefix, the TTLs, and any --url")
	}
	if s.Stored > 0 {
		after, failure := poolNodes(cmd.Context(), client, w.job.Scope.Pool)
		if unread = cmp.Or(unread, failure); unread != nil {
			s.Warnings = append(s.Warnings, fmt.Sprintf("pool %s: cannot tell whether its nodes evicted keys: %v", w.job.Scope.Pool, unread))
		} else {
			noteEvictions(&s, w.job.Scope.Pool, before, after)
		}
	}
	if a.json {
		return errors.Join(err, a.printJSON(cmd, s))
	}
	out := cmd.OutOrStdout()
	fmt.Fprintf(out, "pool %s: %s, in %v\n", w.job.Scope.Pool, summaryText(s), took.Round(time.Millisecond))
	for _, f := range s.Failures {
		examples := strings.Join(f.Examples, ", ")
		if f.Count > int64(len(f.Examples)) {
			examples += ", ..."
		}
		fmt.Fprintf(out, "%8s  %s (%s)\n", humanize.Comma(f.Count), f.Cause, examples)
	}
	warnAll(cmd, s.Warnings...)
	return err
}

// poolNodes returns the status of a pool's nodes.
func poolNodes(ctx context.Context, client *api.Client, name string) ([]api.Node, error) {
	status, err := client.Status(ctx)
	for _, pool := range status.Pools {
		if pool.Name == name {
			return pool.Nodes, err
		}
	}
	return nil, err
}

// noteEvictions adds what the nodes evicted between two readings to a summary. It
// leaves out a server that lacks either reading, such as one that joined meanwhile.
func noteEvictions(s *warm.Summary, pool string, before, after []api.Node) {
	var parts []string
	for _, node := range after {
		i := slices.IndexFunc(before, func(n api.Node) bool { return n.Addr == node.Addr })
		if i < 0 || before[i].Evictions == nil || node.Evictions == nil {
			continue
		}
		rise := *node.Evictions - *before[i].Evictions
		if rise < 0 { // the counter has begun again
			rise = *node.Evictions
		}
		if rise > 0 {
			s.Evicted += rise
			parts = append(parts, node.Name+": "+humanize.Comma(rise))
		}
	}
	if s.Evicted > 0 {
		s.Warnings = append(s.Warnings, fmt.Sprintf("pool %s: its nodes evicted %s during the run (%s), so stored values may be gone already; "+
			"give the pool more memory, or warm fewer keys", pool, keys(s.Evicted), strings.Join(parts, ", ")))
	}
}

func summaryText(s warm.Summary) string {
	text := humanize.Comma(s.Stored) + " stored, " + humanize.Comma(s.Present) + " already there, "
	if s.Absent > s.Expired {
		text += humanize.Comma(s.Absent-s.Expired) + " not at the source, "
	}
	if s.Expired > 0 {
		text += humanize.Comma(s.Expired) + " expired, "
	}
	return text + humanize.Comma(s.Failed) + " failed"
}
