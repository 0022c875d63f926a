package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/erase"
	"ringproxy/internal/shell"
	"ringproxy/router"
)

func (a *app) dryRun(cmd *cobra.Command, client *api.Client, change api.Change) error {
	p, err := client.Estimate(cmd.Context(), change)
	if err == nil {
		err = p.VetLeader(change)
	}
	if err != nil {
		return err
	}
	for _, e := range p.Estimates {
		if !p.Checked {
			e.Warnings = append(e.Warnings, api.EarlierRelease+", so this shows neither strays nor whether the keys fit")
		}
		printWarnings(cmd, e.Pool, e.Warnings)
	}
	refusal := foreseenRefusal(p, change)
	if a.json {
		return errors.Join(a.printJSON(cmd, p), refusal)
	}
	out := newTable(cmd.OutOrStdout())
	if !change.ErasesStrays() {
		p.StrayKeys = nil // the refusal has them
	}
	printPlan(out, p, change)
	for _, e := range p.Estimates {
		printEstimate(out, e, change.Cold)
	}
	if len(p.Changes) > 0 && refusal == nil {
		fmt.Fprintf(out, "\nNothing was changed. To make exactly this change, run:\n  %s\n", checkedCommand(os.Args, p.Version))
	}
	return errors.Join(out.Flush(), refusal)
}

func printEstimate(out io.Writer, e api.Estimate, cold bool) {
	fate := "move"
	if cold {
		fate = "be lost"
	}
	counted := fmt.Sprintf("%s of %s (%.1f%%)", humanize.Comma(e.Moving), keys(e.Keys), 100*float64(e.Moving)/float64(max(e.Keys, 1)))
	if e.Uncounted && cold {
		fmt.Fprintf(out, "\npool %s: an unknown number of keys would be lost, and on the servers that answer, %s\n", e.Pool, counted)
	} else {
		fmt.Fprintf(out, "\npool %s: %s would %s\n", e.Pool, counted, fate)
	}
	fmt.Fprint(out, "  NODE\tADDRESS\tKEYS\tGIVES\tRECEIVES\tBYTES\tPEAK\tAFTER\tLIMIT\n")
	for _, s := range e.Servers {
		has, gives := humanize.Comma(s.Keys), humanize.Comma(s.Gives)
		if s.Unreachable {
			has, gives = "unreachable", "?"
		}
		fmt.Fprintf(out, "  %s\t%s\t%s\t%s\t%s\t%s\n", s.Node, s.Addr, has, gives, humanize.Comma(s.Receives), outlookCells(s.Memory))
	}
}

func outlookCells(o *router.Outlook) string {
	if o == nil {
		return "?\t?\t?\t?"
	}
	size := func(n int64) string { return humanize.IBytesN(uint64(max(n, 0)), 3) }
	limit := size(o.Limit)
	if o.Limit == 0 {
		limit = "none"
	} else if o.Short {
		limit += ", too small"
	}
	return strings.Join([]string{size(o.Bytes), size(o.Peak), size(o.After), limit}, "\t")
}

// foreseenRefusal says why a change whose keys were counted would be refused or stopped.
func foreseenRefusal(counted api.Plan, change api.Change) (err error) {
	if len(counted.StrayKeys) > 0 && !change.ErasesStrays() {
		err = errors.New("the move would stop, since it has found strays")
		for _, strays := range counted.StrayKeys {
			err = errors.Join(err, fmt.Errorf("pool %s: %v", strays.Pool, strays))
		}
		err = errors.Join(err, errors.New(erase.StraysAdvice))
	}
	for _, e := range counted.Estimates {
		if e.NoRoom != "" {
			err = errors.Join(err, fmt.Errorf("pool %s: %s", e.Pool, e.NoRoom))
		}
	}
	return err
}

var dryRunFlag = regexp.MustCompile(`^--dry-run(=.*)?$`)

// checkedCommand turns the arguments of a dry run into the shell command that
// makes the change, provided that the topology is still at version.
func checkedCommand(args []string, version uint64) string {
	var words []string
	check := []string{"--if-version", fmt.Sprint(version)}
	for _, arg := range args {
		if dryRunFlag.MatchString(arg) {
			words, check = append(words, check...), nil
		} else {
			words = append(words, arg)
		}
	}
	return shell.Line(words...)
}
