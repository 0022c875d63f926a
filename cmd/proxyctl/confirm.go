package main

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

// confirm asks before a destructive change, unless the answer is yes already. It ties
// the change to what it would erase, and to the version that was agreed to.
func confirm(cmd *cobra.Command, client *api.Client, change *api.Change, yes bool) error {
	if yes && !change.Flush && change.Strays == "" && !change.AllowEviction {
		return nil
	}
	p, err := client.Plan(cmd.Context(), *change)
	if err == nil {
		err = p.VetLeader(*change)
	}
	var counted api.Plan
	// Nothing is erased for a move that would then be refused.
	if err == nil && (change.ErasesStrays() || len(p.Erases) > 0 || !yes && (change.Cold || change.Op == api.Together && p.Destructive)) {
		counted, err = client.Estimate(cmd.Context(), *change)
	}
	if err == nil {
		err = foreseenRefusal(counted, *change)
	}
	if change.ErasesStrays() {
		p.StrayKeys = counted.StrayKeys
	}
	if err != nil || !p.Destructive && len(p.StrayKeys) == 0 {
		return err
	}
	if change.Erases, change.StrayKeys = p.Erases, p.StrayKeys; yes {
		// They are named beforehand, in case the change then fails.
		for _, line := range erasures(p, *change) {
			cmd.PrintErrln("proxyctl:", line)
		}
		return nil
	}
	lines := slices.Concat(p.Notes, p.Changes, api.RiskLines(p.Risks), erasures(p, *change))
	if change.Cold {
		lines = append(lines, coldLosses(counted.Estimates)...)
	}
	if change.Op == api.Together {
		lines = append(lines, gatherings(counted.Estimates)...)
	}
	change.IfVersion, change.Confirmed = p.Version, len(p.Risks) > 0
	if err := agree(cmd, strings.Join(lines, "\n")); err != nil || !change.Cold {
		return err
	}
	return checkStillSilent(cmd, client, *change, silentServers(counted))
}

// send makes a change. If the proxies want its risks confirmed, it asks, unless the answer is
// yes already. It confirms no other change, since a proxy of an earlier release refuses the field.
func send(cmd *cobra.Command, client *api.Client, change api.Change, yes bool) (api.Plan, error) {
	p, err := client.Change(cmd.Context(), change)
	refusal, refused := errors.AsType[*api.Error](err)
	if !refused || refusal.Code != api.Unconfirmed {
		return p, err
	}
	if !yes {
		if err := agree(cmd, refusal.Risks()); err != nil {
			return p, err
		}
	}
	change.Confirmed = true
	return client.Change(cmd.Context(), change)
}

func silentServers(counted api.Plan) (addrs []string) {
	for _, e := range counted.Estimates {
		for _, s := range e.Servers {
			if s.Unreachable {
				addrs = append(addrs, s.Addr)
			}
		}
	}
	return addrs
}

// checkStillSilent fails if a server that could not be counted for the question now can be.
func checkStillSilent(cmd *cobra.Command, client *api.Client, change api.Change, silent []string) error {
	if len(silent) == 0 {
		return nil
	}
	counted, err := client.Estimate(cmd.Context(), change)
	if err != nil {
		return err
	}
	still := silentServers(counted)
	for _, addr := range silent {
		if !slices.Contains(still, addr) {
			return fmt.Errorf("server %s answers now, and its keys were not counted; nothing was changed, so run the command again", addr)
		}
	}
	return nil
}

// coldLosses has the number of keys that a cold move would lose, and a line for each of their servers.
func coldLosses(estimates []api.Estimate) (lines []string) {
	for _, e := range estimates {
		if !e.Uncounted {
			lines = append(lines, fmt.Sprintf("pool %s: %s will be lost in all, of %s", e.Pool, keys(e.Moving), keys(e.Keys)))
		}
		for _, s := range e.Servers {
			if s.Unreachable {
				lines = append(lines, fmt.Sprintf("pool %s: %s (node %s) does not answer, so it is not known how many of its keys will be lost", e.Pool, s.Addr, s.Node))
			} else if s.Gives > 0 {
				lines = append(lines, fmt.Sprintf("pool %s: %s on %s (node %s) will be lost", e.Pool, keys(s.Gives), s.Addr, s.Node))
			}
		}
	}
	return append(lines, "nothing is copied, so any key written from now on that changes server is lost too")
}

// gatherings say how many keys a together rule takes from their nodes, and what speaks against it.
func gatherings(estimates []api.Estimate) (lines []string) {
	for _, e := range estimates {
		lines = append(lines, fmt.Sprintf("pool %s: %s would change node, of %s", e.Pool, keys(e.Moving), keys(e.Keys)))
		for _, warning := range e.Warnings {
			lines = append(lines, fmt.Sprintf("pool %s: warning: %s", e.Pool, warning))
		}
	}
	return lines
}

// strayFates say what each action does to the strays that were shown.
var strayFates = map[router.StrayAction]string{
	router.DeleteStrays: "; they will be erased",
	router.RehomeStrays: "; each goes to its owner, or is erased if that has the key. A value that was deleted can return",
}

func erasures(p api.Plan, change api.Change) (lines []string) {
	for _, e := range p.Erases {
		lines = append(lines, e.String())
	}
	for _, strays := range p.StrayKeys {
		lines = append(lines, fmt.Sprintf("pool %s: %v%s", strays.Pool, strays, strayFates[change.Strays]))
	}
	return lines
}

// agree returns nil if the operator says yes to what is about to be done.
func agree(cmd *cobra.Command, what string) error {
	if !isTerminal(cmd.InOrStdin()) {
		return fmt.Errorf("%s\nnothing was changed; pass --yes to go ahead", what)
	}
	cmd.PrintErrf("%s\nGo ahead? [y/N] ", what)
	answer, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
	if answer = strings.ToLower(strings.TrimSpace(answer)); answer != "y" && answer != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}

func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}
