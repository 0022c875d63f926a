// Package cli is what ringproxy and proxyctl share: how a command's error
// becomes a message and an exit status, and the version that they report.
package cli

import (
	"cmp"
	"errors"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"
)

// Args accepts exactly the named arguments, and says which one is missing.
func Args(names ...string) cobra.PositionalArgs {
	return func(_ *cobra.Command, args []string) error {
		switch {
		case len(args) < len(names):
			return Usagef("missing %s", strings.Join(names[len(args):], " and "))
		case len(args) > len(names):
			return Usagef("unexpected argument %q", args[len(names)])
		}
		return nil
	}
}

// Main runs a program's root command and returns its exit status. Each line of
// an error goes to stderr after the program's name. Whatever cobra refuses
// before a command's RunE starts is bad usage.
func Main(root *cobra.Command) int {
	root.Version = Version()
	root.SilenceErrors, root.SilenceUsage = true, true
	started := false
	onStart(root, func() { started = true })

	cmd, err := root.ExecuteC()
	if err == nil {
		return ExitDone
	}
	// Cobra's suggestions follow a blank line, and are no errors themselves.
	message, suggestions, _ := strings.Cut(err.Error(), "\n\n")
	for line := range strings.SplitSeq(message, "\n") {
		root.PrintErrf("%s: %s\n", root.Name(), line)
	}
	if suggestions != "" {
		root.PrintErrln(strings.TrimSpace(suggestions))
	}
	if _, usage := errors.AsType[usageError](err); started && !usage {
		return failureStatus(err)
	}
	root.PrintErrf("Run \"%s --help\" for usage.\n", cmd.CommandPath())
	return usageStatus()
}

// onStart makes every command of a tree call f before its RunE.
func onStart(cmd *cobra.Command, f func()) {
	if run := cmd.RunE; run != nil {
		cmd.RunE = func(cmd *cobra.Command, args []string) error {
			f()
			return run(cmd, args)
		}
	}
	for _, child := range cmd.Commands() {
		onStart(child, f)
	}
}

// version is set by a release's build: -ldflags "-X ringproxy/internal/cli.version=v1.2.3".
var version string

// Version returns the release that this binary was built as, or else what the
// Go toolchain derived from version control.
func Version() string {
	var derived string
	if info, ok := debug.ReadBuildInfo(); ok {
		derived = info.Main.Version
	}
	return cmp.Or(version, derived, "(devel)")
}
