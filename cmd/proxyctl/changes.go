package main

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
	"ringproxy/internal/config"
	"ringproxy/ring"
)

func (a *app) addNodeCommand() *cobra.Command {
	var weight int
	var replicas []string
	cmd := &cobra.Command{
		Use:   "add-node NAME ADDR",
		Short: "Add a node, and copy its share of the keys to it",
		Example: `  proxyctl add-node d 127.0.0.1:6384 --pool redis
  proxyctl add-node d 10.0.0.4:6379 --weight 2 --replica 10.0.1.4:6379 --dry-run`,
		Args: cli.Args("NAME", "ADDR"),
	}
	cmd.Flags().IntVar(&weight, "weight", 1, "the node's share of the keys, relative to the others")
	cmd.Flags().StringArrayVar(&replicas, "replica", nil, "`address` of a replica; may be repeated")
	return a.changeCommand(cmd, func(args []string) (api.Goal, error) {
		if weight < 1 || weight > ring.MaxWeight {
			return api.Goal{}, cli.Usagef("--weight is %d; use 1 to %d", weight, ring.MaxWeight)
		}
		return api.Goal{Op: api.AddNode, Node: args[0], Addr: args[1], Weight: &weight, Replicas: replicas}, nil
	})
}

func (a *app) removeNodeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "remove-node NAME",
		Short: "Copy a node's keys to the others, and remove it",
		Example: `  proxyctl remove-node c --pool redis
  proxyctl remove-node c --cold --yes     # its server is dead`,
		Args: cli.Args("NAME"),
	}
	return a.changeCommand(cmd, func(args []string) (api.Goal, error) {
		return api.Goal{Op: api.RemoveNode, Node: args[0]}, nil
	})
}

func (a *app) replaceNodeCommand() *cobra.Command {
	var replicas []string
	cmd := &cobra.Command{
		Use:   "replace-node NAME ADDR",
		Short: "Give a node another server, keeping its name and keys",
		Long: `Copy a node's keys to another server and switch to it. No other node's keys
move. The old server's replicas leave the pool with it.`,
		Example: `  proxyctl replace-node c 127.0.0.1:6384 --pool redis
  proxyctl replace-node c 10.0.0.9:6379 --cold --yes     # its server is dead`,
		Args: cli.Args("NAME", "ADDR"),
	}
	cmd.Flags().StringArrayVar(&replicas, "replica", nil, "`address` of a replica of the new server; may be repeated")
	return a.changeCommand(cmd, func(args []string) (api.Goal, error) {
		return api.Goal{Op: api.ReplaceNode, Node: args[0], Addr: args[1], Replicas: replicas}, nil
	})
}

func (a *app) setWeightCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "set-weight NAME N",
		Short: "Change a node's share of the keys, and move them; 0 drains it",
		Long: `Give a node another weight, and copy the keys that change server. With 0 the node
gives away all its keys and stays listed, so its server can be taken down.`,
		Example: `  proxyctl set-weight c 2 --pool redis
  proxyctl set-weight c 0 --pool redis --dry-run`,
		Args: cli.Args("NAME", "N"),
	}
	return a.changeCommand(cmd, func(args []string) (api.Goal, error) {
		weight, err := strconv.Atoi(args[1])
		if err != nil || weight < 0 || weight > ring.MaxWeight {
			return api.Goal{}, cli.Usagef("the weight is %q; use a whole number from 1 to %d, or 0 to drain the node", args[1], ring.MaxWeight)
		}
		return api.Goal{Op: api.SetWeight, Node: args[0], Weight: &weight}, nil
	})
}

func (a *app) setDistributionCommand() *cobra.Command {
	var hash string
	cmd := &cobra.Command{
		Use:   "set-distribution " + strings.Join(ring.KeyedDistributions(), "|"),
		Short: "Change how keys are shared among the nodes, and move them",
		Example: `  proxyctl set-distribution modulo --pool redis --dry-run
  proxyctl set-distribution ketama --hash md5`,
		ValidArgs: ring.KeyedDistributions(),
		Args:      cli.Args("DISTRIBUTION"),
	}
	cmd.Flags().StringVar(&hash, "hash", "", "`name` of the hash (default: the distribution's own)")
	return a.changeCommand(cmd, func(args []string) (api.Goal, error) {
		if cobra.OnlyValidArgs(cmd, args) != nil {
			return api.Goal{}, cli.Usagef("unknown distribution %q; %s", args[0], config.Suggest(args[0], cmd.ValidArgs))
		}
		return api.Goal{Op: api.SetDistribution, Distribution: ring.Distribution(args[0]), Hash: hash}, nil
	})
}

func (a *app) applyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "apply FILE",
		Short: "Make the running topology match a file",
		Long: `Make the running topology match a topology file or a nutcracker.yml. Settings and
pools change at once, and then keys move in each pool whose placement differs.`,
		Example: `  proxyctl export > ringproxy.yaml     # then edit it
  proxyctl apply ringproxy.yaml --dry-run`,
		Args: cli.Args("FILE"),
	}
	return a.changeCommand(cmd, func(args []string) (api.Goal, error) {
		if err := a.refusePool(cmd); err != nil {
			return api.Goal{}, err
		}
		t, warnings, err := config.Load(args[0])
		warn(cmd, warnings)
		return api.Goal{Op: api.Apply, Topology: &t}, err
	})
}

func (a *app) removeProxyCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "remove-proxy ID",
		Short: "Take a proxy out of the cluster",
		Long: `Take a proxy out of the cluster, so that it no longer counts towards the quorum.
If it is running, it finishes its requests and exits.`,
		Example: "  proxyctl remove-proxy p3",
		Args:    cli.Args("ID"),
		RunE: a.live(func(cmd *cobra.Command, client *api.Client, args []string) error {
			if err := a.refusePool(cmd); err != nil {
				return err
			}
			outcome, err := client.RemoveProxy(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			return a.printOutcome(cmd, outcome)
		}),
	}
}

func (a *app) printOutcome(cmd *cobra.Command, outcome api.Outcome) error {
	if a.json {
		return a.printJSON(cmd, outcome)
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), outcome.Message)
	return err
}
