package main

import (
	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
	"ringproxy/internal/shell"
)

func (a *app) abortCommand() *cobra.Command {
	var id string
	cmd := &cobra.Command{
		Use:   "abort",
		Short: "Stop a move, leaving every key where it was",
		Long: `Stop a pool's move and delete the copies that it has made. A move that has
switched to the new placement cannot be aborted.`,
		Example: `  proxyctl abort --pool redis
  proxyctl abort --pool redis --move 3-5e1f09a2     # and not a later one`,
		Args: cli.Args(),
		RunE: a.live(func(cmd *cobra.Command, client *api.Client, _ []string) error {
			if id == "" && cmd.Flags().Changed("move") {
				return cli.Usagef("--move is empty; give a move's id, or leave it out to abort the present one")
			}
			return a.abort(cmd, client, id)
		}),
	}
	cmd.Flags().StringVar(&id, "move", "", "abort only the move with this `id`, which status --json gives")
	return cmd
}

// abortLine returns the command that aborts m.
func abortLine(m api.Move) string {
	words := []string{"proxyctl", "abort", "--pool", m.Pool}
	if m.ID != "" {
		words = append(words, "--move", m.ID)
	}
	return shell.Line(words...)
}

// abort stops the move with that id, or else the present one. It names that one
// too, so that a request which has to be repeated cannot stop the next.
func (a *app) abort(cmd *cobra.Command, client *api.Client, id string) error {
	ctx := cmd.Context()
	pool, err := a.livePool(cmd, client)
	if err != nil {
		return err
	}
	if id == "" {
		if present, err := client.Move(ctx, pool.Name); err == nil {
			id = present.ID
		}
	}
	var outcome api.Outcome
	if id != "" {
		outcome, err = client.AbortMove(ctx, pool.Name, id)
	} else {
		outcome, err = client.Abort(ctx, pool.Name)
	}
	if err != nil {
		return err
	}
	if outcome.Changed {
		// The next change can start only when the copies are gone.
		m, err := client.Move(ctx, pool.Name)
		if err == nil && m.Outcome == aborted {
			_, err = follow(cmd, client, m)
		}
		if err != nil {
			return err
		}
	}
	return a.printOutcome(cmd, outcome)
}
