package main

import (
	"context"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
)

const (
	shortestInterval = 500 * time.Millisecond
	// plainRows is the length of each list where there is no screen to fit.
	plainRows = 10

	// The other screen, with no cursor and no wrapping of long lines, and back.
	enterScreen = "\x1b[?1049h\x1b[?25l\x1b[?7l"
	leaveScreen = "\x1b[?7h\x1b[?25h\x1b[?1049l"
	cursorHome  = "\x1b[H"
	eraseLine   = "\x1b[2K"
	eraseBelow  = "\x1b[J"
	controlC    = "\x03"
)

func (a *app) topCommand() *cobra.Command {
	var interval time.Duration
	var count int
	cmd := &cobra.Command{
		Use:   "top",
		Short: "Watch the cluster's traffic, hot keys, slow requests and events",
		Long: `Show what all the proxies together are doing. On a terminal the view is redrawn
until q or Ctrl-C. Elsewhere, or with --json, it is printed once, or --count times.`,
		Example: "  proxyctl top\n  proxyctl top --pool sessions --count 5 --interval 10s > top.txt",
		Args:    cli.Args(),
	}
	cmd.Flags().DurationVar(&interval, "interval", time.Second, "time between views")
	cmd.Flags().IntVarP(&count, "count", "n", 0, "print this many views one after another, and stop")
	cmd.RunE = a.live(func(cmd *cobra.Command, client *api.Client, _ []string) error {
		if interval < shortestInterval || count < 0 {
			return cli.Usagef("--interval is at least %v, and --count cannot be negative", shortestInterval)
		}
		if a.pool != "" {
			if _, err := a.livePool(cmd, client); err != nil {
				return err
			}
		}
		if count == 0 && !a.json && isTerminal(cmd.OutOrStdout()) {
			return a.watch(cmd.Context(), client, interval)
		}
		return a.printViews(cmd, client, max(count, 1), interval)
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

func (a *app) printViews(cmd *cobra.Command, client *api.Client, count int, interval time.Duration) error {
	for i := range count {
		if i > 0 {
			time.Sleep(interval)
		}
		view, err := a.view(cmd.Context(), client)
		if err == nil && a.json {
			err = a.printJSON(cmd, view)
		} else if err == nil {
			_, err = fmt.Fprintln(cmd.OutOrStdout(), drawView(view, plainRows))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// watch redraws the terminal. Once it has shown a view it outlasts any outage,
// which is when it is wanted most.
func (a *app) watch(ctx context.Context, client *api.Client, interval time.Duration) error {
	view, err := a.view(ctx, client)
	if err != nil {
		return err
	}
	ctx, quit := signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM)
	defer quit()
	if cooked, err := term.MakeRaw(int(os.Stdin.Fd())); err == nil {
		defer func() { _ = term.Restore(int(os.Stdin.Fd()), cooked) }()
		go func() { awaitQuitKey(os.Stdin); quit() }()
	}
	fmt.Print(enterScreen)
	defer fmt.Print(leaveScreen)
	resized := make(chan os.Signal, 1)
	signal.Notify(resized, syscall.SIGWINCH)
	client.LeaderWait = 0
	for notice, ticks := "", time.Tick(interval); ; {
		_, height, _ := term.GetSize(int(os.Stdout.Fd()))
		fmt.Print(cursorHome, eraseLine, strings.Join(fitView(view, notice, height), "\r\n"+eraseLine), eraseBelow)
		select {
		case <-ctx.Done():
			return nil
		case <-resized:
		case <-ticks:
			if next, err := a.view(ctx, client); err == nil {
				view, notice = next, ""
			} else if ctx.Err() == nil {
				notice = "STALE: " + printable(err.Error()) + "\n"
			}
		}
	}
}

func awaitQuitKey(keyboard io.Reader) {
	for key := make([]byte, 1); !strings.ContainsAny(string(key), "qQ"+controlC); {
		if _, err := keyboard.Read(key); err != nil {
			return
		}
	}
}

// fitView returns the lines of a view, with its lists as long as a screen has
// room for. A height of 0 is unknown.
func fitView(view api.Live, notice string, height int) (lines []string) {
	for rows := 2 * plainRows; rows > 0; rows-- {
		lines = strings.Split(strings.TrimSuffix(notice+drawView(view, rows), "\n"), "\n")
		if height == 0 || len(lines) <= height {
			return lines
		}
	}
	return append(lines[:height-1], "... more below: use --pool, a taller window, or --count 1")
}
