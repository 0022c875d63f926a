package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"sort"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
	"ringproxy/internal/config"
)

const (
	shortestInterval = 500 * time.Millisecond
	// plainRows is the length of each list where there is no screen to fit.
	plainRows = 10
	// mostRows is more than any list has for one pool.
	mostRows = 100

	// The other screen, with no cursor and no wrapping of long lines, and back.
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	cursorHome  = "\x1b[H"
	eraseLine   = "\x1b[2K"
	eraseBelow  = "\x1b[J"
	reverse     = "\x1b[7m"
	plain       = "\x1b[m"
	controlC    = "\x03"
)

func (a *app) topCommand() *cobra.Command {
	var interval time.Duration
	var count int
	var show string
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Watch the cluster's nodes, busiest clients and commands, slow requests and hot keys",
		Long: `Show what all the proxies together are doing. On a terminal the view is redrawn
until q or Ctrl-C, and the keys 1 to 8 give one list the whole screen. Elsewhere, or with
--json, it is printed once, or --count times.`,
		Example: "  proxyctl top\n  proxyctl top --show clients\n  proxyctl top --pool sessions --count 5 --interval 10s > top.txt",
		Args:    cli.Args(),
	}
	cmd.Flags().DurationVar(&interval, "interval", time.Second, "time between views")
	cmd.Flags().IntVarP(&count, "count", "n", 0, "print this many views one after another, and stop")
	var names []string
	for _, s := range sections {
		names = append(names, s.name)
	}
	cmd.Flags().StringVar(&show, "show", "", "only this `list`, in full: "+strings.Join(names, ", "))
	cmd.RunE = a.live(func(cmd *cobra.Command, client *api.Client, _ []string) error {
		if interval < shortestInterval || count < 0 {
			return cli.Usagef("--interval is at least %v, and --count cannot be negative", shortestInterval)
		}
		d := drawing{only: allSections, rows: plainRows}
		if show != "" {
			if d.only, d.rows = slices.Index(names, show), mostRows; d.only < 0 {
				return cli.Usagef("--show has no list %q; %s", show, config.Suggest(show, names))
			} else if a.json {
				return cli.Usagef("--json has every list; leave out --show")
			}
		}
		if a.pool != "" {
			if _, err := a.livePool(cmd, client); err != nil {
				return err
			}
		}
		if count == 0 && !a.json && isTerminal(cmd.OutOrStdout()) {
			return a.watch(cmd.Context(), client, d, interval)
		}
		return a.printViews(cmd, client, d, max(count, 1), interval)
	})
	return cmd
}

// view returns the live view of the pools that the flags choose.
func (a *app) view(ctx context.Context, client *api.Client) (api.Live, error) {
	view, err := client.Live(ctx)
	if a.pool != "" {
		view.Pools = slices.DeleteFunc(view.Pools, func(p api.PoolTraffic) bool { return p.Name != a.pool })
		view.Status.Pools = slices.DeleteFunc(view.Status.Pools, func(p api.Pool) bool { return p.Name != a.pool })
	}
	return view, err
}

func (a *app) printViews(cmd *cobra.Command, client *api.Client, d drawing, count int, interval time.Duration) error {
	for i := range count {
		if i > 0 {
			time.Sleep(interval)
		}
		view, err := a.view(cmd.Context(), client)
		if err == nil && a.json {
			err = a.printJSON(cmd, view)
		} else if err == nil {
			d.Live = view
			_, err = fmt.Fprint(cmd.OutOrStdout(), strings.Join(d.lines(), "\n"), "\n\n")
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// watch redraws the terminal. Once it has shown a view it outlasts any outage,
// which is when it is wanted most.
func (a *app) watch(ctx context.Context, client *api.Client, d drawing, interval time.Duration) (err error) {
	if d.Live, err = a.view(ctx, client); err != nil {
		return err
	}
	ctx, quit := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer quit()
	chosen := make(chan int, 1)
	if cooked, err := term.MakeRaw(int(os.Stdin.Fd())); err == nil {
		defer func() { _ = term.Restore(int(os.Stdin.Fd()), cooked) }()
		go func() { readKeyboard(os.Stdin, chosen); quit() }()
	}
	fmt.Print(enterScreen)
	defer fmt.Print(leaveScreen)
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	client.LeaderWait = 0
	for notice, ticks := "", time.Tick(interval); ; {
		width, height, _ := term.GetSize(int(os.Stdout.Fd()))
		fmt.Print(cursorHome, eraseLine, strings.Join(fitView(d, notice, width, height), "\r\n"+eraseLine), eraseBelow)
		select {
		case <-ctx.Done():
			return nil
		case <-resized:
		case d.only = <-chosen:
		case <-ticks:
			if next, err := a.view(ctx, client); err == nil {
				d.Live, notice = next, ""
			} else if ctx.Err() == nil {
				notice = "STALE: " + oneLine(err.Error())
			}
		}
	}
}

// readKeyboard passes on the latest section that was chosen, until a key that quits.
func readKeyboard(keyboard io.Reader, chosen chan int) {
	for key := make([]byte, 1); !strings.ContainsAny(string(key), "qQ"+controlC); {
		if _, err := keyboard.Read(key); err != nil {
			return
		}
		if only := int(key[0]) - '1'; allSections <= only && only < len(sections) {
			select {
			case <-chosen: // waiting for it to be taken would hold up a q
			default:
			}
			chosen <- only
		}
	}
}

func keyHelp() string {
	help := "0 all"
	for i, s := range sections {
		help += fmt.Sprintf(" %d %s", i+1, s.name)
	}
	return help
}

// fitView returns the lines of a screen, with lists as long as it has room for. A width
// or height of 0 is unknown.
func fitView(d drawing, notice string, width, height int) []string {
	// A list of fewer rows is worth less than blank lines.
	const leastRoomyRows = 3
	var top []string
	if notice != "" {
		top = []string{clip(notice, width)}
	}
	draw := func(rows int) []string {
		d.rows = rows
		return slices.Concat(top, d.lines())
	}
	overflows := func(rows int) bool { return height > 0 && len(draw(rows)) >= height }
	d.width = width
	if d.tight = overflows(leastRoomyRows); overflows(1) {
		return append(draw(1)[:height-1], clip("MORE: "+keyHelp(), width))
	}
	rows := sort.Search(cmp.Or(height, plainRows), func(rows int) bool { return overflows(rows + 1) })
	return append(draw(rows), clip(keyHelp()+" q quit", width))
}
