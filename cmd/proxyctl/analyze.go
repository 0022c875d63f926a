package main

import (
	"cmp"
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
	// fullRate is how many keys a second --full measures by default.
	fullRate = 20_000
)

func (a *app) analyzeCommand() *cobra.Command {
	request := api.Read{Reading: router.Reading{Largest: largestAnalyzed}}
	var full bool
	var rate int
	cmd := &cobra.Command{
		Use:   "analyze",
		Short: "Show what a pool holds, by key prefix",
		Long: `Sample a pool's keys, and estimate for each prefix their number and bytes, the share
that never expires, and what cachekit's compact form would save on JSON values.
A sample can miss a rare large key. --full then measures every key, without reading
its value.`,
		Example: `  proxyctl analyze
  proxyctl analyze --prefix user: --sample 100000
  proxyctl analyze --full`,
		Args: cli.Args(),
		RunE: a.live(func(cmd *cobra.Command, client *api.Client, _ []string) error {
			if request.Sample < 1 || request.Sample > mostSampled {
				return cli.Usagef("--sample must be from 1 to %d", mostSampled)
			} else if rate < api.MinRate || !full && cmd.Flags().Changed("rate") {
				return cli.Usagef("--rate goes with --full, and must be %d or more", api.MinRate)
			} else if err := checkPrefix(request.Prefix); err != nil {
				return err
			}
			pool, err := a.livePool(cmd, client)
			if err != nil {
				return err
			}
			request.Scope = scope(cmd, pool.Name)
			display := newDisplay(cmd.ErrOrStderr())
			read := func(request api.Read, add func(api.Items)) error {
				return client.Read(cmd.Context(), request, func(part api.Items) error {
					if add(part); part.Usage == nil {
						display.listing(part.Progress)
					}
					return nil
				})
			}
			var sample analyze.Sample
			err = read(request, sample.Add)
			report := sample.Report(request.Prefix)
			if full && !report.Exact && cmd.Context().Err() == nil {
				census := analyze.NewCensus(report)
				failure := read(api.Read{Scope: request.Scope, Prefix: request.Prefix, Rate: rate}, census.Add)
				if counted := census.Report(); failure == nil || counted.Sampled > report.Sampled {
					report = counted
				}
				err = cmp.Or(failure, err)
			}
			display.end()
			report.Exact, report.Partial = report.Exact && err == nil, err != nil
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
	cmd.Flags().BoolVar(&full, "full", false, "measure every key, and not only a sample")
	cmd.Flags().IntVar(&rate, "rate", fullRate, "the most `keys` a second for --full")
	addDatabaseFlag(cmd)
	return cmd
}

func printAnalysis(out io.Writer, pool string, r analyze.Report) {
	switch {
	case r.Partial:
		fmt.Fprintf(out, "pool %s: looked at %s, and could not finish\n", pool, keys(int64(r.Sampled)))
	case r.Exact:
		fmt.Fprintf(out, "pool %s: looked at all %s\n", pool, keys(int64(r.Sampled)))
	default:
		fmt.Fprintf(out, "pool %s: estimated from a sample of %s\n", pool, keys(int64(r.Sampled)))
	}
	if s := r.Servers; s != nil && s.OtherKeys > 0 {
		fmt.Fprintf(out, "its servers report %s, and %s more in other databases, in %s together\n", keys(s.Keys), humanize.Comma(s.OtherKeys), formatBytes(s.Bytes))
	} else if s != nil {
		fmt.Fprintf(out, "its servers report %s in %s\n", keys(s.Keys), formatBytes(s.Bytes))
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
	if r.Unaccounted > 0 {
		fmt.Fprintf(table, "(unaccounted)\t-\t%s\t-\t-\t-\t\n", formatBytes(r.Unaccounted))
	}
	r.Total.Biggest = nil
	row("(total)", r.Total)
	_ = table.Flush()
	if more := len(r.Prefixes) - shownPrefixes; more > 0 {
		fmt.Fprintf(out, "%d smaller prefixes are left out; --json has all\n", more)
	}
	if !r.Partial {
		printBlindSpots(out, r)
	}
}

// printBlindSpots says what the table cannot show.
func printBlindSpots(out io.Writer, r analyze.Report) {
	var notes []string
	switch {
	case r.Unaccounted > 0 && r.Exact:
		notes = append(notes, "(unaccounted) is the servers' overhead, and any keys that the pool does not serve, such as strays.")
	case r.Unaccounted > 0:
		notes = append(notes, "(unaccounted) is in the servers' overhead, or in keys that the sample missed.")
	case !r.CoversServers():
		notes = append(notes, "The total is not checked against the servers, which give no figure for these keys alone.")
	}
	if !r.Exact {
		notes = append(notes, "A sample can miss rare large keys, and BIGGEST is only of the sample. --full measures every key.")
	} else if r.ValuesRead < r.Sampled {
		notes = append(notes, fmt.Sprintf("The prefixes, JSON and COMPACT SAVES come from a sample of %s.", keys(int64(r.ValuesRead))))
	}
	if notes != nil {
		fmt.Fprintf(out, "\n%s\n", strings.Join(notes, "\n"))
	}
}
