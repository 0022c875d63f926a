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
swap the two. The old primary becomes a replica.

With --force, promote a server that lacks writes or is set aside, or let a restarted
primary serve without waiting for a silent replica. No server is erased by that: one
that has what the new primary lacks is set aside, until: proxyctl discard`,
		Example: `  proxyctl failover a
  proxyctl failover a --to 10.0.1.1:6379 --pool sessions
  proxyctl failover a --to 10.0.1.1:6379 --force`,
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
	cmd.Flags().BoolVar(&request.Force, "force", false, "promote a server even if it lacks acknowledged writes, which clients then no longer see")
	return cmd
}
