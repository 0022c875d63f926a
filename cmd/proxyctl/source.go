package main

import (
	"github.com/spf13/cobra"

	"ringproxy/internal/cli"
	"ringproxy/internal/config"
	"ringproxy/router"
)

// sourcePool returns the chosen pool of a topology file.
func (a *app) sourcePool(_ *cobra.Command, file string) (*router.Pool, error) {
	if file == "" {
		return nil, cli.Usagef("name a topology file with --config")
	}
	t, _, err := config.Load(file)
	if err != nil {
		return nil, err
	}
	return a.choosePool(&t)
}
