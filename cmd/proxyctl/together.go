package main

import (
	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
)

func (a *app) togetherCommand() *cobra.Command {
	return a.prefixesCommand(api.Together, &cobra.Command{
		Use:   "together PREFIX...",
		Short: "Keep the keys with these prefixes on one node, and move them there",
		Long: `Add a rule that keeps all keys with any of these prefixes on one node, and copy
them there. A transaction or script on those keys then needs no locks. If a prefix
has a rule already, the others join it. That node must have room for them all, so
look at --dry-run first. proxyctl apart undoes it.`,
		Example: `  proxyctl together bull: --pool redis --dry-run
  proxyctl together celery unacked _kombu. --pool redis`,
	})
}

func (a *app) apartCommand() *cobra.Command {
	return a.prefixesCommand(api.Apart, &cobra.Command{
		Use:   "apart PREFIX...",
		Short: "Remove the together rules of these prefixes, and spread their keys again",
		Long: `Remove the together rules of these prefixes, and copy their keys to the nodes that
they would otherwise have. Any prefixes that were kept with them stay together.
Unless the pool has cross_node_multi: atomic, scripts and transactions on those
keys may stop working.`,
		Example: "  proxyctl apart bull: --pool redis",
	})
}

func (a *app) prefixesCommand(op api.Op, cmd *cobra.Command) *cobra.Command {
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if len(args) == 0 {
			return cli.Usagef("missing PREFIX")
		}
		if err := (api.Goal{Op: op, Prefixes: args}).VetPrefixes(); err != nil {
			return cli.Usagef("%v", err)
		}
		return nil
	}
	return a.changeCommand(cmd, func(args []string) (api.Goal, error) { return api.Goal{Op: op, Prefixes: args}, nil })
}
