package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
	"ringproxy/internal/config"
	"ringproxy/internal/secret"
	"ringproxy/internal/tools/release"
	"ringproxy/router"
)

const (
	leavingSteps = `nothing was changed. To leave:
  1. Wait until proxyctl status shows no move and no problem.
  2. Save the topology: proxyctl export > ringproxy.yaml
  3. Move the clients off the proxies, and stop every proxy for good.
  4. Run: proxyctl release --config ringproxy.yaml`
	finishingSteps = "nothing was changed. Start the proxies again, wait until proxyctl status shows no move and no problem, " +
		"export the topology, stop them, and repeat this command with that file"
	purgingSteps = "Proxies without a --data-dir forget an ejection, so with those, empty that node's server instead. " +
		"If no node was ejected, the copies are strays, which proxyctl strays --delete erases while the proxies run"
)

func (a *app) releaseCommand() *cobra.Command {
	var file string
	var dryRun, yes bool
	cmd := &cobra.Command{
		Use:   "release --config FILE",
		Short: "Take the proxies' own keys and replication user off the servers",
		Long: `For those who stop using ringproxy. Once every proxy has stopped, delete the keys
that start with ` + router.ReservedPrefix + ` from the servers of a topology file, have replicas log
in as the pool does, and remove the user ` + router.ReplicationUser + `. No other key is
touched. It talks to the servers itself, so run it where they can be reached.`,
		Example: `  proxyctl export > ringproxy.yaml     # then stop every proxy
  proxyctl release --config ringproxy.yaml --dry-run`,
		Args: cli.Args(),
		RunE: a.live(func(cmd *cobra.Command, client *api.Client, _ []string) error {
			if err := a.refusePool(cmd); err != nil {
				return err
			} else if file == "" {
				return cli.Usagef("give --config, since release works once the proxies have stopped; %s", leavingSteps)
			}
			switch err := a.release(cmd, client, file, dryRun, yes); {
			case errors.Is(err, release.ErrInUse):
				return fmt.Errorf("%w\n%s", err, leavingSteps)
			case errors.Is(err, release.ErrEjected):
				return fmt.Errorf("%w\n%s.\n%s", err, finishingSteps, purgingSteps)
			case errors.Is(err, release.ErrUnfinished):
				return fmt.Errorf("%w\n%s", err, finishingSteps)
			default:
				return err
			}
		}),
	}
	cmd.Flags().StringVar(&file, "config", "", "topology `file` whose servers are to be released")
	cmd.Flags().BoolVar(&dryRun, "dry-run", false, "make every check and show what would go, but change nothing")
	cmd.Flags().BoolVarP(&yes, "yes", "y", false, "do not ask for confirmation")
	return cmd
}

func (a *app) release(cmd *cobra.Command, client *api.Client, file string, dryRun, yes bool) error {
	t, _, err := config.Load(file) // its warnings are about serving it
	if err == nil {
		err = vetBackendPasswords(&t, file)
	}
	if err == nil {
		err = vetNotServed(cmd.Context(), client, &t)
	}
	if err != nil {
		return err
	}
	cmd.PrintErrf("proxyctl: making sure that the proxies have stopped, which can take %v\n", router.OwnerSilence)
	job, err := release.Inspect(cmd.Context(), &t)
	if err != nil {
		return err
	}
	report := job.Preview()
	if !dryRun && !yes && report.Changes() {
		if err := agree(cmd, strings.Join(releaseLines(report), "\n")); err != nil {
			return err
		}
	}
	if !dryRun {
		if report, err = job.Run(cmd.Context(), slog.New(slog.DiscardHandler)); err != nil {
			return err
		}
	}
	if a.json {
		return errors.Join(a.printJSON(cmd, report), incomplete(report))
	}
	fmt.Fprintln(cmd.OutOrStdout(), strings.Join(releaseLines(report), "\n"))
	if report.Complete && !report.Changes() {
		fmt.Fprintln(cmd.OutOrStdout(), "nothing to do")
	}
	return incomplete(report)
}

func vetBackendPasswords(t *router.Topology, file string) error {
	for _, pool := range t.Pools {
		if pool.BackendPassword == secret.Mask {
			return fmt.Errorf("%s: pool %q: backend_password is masked; write the password there, or ${NAME} or ${file:PATH}", file, pool.Name)
		} else if _, err := secret.Resolve(pool.BackendPassword); err != nil {
			return fmt.Errorf("%s: pool %q: backend_password: %w", file, pool.Name, err)
		}
	}
	return nil
}

// vetNotServed fails if a proxy at --addr uses the servers. That none answers is what is hoped for.
func vetNotServed(ctx context.Context, client *api.Client, t *router.Topology) error {
	client.LeaderWait = 0
	running, err := client.Topology(ctx)
	if err == nil {
		return release.VetRunning(t, &running)
	}
	if refusal, ok := errors.AsType[*api.Error](err); ok && (refusal.Code == api.Unauthorized || refusal.Code == api.Forbidden) {
		return fmt.Errorf("a proxy runs at --addr, and will not say whether it uses these servers: %w\nnothing was changed; stop it, or give a token or the secret", err)
	}
	return ctx.Err()
}

func releaseLines(r release.Report) (lines []string) {
	tense := func(done, planned string) string {
		if r.DryRun {
			return planned
		}
		return done
	}
	for _, s := range r.Servers {
		if s.Error != "" {
			failure := "not reached"
			if s.Refused {
				failure = "refuses to be looked at"
			}
			lines = append(lines, fmt.Sprintf("server %s: %s, so nothing is changed there: %s", s.Addr, failure, s.Error))
			continue
		}
		var acts []string
		if s.Keys > 0 {
			acts = append(acts, tense("deleted ", "delete ")+keys(int64(s.Keys))+" of the proxies' own")
		}
		if s.Login {
			acts = append(acts, "set masteruser and masterauth to the pool's backend login")
		}
		if s.User {
			acts = append(acts, tense("removed", "remove")+" the user "+router.ReplicationUser)
		}
		if !s.Changes() && len(s.Left) == 0 {
			acts = append(acts, "has nothing of the proxies'")
		}
		if len(acts) > 0 {
			lines = append(lines, fmt.Sprintf("server %s (%s): %s", s.Addr, s.Role, strings.Join(acts, "; ")))
		}
		for _, left := range s.Left {
			lines = append(lines, fmt.Sprintf("server %s (%s): %s %s", s.Addr, s.Role, tense("left", "leave"), left))
		}
	}
	for _, warning := range r.Warnings {
		lines = append(lines, "warning: "+warning)
	}
	return lines
}

// incomplete names the servers that still have, or may have, something of the proxies'.
func incomplete(r release.Report) (err error) {
	var unreached, refusing, partial []string
	for _, s := range r.Servers {
		switch {
		case s.Refused:
			refusing = append(refusing, s.Addr)
		case s.Error != "":
			unreached = append(unreached, s.Addr)
		case len(s.Left) > 0:
			partial = append(partial, s.Addr)
		}
	}
	if unreached != nil {
		err = fmt.Errorf("could not reach %s", strings.Join(unreached, ", "))
	}
	if refusing != nil {
		err = errors.Join(err, fmt.Errorf("was refused by %s", strings.Join(refusing, ", ")))
	}
	if partial != nil {
		err = errors.Join(err, fmt.Errorf("something stays on %s", strings.Join(partial, ", ")))
	}
	if err != nil {
		err = fmt.Errorf("%w\nremove the cause and run the command again, which does only the rest", err)
	}
	return err
}
