package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"ringproxy/ha/cluster"
	"ringproxy/internal/cli"
)

func recoverCommand() *cobra.Command {
	var dataDir string
	cmd := &cobra.Command{
		Use:   "recover --data-dir DIR",
		Short: "Make one survivor of a lost quorum a cluster of one",
		Long: `Use this only when a majority of the voters is gone for good. Stop every
surviving proxy, run it on the one with the highest topology version, and start
that one as before. The others then join it with an empty data directory.`,
		Example: "  ringproxy recover --data-dir /var/lib/ringproxy",
		Args:    cli.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if dataDir == "" {
				return cli.Usagef("name the stopped proxy's directory with --data-dir")
			}
			t, err := cluster.Recover(dataDir)
			if err != nil {
				return err
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Recovered topology version %d. This proxy is now the only member of its cluster.\n"+
				"Start it as before, then start the others with --join and an empty --data-dir.\n", t.Version)
			return err
		},
	}
	cmd.Flags().StringVar(&dataDir, "data-dir", "", "data `directory` of the stopped proxy")
	return cmd
}
