package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
	"ringproxy/internal/observe/recent"
)

// recentKey is one line of recent --json. A key that is not UTF-8 is in Base64.
type recentKey struct {
	Key    string    `json:"key,omitempty"`
	Base64 []byte    `json:"key_base64,omitempty"`
	Reads  float64   `json:"reads"`
	Last   time.Time `json:"last_read"`
}

func (a *app) recentCommand() *cobra.Command {
	since := cli.Duration(72 * time.Hour)
	var prefix string
	var limit int
	var long bool
	cmd := &cobra.Command{
		Use:   "recent",
		Short: "List recently read keys, hottest first",
		Long: `List the keys that clients of any proxy have read, one a line. The pool must set
recent_keys. A read counts half as much with each day that passes.`,
		Example: `  proxyctl recent --since 72h --limit 20 --long
  proxyctl recent --prefix user: | proxyctl warm --keys - --url 'http://app.internal/cache/{key}'`,
		Args: cli.Args(),
		RunE: a.live(func(cmd *cobra.Command, client *api.Client, _ []string) error {
			if since == 0 || limit < 0 {
				return cli.Usagef("--since and --limit must be above zero")
			}
			pool, err := a.livePool(cmd, client)
			if err != nil {
				return err
			}
			request := api.Recent{Scope: scope(cmd, pool.Name), Seconds: int64(math.Ceil(time.Duration(since).Seconds()))}
			var entries []api.RecentKey
			var warnings []string
			for parts := 1; request.Part < parts; request.Part++ {
				part, err := client.Recent(cmd.Context(), request)
				if err != nil {
					return err
				}
				part.Keys = slices.DeleteFunc(part.Keys, func(e api.RecentKey) bool { return !strings.HasPrefix(string(e.Key), prefix) })
				parts, entries, warnings = part.Parts, append(entries, part.Keys...), append(warnings, part.Warnings...)
			}
			warnAll(cmd, slices.Compact(slices.Sorted(slices.Values(warnings)))...)
			if entries = recent.Merge(entries); limit > 0 {
				entries = entries[:min(len(entries), limit)]
			}
			return a.printRecent(cmd, entries, long)
		}),
	}
	cmd.Flags().Var(&since, "since", "how long ago a key's last read may be, such as 90m or 7d")
	cmd.Flags().StringVar(&prefix, "prefix", "", "list only the keys that start with this `text`")
	cmd.Flags().IntVar(&limit, "limit", 0, "the most `keys` to list (default: all)")
	cmd.Flags().BoolVarP(&long, "long", "l", false, "print READS<tab>LAST READ<tab>KEY")
	addDatabaseFlag(cmd)
	return cmd
}

func (a *app) printRecent(cmd *cobra.Command, entries []api.RecentKey, long bool) error {
	out, now, unprintable := bufio.NewWriter(cmd.OutOrStdout()), time.Now(), int64(0)
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	for _, e := range entries {
		line := recentKey{Key: string(e.Key), Reads: math.Round(100*recent.Heat(e, now)) / 100, Last: time.Unix(e.Last, 0).UTC()}
		if !utf8.Valid(e.Key) {
			line.Key, line.Base64 = "", e.Key
		}
		switch {
		case a.json:
			_ = encoder.Encode(line) // a failure stays in out
		case line.Key == "" || strings.ContainsFunc(line.Key, unicode.IsControl):
			unprintable++
		case long:
			fmt.Fprintf(out, "%.0f\t%s\t%s\n", line.Reads, line.Last.Format(time.RFC3339), line.Key)
		default:
			fmt.Fprintln(out, line.Key)
		}
	}
	if unprintable > 0 {
		warnAll(cmd, "left out "+keys(unprintable)+" that cannot stand on a line; --json has every key")
	}
	return out.Flush()
}
