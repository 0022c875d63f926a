package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
	"ringproxy/internal/config"
)

// changeFlags are the flags that all changes share.
type changeFlags struct {
	api.Change
	maxPause    time.Duration
	ifVersion   uint64
	dryRun, yes bool
}

// takeOverFlag is a switch that explains itself to someone who gives it a
// cluster's name, as ringproxy serve takes.
type takeOverFlag bool

func (f *takeOverFlag) String() string   { return strconv.FormatBool(bool(*f)) }
func (f *takeOverFlag) Type() string     { return "bool" }
func (f *takeOverFlag) IsBoolFlag() bool { return true }

func (f *takeOverFlag) Set(text string) error {
	on, err := strconv.ParseBool(text)
	if err != nil {
		return errors.New("only ringproxy serve takes a cluster's name; pass --take-over alone")
	}
	*f = takeOverFlag(on)
	return nil
}

// changeCommand makes cmd plan, confirm, start and follow the change that
// build returns for its arguments.
func (a *app) changeCommand(cmd *cobra.Command, build func(args []string) (api.Goal, error)) *cobra.Command {
	var f changeFlags
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.BoolVar(&f.dryRun, "dry-run", false, "check the change and count the keys that would move, but change nothing")
	flags.BoolVarP(&f.yes, "yes", "y", false, "do not ask for confirmation")
	flags.Uint64Var(&f.ifVersion, "if-version", 0, "refuse unless the topology still has this `version`, as --dry-run printed it")
	flags.BoolVar(&f.Cold, "cold", false, "copy nothing: the keys that change server are lost")
	flags.BoolVar(&f.Flush, "flush", false, "erase the keys of a new server or replica, after showing them and asking")
	flags.DurationVar(&f.maxPause, "max-pause", 250*time.Millisecond, "the longest that requests for moving keys may be held")
	flags.IntVar(&f.Rate, "rate", 0, "the most `keys` to copy a second (default: no limit)")
	flags.BoolVar(&f.DropBigKeys, "drop-big-keys", false, "lose a key that is too big to copy, rather than fail")
	flags.BoolVar(&f.AllowEviction, "allow-eviction", false, "go ahead although the keys do not fit, so that servers evict some")
	flags.StringVar((*string)(&f.Strays), "strays", "", "`action` for keys on the wrong server: rehome or delete, which show them and ask, or keep")
	flags.VarPF((*takeOverFlag)(&f.TakeOver), "take-over", "", "go ahead on servers that another cluster has marked as its own").NoOptDefVal = "true"

	cmd.RunE = a.live(func(cmd *cobra.Command, client *api.Client, args []string) (err error) {
		if f.maxPause <= 0 || f.Rate < 0 {
			return cli.Usagef("--max-pause and --rate must be above zero")
		}
		if err := f.VetStrays(); err != nil {
			return cli.Usagef("%v", err)
		}
		change := f.Change
		if change.Goal, err = build(args); err != nil {
			return err
		}
		change.MaxPauseMS, change.IfVersion = f.maxPause.Seconds()*1000, f.ifVersion
		if change.Op != api.Apply {
			pool, err := a.livePool(cmd, client)
			if err != nil {
				return err
			}
			change.Pool = pool.Name
		} else {
			running, err := client.Topology(cmd.Context())
			if err != nil {
				return err
			}
			config.InheritUnstated(change.Topology, running)
			config.KeepOldTimeout(change.Topology, running)
		}
		if f.dryRun {
			return a.dryRun(cmd, client, change)
		}
		if err := confirm(cmd, client, &change, f.yes); err != nil {
			return err
		}
		return a.change(cmd, client, change, f.yes)
	})
	return cmd
}

// change makes a change, waits for its moves and prints what they cost.
func (a *app) change(cmd *cobra.Command, client *api.Client, change api.Change, yes bool) error {
	p, err := send(cmd, client, change, yes)
	if err != nil {
		return err
	}
	out := cmd.OutOrStdout()
	if a.json {
		out = io.Discard
	}
	printPlan(out, p, change)
	var failures []error
	for i, m := range p.Moves {
		if m, err = follow(cmd, client, m); err != nil {
			return err
		}
		p.Moves[i] = m
		printReport(out, m)
		switch m.Outcome {
		case switched:
		case aborted:
			failures = append(failures, fmt.Errorf("pool %s: the move was aborted; the placement is unchanged", m.Pool))
		default:
			failures = append(failures, fmt.Errorf("pool %s: the move failed, and the placement is unchanged: %s", m.Pool, m.Error))
		}
	}
	if a.json {
		failures = append(failures, a.printJSON(cmd, p))
	}
	return errors.Join(failures...)
}

func printPlan(out io.Writer, p api.Plan, change api.Change) {
	for _, line := range slices.Concat(p.Notes, p.Changes, api.RiskLines(p.Risks), erasures(p, change)) {
		fmt.Fprintln(out, line)
	}
	if len(p.Changes) == 0 {
		fmt.Fprintln(out, "nothing to do")
	}
}
