package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
)

func (a *app) historyCommand() *cobra.Command {
	var count int
	cmd := &cobra.Command{
		Use:   "history",
		Short: "List who changed what, from where, and how it ended",
		Long: `List the changes that were asked of the cluster, oldest first, with the requests
that were denied because the caller's role was too low.`,
		Example: "  proxyctl history\n  proxyctl history --pool sessions --count 10",
		Args:    cli.Args(),
	}
	cmd.Flags().IntVarP(&count, "count", "n", 0, "show only this many of the newest entries")
	cmd.RunE = a.live(func(cmd *cobra.Command, client *api.Client, _ []string) error {
		if count < 0 {
			return cli.Usagef("--count cannot be negative")
		}
		history, err := client.History(cmd.Context())
		if err != nil {
			return err
		}
		history.Entries = slices.DeleteFunc(history.Entries, func(e api.HistoryEntry) bool { return a.pool != "" && e.Pool != "" && e.Pool != a.pool })
		if a.pool != "" && !slices.ContainsFunc(history.Entries, func(e api.HistoryEntry) bool { return e.Pool == a.pool }) {
			history.Warnings = append(history.Warnings, fmt.Sprintf("no entry names pool %q; any that are listed name no pool", a.pool))
		}
		if count > 0 {
			history.Entries = history.Entries[max(len(history.Entries)-count, 0):]
		}
		if a.json {
			return a.printJSON(cmd, history)
		}
		warnAll(cmd, history.Warnings...)
		_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.Join(historyLines(history.Entries), "\n"))
		return err
	})
	return cmd
}

// historyLines returns a table, with each entry's details under its row.
func historyLines(entries []api.HistoryEntry) []string {
	if len(entries) == 0 {
		return []string{"No changes are on record."}
	}
	rows := [][]string{{"TIME (UTC)", "NAME", "ADDRESS", "OUTCOME", "REQUEST"}}
	for _, e := range entries {
		request := strings.TrimSpace(e.Action + " " + e.Target)
		if e.Pool != "" {
			request += " --pool " + e.Pool
		}
		rows = append(rows, []string{inUTC(e.At), e.Name, e.Address, string(e.Outcome), oneLine(request)})
	}
	table := layOut(rows, 0)
	lines := []string{table[0]}
	for i, e := range entries {
		lines = append(lines, table[i+1])
		for _, detail := range e.Details {
			lines = append(lines, "    "+oneLine(detail))
		}
	}
	return lines
}
