package main

import (
	"io"
	"log/slog"
	"os"

	"github.com/spf13/cobra"

	"ringproxy/internal/cli"
	"ringproxy/internal/logs"
)

// logTo sends all of the process's logging to w, as text.
func logTo(w io.Writer, level slog.Leveler) {
	logThrough(slog.NewTextHandler(w, &slog.HandlerOptions{Level: level}))
}

// logThrough limits repeats on the way to a handler.
func logThrough(handler slog.Handler) { slog.SetDefault(slog.New(logs.Wrap(handler))) }

// addLogFlags lets a command's user choose the log's level and format.
func addLogFlags(cmd *cobra.Command) {
	level := cmd.Flags().String("log-level", "info", "least `level` to log: debug, info, warn or error")
	format := cmd.Flags().String("log-format", "text", "`format` of the log on stderr: text or json")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		var least slog.Level
		if least.UnmarshalText([]byte(*level)) != nil {
			return cli.Usagef("--log-level is %q; use debug, info, warn or error", *level)
		}
		switch *format {
		case "text":
			logTo(os.Stderr, least)
		case "json":
			logThrough(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: least}))
		default:
			return cli.Usagef("--log-format is %q; use text or json", *format)
		}
		return nil
	}
}
