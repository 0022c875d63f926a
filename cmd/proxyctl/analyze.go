package main

import (
	"errors"
	"fmt"
	"io"
	"strings"
	"text/tabwriter"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
	"ringproxy/internal/keyspace"
	"ringproxy/internal/tools/analyze"
	"ringproxy/router"
)

const (
	mostSampled = 1_000_000
	// largestAnalyzed is the size beyond which a value is not read to see if it is JSON.
	largestAnalyzed = 1 << 20
	shownPrefixes   = 30
)

func (a *app) analyzeCommand() *cobra.Command {
	request := api.Read{Reading: router.Reading{Largest: largestAnalyzed}}
	cmd := &cobra.Command{
		Use:   "analyze",
		Short: "Show what a pool holds, by key prefix",
		Long: `Sample a pool's keys, and estimate for each prefix their number and bytes, the share
that never expires, and what cachekit's compact form would save on JSON values.`,
		Example: `  proxyctl analyze
  proxyctl analyze --prefix user: --sample 100000`,
		Args: cli.Args(),
		RunE: a.live(func(cmd *cobra.Command, client *api.Client, _ []string) error {
			if request.Sample < 1 || request.Sample > mostSampled {
				return cli.Usagef("--sample must be from 1 to %d", mostSampled)
			} else if err := checkPrefix(request.Prefix); err != nil {
				return err
			}
			pool, err := a.livePool(cmd, client)
			if err != nil {
				return err
			}
			request.Scope = scope(cmd, pool.Name)
			var sample analyze.Sample
			display := newDisplay(cmd.ErrOrStderr())
			err = client.Read(cmd.Context(), request, func(part api.Items) error {
				sample.Add(part)
				display.listing(part.Progress)
				return nil
			})
			display.end()
			report := sample.Report(request.Prefix)
			switch {
			case err != nil && report.Sampled == 0:
				return err
			case err != nil:
				err = fmt.Errorf("%w\nthe report covers only the keys that were reached", err)
			}
			if a.json {
				return errors.Join(err, a.printJSON(cmd, report))
			}
			printAnalysis(cmd.OutOrStdout(), pool.Name, report)
			return err
		}),
	}
	cmd.Flags().IntVar(&request.Sample, "sample", 10_000, "about how many `keys` to look at")
	cmd.Flags().StringVar(&request.Prefix, "prefix", "", "look only at the keys that start with this `text`")
	addDatabaseFlag(cmd)
	return cmd
}

func printAnalysis(out io.Writer, pool string, r analyze.Report) {
	if r.Exact {
		fmt.Fprintf(out, "pool %s: looked at all %s\n", pool, keys(int64(r.Sampled)))
	} else {
		fmt.Fprintf(out, "pool %s: estimated from a sample of %s\n", pool, keys(int64(r.Sampled)))
	}
	if r.Sampled == 0 {
		return
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "\nPREFIX\tKEYS\tBYTES\tNO TTL\tJSON\tCOMPACT SAVES\tBIGGEST")
	row := func(name string, g analyze.Group) {
		json, saving := "-", "-"
		if g.JSONBytes > 0 {
			json, saving = formatBytes(g.JSONBytes), fmt.Sprintf("%s (%d%%)", formatBytes(g.Saving), 100*g.Saving/g.JSONBytes)
		}
		var biggest []string
		for _, big := range g.Biggest[:min(len(g.Biggest), 2)] {
			biggest = append(biggest, fmt.Sprintf("%.60s (%s)", keyspace.Printable([]byte(big.Key)), formatBytes(big.Bytes)))
		}
		fmt.Fprintf(table, "%s\t%s\t%s\t%.0f%%\t%s\t%s\t%s\n", name, humanize.Comma(g.Keys), formatBytes(g.Bytes), 100*g.NoTTL, json, saving, strings.Join(biggest, ", "))
	}
	for _, g := range r.Prefixes[:min(len(r.Prefixes), shownPrefixes)] {
		if g.Prefix == "" {
			row("(other)", g)
		} else {
			row(keyspace.Printable([]byte(g.Prefix)), g)
		}
	}
	r.Total.Biggest = nil
	row("(total)", r.Total)
	_ = table.Flush()
	if more := len(r.Prefixes) - shownPrefixes; more > 0 {
		fmt.Fprintf(out, "%d smaller prefixes are left out; --json has all\n", more)
	}
}
