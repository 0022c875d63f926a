package main

import (
	"fmt"
	"io"
	"os"
	"time"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
)

// This file has what the commands on a pool's data share.

func addDatabaseFlag(cmd *cobra.Command) {
	cmd.Flags().Int("database", 0, "`number` of the Redis database (default: the pool's)")
}

// scope returns what --pool and --database choose.
func scope(cmd *cobra.Command, pool string) api.Scope {
	s := api.Scope{Pool: pool}
	if cmd.Flags().Changed("database") {
		n, _ := cmd.Flags().GetInt("database") // addDatabaseFlag made it
		s.Database = &n
	}
	return s
}

// checkPrefix refuses a --prefix that the API's JSON would turn into another.
func checkPrefix(prefix string) error {
	if !utf8.ValidString(prefix) {
		return cli.Usagef("--prefix %q is not UTF-8; give the part before the other bytes", prefix)
	}
	return nil
}

// openInput opens a file, or for "-" the standard input.
func openInput(cmd *cobra.Command, name string) (io.ReadCloser, error) {
	if name == "-" {
		return io.NopCloser(cmd.InOrStdin()), nil
	}
	return os.Open(name)
}

func warnAll(cmd *cobra.Command, warnings ...string) {
	for _, w := range warnings {
		cmd.PrintErrf("proxyctl: warning: %s\n", w)
	}
}

// step shows that done of total is done. A total of 0 is unknown.
func (d *display) step(done, total int64, text string) {
	percent := min(100*done/max(total, 1), 99) // the bar would stop for good at 100
	switch since := time.Since(d.lastLine); {
	case since < pollEvery, d.bar == nil && since < lineEvery:
		return
	case d.bar != nil && total > 0:
		_ = d.bar.Set64(percent)
		d.bar.Describe(text)
	case d.bar != nil:
		fmt.Fprint(d.out, "\r\x1b[K", text)
	case total > 0:
		fmt.Fprintf(d.out, "%d%% %s\n", percent, text)
	default:
		fmt.Fprintln(d.out, text)
	}
	d.lastLine = time.Now()
}

// end takes what step drew off the terminal.
func (d *display) end() {
	if d.bar != nil {
		fmt.Fprint(d.out, "\r\x1b[K")
	}
}

func (d *display) listing(p api.Progress) {
	d.step(p.Listed, p.Total, fmt.Sprintf("node %s: %s listed", p.Node, humanize.Comma(p.Listed)))
}

func formatBytes(n int64) string {
	if n < 0 {
		return "-" + formatBytes(-n)
	}
	return humanize.IBytes(uint64(n))
}
