package main

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
	"ringproxy/router"
)

func (a *app) statusCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "status",
		Short: "Show the proxies, pools and nodes, and what is wrong with them",
		Long: `Show the cluster as the first proxy that answers sees it, and each problem with
its remedy. It works without a leader, and succeeds even if there are problems.
Advice, such as a prefix that is worth keeping on one node, needs no action.`,
		Example: "  proxyctl status\n  proxyctl --json status",
		Args:    cli.Args(),
		RunE:    a.live(a.status),
	}
}

func (a *app) status(cmd *cobra.Command, client *api.Client, _ []string) error {
	if a.pool != "" {
		if _, err := a.livePool(cmd, client); err != nil {
			return err
		}
	}
	status, err := client.Status(cmd.Context())
	if err != nil {
		return err
	}
	status.Pools = slices.DeleteFunc(status.Pools, func(p api.Pool) bool { return a.pool != "" && p.Name != a.pool })
	status.Advice = slices.DeleteFunc(status.Advice, func(advice api.Advice) bool { return a.pool != "" && advice.Pool != a.pool })
	if a.json {
		return a.printJSON(cmd, status)
	}
	out := newTable(cmd.OutOrStdout())
	printProxies(out, status)
	for _, pool := range status.Pools {
		printPool(out, pool)
	}
	if status.Upgrade != "" {
		fmt.Fprintf(out, "\nUpgrade: %s\n", printable(status.Upgrade))
	}
	printAdvice(out, status.Advice)
	if len(status.Problems) == 0 {
		fmt.Fprint(out, "\nNo problems.\n")
	}
	printProblems(out, status.Problems)
	return out.Flush()
}

func printAdvice(out io.Writer, advice []api.Advice) {
	for _, a := range advice {
		fmt.Fprintf(out, "\nAdvice:  %s\n", printable(a.Advice))
		for _, step := range a.Steps {
			fmt.Fprintf(out, "Step:    %s\n", printable(step))
		}
	}
}

func printProblems(out io.Writer, problems []api.Problem) {
	for _, p := range problems {
		fmt.Fprintf(out, "\nProblem: %s\nRemedy:  %s\n", printable(p.Problem), printable(p.Remedy))
	}
}

// printable keeps a server's words from commanding the terminal.
func printable(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsGraphic(r) || r == '\n' {
			return r
		}
		return ' '
	}, text)
}

func newTable(out io.Writer) *tabwriter.Writer { return tabwriter.NewWriter(out, 0, 0, 2, ' ', 0) }

func printProxies(out io.Writer, s api.Status) {
	fmt.Fprintf(out, "proxy %s, ringproxy %s, topology version %d\n", s.ID, s.Release, s.Version)
	if s.VIP != nil && s.VIP.Holder != "" {
		fmt.Fprintf(out, "VIP %s on %s\n", s.VIP.Address, s.VIP.Holder)
	} else if s.VIP != nil {
		fmt.Fprintf(out, "VIP %s, holder unknown\n", s.VIP.Address)
	}
	if len(s.Proxies) == 1 && s.Proxies[0].Peer == "" {
		return
	}
	fmt.Fprint(out, "\n  PROXY\tPEER\tROLE\tSTATE\n")
	for _, p := range s.Proxies {
		role, state := "follower", "out of touch"
		if p.ID == s.Leader {
			role = "leader"
		} else if p.Voter {
			role = "voter"
		}
		if s.Leader == "" {
			state = "unknown"
		} else if p.InTouch {
			state = fmt.Sprint("at version ", p.Version)
		}
		fmt.Fprintf(out, "  %s\t%s\t%s\t%s\n", p.ID, p.Peer, role, state)
	}
}

func printPool(out io.Writer, p api.Pool) {
	fmt.Fprintf(out, "\npool %s: %s on %s, %s with %s\n", p.Name, p.Protocol, p.Listen, p.Distribution, p.Hash)
	if p.Protocol == string(router.RedisCluster) {
		printRedisCluster(out, p)
		return
	}
	fmt.Fprint(out, "  NODE\tADDRESS\tWEIGHT\tMEMORY\tEVICTIONS\tSTATE\n")
	for _, n := range p.Nodes {
		state := []string{"down"}
		if n.Up {
			state[0] = "up"
		}
		if n.Drained() {
			state = append(state, "drained")
		}
		if n.Ejected {
			state = append(state, "ejected")
		}
		fmt.Fprintf(out, "  %s\t%s\t%d\t%s\t%s\n", n.Name, n.Addr, n.Weight, memoryCells(n), strings.Join(state, ", "))
		for _, replica := range n.Replicas {
			state := "not in sync"
			if slices.Contains(n.InSync, replica) {
				state = "in sync"
			} else if slices.Contains(n.SetAside, replica) {
				state = "set aside"
			}
			fmt.Fprintf(out, "  \t%s\t\t\t\treplica, %s\n", replica, state)
		}
	}
	if p.Move != nil && !p.Move.Done() {
		fmt.Fprintf(out, "  move under way: %s\n", progressLine(*p.Move))
	} else if p.Move != nil {
		printLastMove(out, *p.Move)
	}
}

// memoryCells returns a node's MEMORY and EVICTIONS, with "?" for what is not known.
func memoryCells(n api.Node) string {
	size := func(bytes *int64) string { return humanize.IBytes(uint64(max(*bytes, 0))) }
	memory, evictions := "?", "?"
	switch used, limit := n.MemoryUsed, n.MemoryLimit; {
	case used == nil:
	case limit == nil:
		memory = size(used) + " of ?"
	case *limit == 0:
		memory = size(used) + ", no limit"
	default:
		memory = fmt.Sprintf("%s of %s (%.0f%%)", size(used), size(limit), 100*float64(*used)/float64(*limit))
	}
	if n.Evictions != nil {
		evictions = humanize.Comma(*n.Evictions)
	}
	return memory + "\t" + evictions
}
