package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
	"ringproxy/router"
)

func (a *app) straysCommand() *cobra.Command {
	var rehome, erase, yes bool
	change := api.Change{}
	cmd := &cobra.Command{
		Use:   "strays",
		Short: "List, rehome or delete the keys that are on the wrong server",
		Long: `A stray is a key on a server that does not own it, so the pool does not serve it.
Without a flag, this counts them on each server and names a few. With one, it
shows the same and asks. The placement does not change.`,
		Example: `  proxyctl strays --pool redis
  proxyctl strays --rehome`,
		Args: cli.Args(),
		RunE: a.live(func(cmd *cobra.Command, client *api.Client, _ []string) error {
			switch {
			case rehome && erase:
				return cli.Usagef("pass --rehome or --delete, and not both")
			case rehome:
				change.Strays = router.RehomeStrays
			case erase:
				change.Strays = router.DeleteStrays
			case yes:
				return cli.Usagef("--yes needs --rehome or --delete")
			}
			if change.AllowEviction && !rehome {
				return cli.Usagef("--allow-eviction needs --rehome")
			}
			pool, err := a.livePool(cmd, client)
			if err != nil {
				return err
			}
			change.Op, change.Pool = api.TidyStrays, pool.Name
			if change.Strays == "" {
				return a.listStrays(cmd, client, change)
			}
			if err := confirm(cmd, client, &change, yes); err != nil {
				return err
			}
			return a.change(cmd, client, change, yes)
		}),
	}
	cmd.Flags().BoolVar(&rehome, "rehome", false, "copy each to its owner, unless that has the key, and delete it where it was; a deleted value can return")
	cmd.Flags().BoolVar(&erase, "delete", false, "erase them")
	cmd.Flags().BoolVar(&change.AllowEviction, "allow-eviction", false, "rehome to a server that is full, which then evicts")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask for confirmation")
	return cmd
}

// listStrays fails if a server could not be looked at.
func (a *app) listStrays(cmd *cobra.Command, client *api.Client, change api.Change) error {
	p, err := client.Estimate(cmd.Context(), change)
	if err == nil {
		err = p.VetLeader(change)
	}
	if err != nil {
		return err
	}
	var failures []error
	for _, addr := range silentServers(p) {
		failures = append(failures, fmt.Errorf("server %s does not answer, so it is not known whether it has strays", addr))
	}
	for _, e := range p.Estimates {
		printWarnings(cmd, e.Pool, e.Warnings)
	}
	out := cmd.OutOrStdout()
	switch {
	case a.json:
		failures = append(failures, a.printJSON(cmd, p))
	case len(p.StrayKeys) > 0:
		for _, strays := range p.StrayKeys {
			fmt.Fprintf(out, "pool %s: %v\n", strays.Pool, strays)
		}
		fmt.Fprintln(out, "Nothing was changed. --rehome copies them to their owners, and --delete erases them.")
	case failures == nil:
		fmt.Fprintf(out, "pool %s: no strays among %s\n", change.Pool, keys(p.Estimates[0].Keys))
	}
	return errors.Join(failures...)
}
