package main

import (
	"fmt"
	"io"
	"math"
	"os"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/guptarohit/asciigraph"
	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
	"ringproxy/internal/tools/evictions"
)

const mostMemories = 32

func (a *app) evictionsCommand() *cobra.Command {
	var live cli.Duration
	var memoryTexts []string
	var valueSize string
	cmd := &cobra.Command{
		Use:   "evictions FILE | --live DURATION",
		Short: "Plot hit rate against memory for each eviction policy",
		Long: `Replay a trace of reads from an empty cache, under each policy and the optimum.
FILE, or - for stdin, has one read a line: a key, and optionally a tab and the
bytes in its value. It may also be a table with the columns key and size, or the
output of Redis's MONITOR. --live samples what the clients of all proxies read.`,
		Example: `  proxyctl evictions --live 1m
  proxyctl evictions reads.txt --value-size 2KiB --memory 64MiB,256MiB,1GiB`,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			switch {
			case len(args) > 1 || (len(args) == 1) == (live > 0):
				return cli.Usagef("give either one FILE or --live, such as --live 1m")
			case time.Duration(live) > api.MaxTrace:
				return cli.Usagef("--live can be %v at most", api.MaxTrace)
			case live > 0 && cmd.Flags().Changed("value-size"):
				return cli.Usagef("--value-size is for a FILE; live traffic has its own sizes")
			case len(memoryTexts) > mostMemories:
				return cli.Usagef("--memory takes %d sizes at most", mostMemories)
			}
			memories := make([]int64, len(memoryTexts))
			for i, text := range memoryTexts {
				if memories[i], err = parseSize("--memory", text); err != nil {
					return err
				}
			}
			var trace evictions.Trace
			if live > 0 {
				trace, err = a.liveTrace(cmd, time.Duration(live))
			} else {
				trace, err = fileTrace(cmd, args[0], valueSize)
			}
			if err != nil {
				return err
			}
			report, err := evictions.Replay(trace, memories)
			if err != nil {
				return err
			} else if a.json {
				return a.printJSON(cmd, report)
			}
			printEvictions(cmd.OutOrStdout(), report)
			return nil
		},
	}
	cmd.Flags().Var(&live, "live", "how long to sample the pool's traffic for")
	cmd.Flags().StringSliceVar(&memoryTexts, "memory", nil, "the `sizes` of cache to try (default: doublings up to all the keys)")
	cmd.Flags().StringVar(&valueSize, "value-size", "100", "`bytes` in a value whose line gives none")
	return cmd
}

func parseSize(flag, text string) (int64, error) {
	// ParseBytes drops commas, so it would read 1,5GB as 15GB.
	size, err := humanize.ParseBytes(text)
	if err != nil || size == 0 || size > math.MaxInt64/2 || strings.Contains(text, ",") {
		return 0, cli.Usagef("%s is %q; use a size such as 512, 64MiB or 1.5GB", flag, text)
	}
	return int64(size), nil
}

func fileTrace(cmd *cobra.Command, name, valueSize string) (t evictions.Trace, err error) {
	size, err := parseSize("--value-size", valueSize)
	if err != nil {
		return t, err
	}
	file, err := openInput(cmd, name)
	if err != nil {
		return t, err
	}
	defer file.Close()
	return evictions.ReadFile(file, int(size), func(message string) { warnAll(cmd, message) })
}

func (a *app) liveTrace(cmd *cobra.Command, duration time.Duration) (t evictions.Trace, err error) {
	client, err := a.client()
	if err != nil {
		return t, err
	}
	pool, err := a.livePool(cmd, client)
	if err != nil {
		return t, err
	}
	cmd.PrintErrf("sampling pool %s for %v\n", pool.Name, duration)
	traced, err := client.Trace(cmd.Context(), api.Trace{Pool: pool.Name, Seconds: duration.Seconds()})
	warnAll(cmd, traced.Warnings...)
	return evictions.Trace(traced.KeyUses), err
}

func printEvictions(out io.Writer, r evictions.Report) {
	fmt.Fprintf(out, "%s reads of %s, which take %s", humanize.Comma(r.Reads), keys(r.Keys), formatBytes(r.Bytes))
	if r.Sampled < 1 {
		fmt.Fprintf(out, " (estimated from 1 key in %.0f)", 1/r.Sampled)
	}
	fmt.Fprintf(out, "\nA key's first read misses, so no size gives over %.1f%%.\n\n", max(100-100*float64(r.Keys)/float64(r.Reads), 0))
	if len(r.Rows) > 1 {
		fmt.Fprintf(out, "%s\n\n", plot(r, isTerminal(out) && os.Getenv("NO_COLOR") == ""))
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', tabwriter.AlignRight)
	fmt.Fprintf(table, "memory\t%s\t\n", strings.Join(r.Policies, "\t"))
	for _, row := range r.Rows {
		fmt.Fprintf(table, "%s\t", formatBytes(row.Memory))
		for _, policy := range r.Policies {
			fmt.Fprintf(table, "%.1f%%\t", 100*row.HitRates[policy])
		}
		fmt.Fprintln(table)
	}
	_ = table.Flush()
}

// plot draws each policy with a mark of its own, so that it needs no colour.
func plot(r evictions.Report, colour bool) string {
	marks := strings.Split("L F S C R U *", " ")
	colours := []asciigraph.AnsiColor{asciigraph.Blue, asciigraph.Red, asciigraph.Teal, asciigraph.Teal, asciigraph.Olive, asciigraph.Purple, asciigraph.Green}
	var curves [][]float64
	var charSets []asciigraph.CharSet
	var legend []string
	for i, policy := range r.Policies {
		var curve []float64
		for _, row := range r.Rows {
			curve = append(curve, 100*row.HitRates[policy])
		}
		mark := marks[i%len(marks)]
		curves, charSets, legend = append(curves, curve), append(charSets, asciigraph.CreateCharSet(mark)), append(legend, mark+" "+policy)
	}
	options := []asciigraph.Option{
		asciigraph.Height(20), asciigraph.Width(66), asciigraph.SeriesChars(charSets...),
		asciigraph.YAxisValueFormatter(func(y float64) string { return fmt.Sprintf("%.0f%%", y) }),
		asciigraph.XAxisRange(0, float64(len(r.Rows)-1)), asciigraph.XAxisTickCount(len(r.Rows)),
		asciigraph.XAxisValueFormatter(func(x float64) string {
			return strings.NewReplacer(".0 ", "", " ", "", "iB", "").Replace(formatBytes(r.Rows[int(math.Round(x))].Memory))
		}),
	}
	if colour {
		options = append(options, asciigraph.SeriesColors(colours...))
	}
	return asciigraph.PlotMany(curves, options...) + "\n     " + strings.Join(legend, "  ") + "\n     Where curves meet, the later one is shown."
}
