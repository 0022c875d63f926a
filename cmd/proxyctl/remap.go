package main

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"ringproxy/internal/cli"
	"ringproxy/internal/tools/remap"
	"ringproxy/ring"
)

// generatedKeys keeps the sampling error of a share under a tenth of a percent.
const generatedKeys = 1_000_000

type remapFlags struct {
	config, keys string
	add, remove  []string
	weight       int
}

func (a *app) remapCommand() *cobra.Command {
	var f remapFlags
	cmd := &cobra.Command{
		Use:   "remap --add NAME | --remove NAME",
		Short: "Measure how many keys a change of nodes would move",
		Long: `For each distribution, show the share of keys that adding or removing nodes
would move, beside the least possible share, and how evenly the keys would then
be spread. Nothing is changed.`,
		Example: `  proxyctl remap --config configs/redis.yaml --add d
  proxyctl remap --config configs/redis.yaml --remove a --keys keys.txt`,
		Args: cli.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error { return a.remap(cmd, f) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.config, "config", "", "topology `file` to use in place of the running topology")
	flags.StringArrayVar(&f.add, "add", nil, "`name` of a node to add; may be repeated")
	flags.StringArrayVar(&f.remove, "remove", nil, "`name` of a node to remove; may be repeated")
	flags.IntVar(&f.weight, "weight", 1, "weight of each added node")
	flags.StringVar(&f.keys, "keys", "", "`file` of real keys, one a line, or - for stdin (default: a million generated keys)")
	return cmd
}

func (a *app) remap(cmd *cobra.Command, f remapFlags) error {
	switch {
	case len(f.add)+len(f.remove) == 0:
		return cli.Usagef("say what changes, with --add NAME or --remove NAME")
	case f.weight < 1 || f.weight > ring.MaxWeight:
		return cli.Usagef("--weight is %d; use 1 to %d", f.weight, ring.MaxWeight)
	case len(f.add) == 0 && cmd.Flags().Changed("weight"):
		return cli.Usagef("--weight goes with --add")
	}
	pool, err := a.sourcePool(cmd, f.config)
	if err != nil {
		return err
	}
	nodes, err := remap.Edit(pool, f.add, f.remove, f.weight)
	if err != nil {
		return err
	}
	keys := remap.Generated(generatedKeys)
	if f.keys == "-" {
		keys = readKeys(cmd, cmd.InOrStdin())
	} else if f.keys != "" {
		file, err := os.Open(f.keys)
		if err != nil {
			return err
		}
		defer func() { _ = file.Close() }()
		keys = readKeys(cmd, file)
	}
	report, err := remap.Measure(pool, nodes, keys)
	if err != nil {
		return err
	}
	if a.json {
		return a.printJSON(cmd, report)
	}
	_, err = fmt.Fprint(cmd.OutOrStdout(), remap.Text(report))
	return err
}
