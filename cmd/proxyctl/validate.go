package main

import (
	"errors"
	"fmt"

	"github.com/dustin/go-humanize/english"
	"github.com/spf13/cobra"

	"ringproxy/internal/cli"
	"ringproxy/internal/config"
)

// validation is the result of validate --json.
type validation struct {
	Valid    bool            `json:"valid"`
	Errors   config.Problems `json:"errors"`
	Warnings config.Problems `json:"warnings"`
}

func (a *app) validateCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "validate FILE",
		Short: "Check a topology file or a nutcracker.yml, offline",
		Long: `Check a topology file or a nutcracker.yml as a proxy would, and list every
problem with its line. Warnings alone do not make it fail.`,
		Example: "  proxyctl validate configs/redis.yaml",
		Args:    cli.Args("FILE"),
		RunE:    func(cmd *cobra.Command, args []string) error { return a.validate(cmd, args[0]) },
	}
}

func (a *app) validate(cmd *cobra.Command, file string) error {
	t, warnings, err := config.Load(file)
	if a.json {
		problems, parsed := errors.AsType[config.Problems](err)
		if err != nil && !parsed {
			problems = config.Problems{{File: file, Message: err.Error()}}
		}
		none := config.Problems{}
		return errors.Join(err, a.printJSON(cmd, validation{err == nil, append(none, problems...), append(none, warnings...)}))
	}
	if warn(cmd, warnings); err != nil {
		return err
	}
	report := file + " is valid\n"
	for _, p := range t.Pools {
		report += fmt.Sprintf("  %s: %s on %s, %s, %s with %s\n",
			p.Name, p.Protocol, p.Listen, english.Plural(len(p.Nodes), "node", ""), p.Distribution, p.Hash)
	}
	_, err = fmt.Fprint(cmd.OutOrStdout(), report)
	return err
}
