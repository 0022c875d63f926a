package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"strconv"
	"sync"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"ringproxy/internal/cli"
	"ringproxy/internal/config"
	"ringproxy/internal/tools/nutcracker"
	"ringproxy/router"
)

// run does what the flags ask. Like Twemproxy, it prints only to stderr.
func (f *nutcrackerFlags) run(cmd *cobra.Command) error {
	switch {
	case f.version || f.describe:
		cmd.PrintErrln("This is ringproxy", cli.Version())
		if f.describe {
			cmd.PrintErrln()
			nutcracker.Describe(cmd.ErrOrStderr())
		}
		return nil
	case f.test:
		return f.testConf(cmd)
	case f.daemonize && !nutcracker.IsDaemon():
		return nutcracker.Daemonize()
	}
	log, err := nutcracker.OpenLog(f.output)
	if err != nil {
		return fmt.Errorf("open the log: %w", err)
	}
	logTo(log, log, slog.NewTextHandler)
	log.ObeySignals(cmd.Context())
	for _, warning := range flagWarnings(cmd) {
		slog.Warn(warning)
	}
	if err = f.serve(untilStopped(cmd), log); err != nil && f.output != "" {
		slog.Error("cannot serve", "error", err)
	}
	return err
}

func flagWarnings(cmd *cobra.Command) (warnings []string) {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if why, ignored := ignoredFlags[flag.Name]; ignored {
			warnings = append(warnings, fmt.Sprintf("-%s (--%s) is ignored: %s", flag.Shorthand, flag.Name, why))
		}
	})
	return warnings
}

func (f *nutcrackerFlags) testConf(cmd *cobra.Command) error {
	_, warnings, err := config.Load(f.File)
	for _, warning := range flagWarnings(cmd) {
		cmd.PrintErrln("ringproxy: warning:", warning)
	}
	for _, warning := range warnings {
		cmd.PrintErrln("ringproxy: warning:", warning)
	}
	if err != nil {
		return errors.Join(err, fmt.Errorf("configuration file '%s' syntax is invalid", f.File))
	}
	cmd.PrintErrf("ringproxy: configuration file '%s' syntax is ok\n", f.File)
	return nil
}

func (f *nutcrackerFlags) serve(stopped context.Context, log *nutcracker.Log) (err error) {
	addr := net.JoinHostPort(f.statsAddr, strconv.Itoa(f.statsPort))
	port, err := net.Listen(router.ListenNetwork(addr), addr)
	if err != nil {
		return fmt.Errorf("statistics port: %w; choose another with -s", err)
	}
	defer port.Close()
	d, err := startDaemon(stopped, f.Config)
	if err != nil {
		return err
	}
	ctx, stop := context.WithCancel(stopped)
	var reporting sync.WaitGroup
	defer reporting.Wait()
	defer stop()
	reporting.Go(func() { nutcracker.NewStats(d, cli.Version()).Serve(ctx, port) })

	// The pid file comes last, so that a second copy that cannot have the ports
	// leaves the first one's alone.
	if f.pidFile != "" {
		var remove func()
		if remove, err = nutcracker.WritePID(f.pidFile); err == nil {
			defer remove()
		}
	}
	if err == nil {
		slog.Info("serving", "release", cli.Version(), "stats", port.Addr(), "admin", d.AdminAddr(), "pools", d.Addrs())
		log.SetVerbose(f.verbose) // only now, so that no level hides what cannot be honoured
	}
	if err == nil && f.daemonize {
		flushLog()
		err = nutcracker.Detach()
	}
	if err != nil {
		stop()
	}
	go notifySystemd(ctx, d)
	return errors.Join(err, d.Run(ctx, nil))
}
