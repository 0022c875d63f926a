package main

import (
	"bytes"
	"strings"

	"github.com/spf13/cobra"

	"ringproxy/internal/cli"
	"ringproxy/internal/config"
	"ringproxy/internal/secret"
	"ringproxy/router"
)

func (a *app) exportCommand() *cobra.Command {
	var file, format string
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Print the running topology as a topology file or a nutcracker.yml",
		Long: `Print the running topology as a topology file, or with --config convert a file
offline. Every key keeps its place. Literal passwords are masked, and apply leaves
a masked password as it is.

--format nutcracker writes the file for Twemproxy. It refuses a pool whose keys
Twemproxy would miss or leave less protected, and says what to change first.`,
		Example: `  proxyctl export > ringproxy.yaml
  proxyctl export --config configs/nutcracker.yml > ringproxy.yaml
  proxyctl export --format nutcracker > nutcracker.yml`,
		Args: cli.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch strings.ToLower(format) {
			case "ringproxy":
				return a.export(cmd, file)
			case "nutcracker", "twemproxy":
				return a.exportNutcracker(cmd, file)
			}
			return cli.Usagef("--format is %q; use ringproxy or nutcracker", format)
		},
	}
	cmd.Flags().StringVar(&file, "config", "", "`file` to convert, in place of the running topology")
	cmd.Flags().StringVar(&format, "format", "ringproxy", "`kind` of file to write: ringproxy or nutcracker")
	return cmd
}

func (a *app) exportNutcracker(cmd *cobra.Command, file string) error {
	if a.json {
		return cli.Usagef("a nutcracker.yml is not JSON; leave out --json or --format")
	}
	t, warnings, err := a.sourceTopology(cmd, file)
	if warn(cmd, warnings); err != nil {
		return err
	}
	if a.pool != "" {
		pool, err := a.choosePool(&t)
		if err != nil {
			return err
		}
		t.Pools = []router.Pool{*pool}
	}
	text, warnings, err := config.ExportNutcracker(t)
	if warn(cmd, warnings); err != nil {
		return err
	}
	_, err = cmd.OutOrStdout().Write(text)
	return err
}

func (a *app) export(cmd *cobra.Command, file string) error {
	if err := a.refusePool(cmd); err != nil {
		return err
	}
	t, warnings, err := a.sourceTopology(cmd, file)
	if warn(cmd, warnings); err != nil {
		return err
	}
	if a.json {
		return a.printJSON(cmd, config.Masked(t))
	}
	text, err := config.Export(t)
	if err != nil {
		return err
	}
	if file != "" && bytes.Contains(text, []byte(secret.Mask)) {
		cmd.PrintErrf("proxyctl: before serving the result, replace each %s with the password, ${VARIABLE} or ${file:PATH}\n", secret.Mask)
	}
	_, err = cmd.OutOrStdout().Write(text)
	return err
}
