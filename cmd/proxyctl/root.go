package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
	"ringproxy/internal/config"
	"ringproxy/router"
)

// app holds the flags that all commands share.
type app struct {
	addrs []string
	login loginFlags
	pool  string
	json  bool
}

func newRoot() *cobra.Command {
	a := &app{}
	root := &cobra.Command{
		Use:   "proxyctl",
		Short: "Inspect and change a ringproxy cluster",
		Example: `  proxyctl status
  proxyctl add-node d 127.0.0.1:6384 --pool redis
  proxyctl validate ringproxy.yaml`,
	}
	flags := root.PersistentFlags()
	flags.StringSliceVar(&a.addrs, "addr", strings.Split(cmp.Or(os.Getenv("PROXYCTL_ADDR"), api.DefaultAddr), ","),
		"admin `addresses` of any of the proxies (or set PROXYCTL_ADDR)")
	a.login.add(flags)
	flags.StringVar(&a.pool, "pool", "", "`name` of the pool, if there are several")
	flags.BoolVar(&a.json, "json", false, "print results as JSON")

	root.AddCommand(
		a.validateCommand(), a.adoptCommand(), a.locateCommand(), a.remapCommand(), a.statusCommand(), a.topCommand(), a.tailCommand(), a.exportCommand(),
		a.addNodeCommand(), a.removeNodeCommand(), a.replaceNodeCommand(), a.setWeightCommand(), a.setDistributionCommand(),
		a.togetherCommand(), a.apartCommand(), a.applyCommand(), a.abortCommand(), a.failoverCommand(), a.discardCommand(), a.removeProxyCommand(),
		a.straysCommand(), a.purgeCommand(), a.warmCommand(), a.recentCommand(), a.analyzeCommand(), a.keyCommand(), a.evictionsCommand(),
		a.tokenCommand(), a.whoamiCommand(), a.historyCommand(), a.releaseCommand(),
	)
	return root
}

// choosePool returns the pool that --pool names, or else the only one.
func (a *app) choosePool(t *router.Topology) (*router.Pool, error) {
	if p := t.Pool(a.pool); p != nil {
		return p, nil
	}
	names := make([]string, len(t.Pools))
	for i, p := range t.Pools {
		names[i] = p.Name
	}
	switch {
	case a.pool != "":
		return nil, fmt.Errorf("there is no pool %q; %s", a.pool, config.Suggest(a.pool, names))
	case len(names) != 1:
		return nil, cli.Usagef("there are %d pools; choose with --pool: %s", len(names), strings.Join(names, ", "))
	}
	return &t.Pools[0], nil
}

// printJSON writes a command's result for --json.
func (*app) printJSON(cmd *cobra.Command, result any) error {
	encoder := json.NewEncoder(cmd.OutOrStdout())
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}

// warn prints a file's warnings to stderr.
func warn(cmd *cobra.Command, warnings config.Problems) {
	for _, w := range warnings {
		w.Message = "warning: " + w.Message
		cmd.PrintErrf("proxyctl: %s\n", w)
	}
}
