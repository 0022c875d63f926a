package main

import (
	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
)

func (a *app) discardCommand() *cobra.Command {
	var dryRun, yes bool
	cmd := &cobra.Command{
		Use:   "discard ADDR",
		Short: "Erase a server that is set aside, and make it a replica",
		Long: `A listed server is set aside when it has keys that the primary may lack. This
shows how many, by database, and asks. It then overwrites them with a copy of the
primary's. To keep them instead, see: proxyctl failover --help`,
		Example: `  proxyctl discard 10.0.1.1:6379 --dry-run
  proxyctl discard 10.0.1.1:6379`,
		Args: cli.Args("ADDR"),
		RunE: a.live(func(cmd *cobra.Command, client *api.Client, args []string) error {
			request := api.Discard{Addr: args[0]}
			if a.pool != "" {
				pool, err := a.livePool(cmd, client)
				if err != nil {
					return err
				}
				request.Pool = pool.Name
			}
			outcome, err := client.Discard(cmd.Context(), request)
			if err == nil && outcome.Erase != nil && !dryRun {
				if !yes {
					if err := agree(cmd, printable(outcome.Message)); err != nil {
						return err
					}
				}
				request.Erase = outcome.Erase
				outcome, err = client.Discard(cmd.Context(), request)
			}
			if err != nil {
				return err
			} else if a.json {
				return a.printJSON(cmd, outcome)
			}
			return a.printOutcome(cmd, outcome.Outcome)
		}),
	}
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "count the keys that would be erased, but change nothing")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask for confirmation")
	return cmd
}
