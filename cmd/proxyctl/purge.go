package main

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
)

// purgeResult is the output of purge --json.
type purgeResult struct {
	Pool     string           `json:"pool"`
	Prefix   string           `json:"prefix"`
	DryRun   bool             `json:"dry_run"`
	Complete bool             `json:"complete"`
	Keys     int64            `json:"keys"`
	Nodes    map[string]int64 `json:"nodes"`
	// version is the topology's when the purge began.
	version uint64
}

func (a *app) purgeCommand() *cobra.Command {
	var request api.Purge
	var yes bool
	cmd := &cobra.Command{
		Use:   "purge --prefix TEXT",
		Short: "Delete the keys that have a prefix, on every node",
		Long: `Delete the keys that start with a text, in small batches, and empty the near
caches. The text is no pattern: * and ? stand for themselves. A move may be under
way. A key that is written meanwhile may remain. Without --yes, it counts the
keys first and asks.`,
		Example: `  proxyctl purge --prefix info_v1_ --dry-run
  proxyctl purge --prefix info_v1_ --yes`,
		Args: cli.Args(),
		RunE: a.live(func(cmd *cobra.Command, client *api.Client, _ []string) error {
			if request.Prefix == "" {
				return cli.Usagef("give --prefix, such as info_v1_; to delete every key, flush the pool")
			} else if err := checkPrefix(request.Prefix); err != nil {
				return err
			}
			pool, err := a.livePool(cmd, client)
			if err != nil {
				return err
			}
			request.Scope = scope(cmd, pool.Name)
			if !request.DryRun && !yes {
				if request.IfVersion, err = agreeToPurge(cmd, client, request); err != nil {
					return err
				}
			}
			return a.purge(cmd, client, request)
		}),
	}
	cmd.Flags().StringVar(&request.Prefix, "prefix", "", "the `text` that the keys start with")
	cmd.Flags().BoolVar(&request.DryRun, "dry-run", false, "count the keys, and delete none")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask for confirmation")
	addDatabaseFlag(cmd)
	return cmd
}

// agreeToPurge counts the keys on each node, and asks. The answer holds for one version of the topology.
func agreeToPurge(cmd *cobra.Command, client *api.Client, request api.Purge) (version uint64, _ error) {
	request.DryRun = true
	found, err := runPurge(cmd, client, request)
	switch {
	case found.Nodes == nil && err != nil:
		return 0, err
	case err != nil:
		return found.version, agree(cmd, fmt.Sprintf("%v, and any that could not be counted: %v", found, err))
	}
	return found.version, agree(cmd, found.String())
}

func (a *app) purge(cmd *cobra.Command, client *api.Client, request api.Purge) error {
	result, err := runPurge(cmd, client, request)
	if err != nil && result.Nodes == nil {
		return err
	} else if err != nil {
		err = fmt.Errorf("%w\nnot every key was reached; run the command again when every node is up", err)
	}
	if a.json {
		return errors.Join(err, a.printJSON(cmd, result))
	}
	fmt.Fprintln(cmd.OutOrStdout(), result)
	return err
}

// runPurge shows the progress and the warnings. After an error, the result is what had been done by then.
func runPurge(cmd *cobra.Command, client *api.Client, request api.Purge) (purgeResult, error) {
	var last api.Purged
	display := newDisplay(cmd.ErrOrStderr())
	err := client.Purge(cmd.Context(), request, func(part api.Purged) error {
		last = part
		display.listing(part.Progress)
		return nil
	})
	display.end()
	warnAll(cmd, last.Warnings...)
	result := purgeResult{Pool: request.Pool, Prefix: request.Prefix, DryRun: request.DryRun, Complete: err == nil, Nodes: last.Keys, version: last.Version}
	for _, count := range last.Keys {
		result.Keys += count
	}
	if err == nil && result.Keys == 0 && strings.HasSuffix(request.Prefix, "*") {
		warnAll(cmd, "the prefix is text and no pattern; leave out the *")
	}
	return result, err
}

func (r purgeResult) String() string {
	var nodes []string
	for _, name := range slices.Sorted(maps.Keys(r.Nodes)) {
		nodes = append(nodes, name+": "+humanize.Comma(r.Nodes[name]))
	}
	verb := "deleted"
	if r.DryRun {
		verb = "would delete"
	}
	return fmt.Sprintf("pool %s: %s %s with the prefix %q (%s)", r.Pool, verb, keys(r.Keys), r.Prefix, strings.Join(nodes, ", "))
}
