package main

import (
	"io"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"

	"ringproxy/internal/cli"
	"ringproxy/internal/observe/logs"
)

// output is where the log goes now.
var output *logs.Spool

// logTo sends all of the process's logging to w, with repeats limited, and so
// that no request waits for w. Format is slog's NewTextHandler or NewJSONHandler.
func logTo[H slog.Handler](w io.Writer, level slog.Leveler, format func(io.Writer, *slog.HandlerOptions) H) {
	output = logs.NewSpool(w, func(lines int) {
		slog.Warn("dropped lines of the log, because its output was blocked", "lines", lines,
			"remedy", "check the program or the disk that takes the log")
	})
	slog.SetDefault(slog.New(logs.Wrap(format(output, &slog.HandlerOptions{Level: level}))))
}

// flushLog gives a slow output a moment to take the last lines.
func flushLog() { output.Wait(time.Second) }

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
			logTo(os.Stderr, least, slog.NewTextHandler)
		case "json":
			logTo(os.Stderr, least, slog.NewJSONHandler)
		default:
			return cli.Usagef("--log-format is %q; use text or json", *format)
		}
		return nil
	}
}
