package main

import (
	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
)

func (a *app) failoverCommand() *cobra.Command {
	var request api.Failover
	cmd := &cobra.Command{
		Use:   "failover NAME",
		Short: "Make one of a node's replicas its primary, losing no write",
		Long: `Hold the requests for a node's keys, wait until a replica has every write, and
swap the two. The old primary becomes a replica.`,
		Example: `  proxyctl failover a
  proxyctl failover a --to 10.0.1.1:6379 --pool sessions`,
		Args: cli.Args("NAME"),
		RunE: a.live(func(cmd *cobra.Command, client *api.Client, args []string) error {
			pool, err := a.livePool(cmd, client)
			if err != nil {
				return err
			}
			request.Pool, request.Node = pool.Name, args[0]
			if node := pool.Node(request.Node); node != nil && request.To == "" {
				request.From = node.Addr
			}
			outcome, err := client.Failover(cmd.Context(), request)
			if err != nil {
				return err
			} else if a.json {
				return a.printJSON(cmd, outcome)
			}
			return a.printOutcome(cmd, outcome.Outcome)
		}),
	}
	cmd.Flags().StringVar(&request.To, "to", "", "`address` of the replica to promote (default: the most advanced)")
	cmd.Flags().BoolVar(&request.Force, "force", false, "promote a replica even if it lacks acknowledged writes, which are then lost")
	return cmd
}
