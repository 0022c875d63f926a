package main

import (
	"bytes"

	"github.com/spf13/cobra"

	"ringproxy/internal/cli"
	"ringproxy/internal/config"
	"ringproxy/internal/secret"
)

func (a *app) exportCommand() *cobra.Command {
	var file string
	cmd := &cobra.Command{
		Use:   "export",
		Short: "Print the running topology, or a nutcracker.yml, as a topology file",
		Long: `Print the running topology as a topology file, or with --config convert a file
offline. Every key keeps its place. Literal passwords are masked, and apply leaves
a masked password as it is.`,
		Example: `  proxyctl export > ringproxy.yaml
  proxyctl export --config configs/nutcracker.yml > ringproxy.yaml`,
		Args: cli.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error { return a.export(cmd, file) },
	}
	cmd.Flags().StringVar(&file, "config", "", "`file` to convert, in place of the running topology")
	return cmd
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
