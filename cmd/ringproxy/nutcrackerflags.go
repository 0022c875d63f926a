package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"ringproxy/internal/cli"
	"ringproxy/internal/daemon"
	"ringproxy/internal/tools/nutcracker"
	"ringproxy/proxy"
)

// Where Twemproxy's own build and Debian's keep their files.
const (
	upstreamConf = "conf/nutcracker.yml"
	debianConf   = "/etc/nutcracker/nutcracker.yml"
	debianLog    = "/var/log/nutcracker/nutcracker.log"
	debianPID    = "/run/nutcracker/nutcracker.pid"
)

// nutcrackerFlags is Twemproxy's command line.
type nutcrackerFlags struct {
	daemon.Config
	version, test, daemonize, describe bool
	verbose, statsPort                 int
	output, statsAddr, pidFile         string
}

// commandLine returns the arguments of a program's command line, with the
// nutcracker command put first if the program was called as Twemproxy is.
func commandLine(argv []string) []string {
	name, args := filepath.Base(argv[0]), argv[1:]
	ours := len(args) == 0 || !strings.HasPrefix(args[0], "-") ||
		len(args) == 1 && args[0] == "-v" || slices.Contains([]string{"-h", "--help", "--version"}, args[0])
	if ours && name != "nutcracker" && name != "twemproxy" {
		return args
	}
	return append([]string{"nutcracker"}, args...)
}

func nutcrackerCommand() *cobra.Command {
	var f nutcrackerFlags
	cmd := &cobra.Command{
		Use:   "nutcracker",
		Short: "Stand in for Twemproxy, with its flags, signals and statistics port",
		Long: `Stand in for Twemproxy. The word "nutcracker" may be left out before its flags,
and a link to this program that is named nutcracker needs no flags at all.

SIGHUP reopens the log, and SIGTTIN and SIGTTOU raise and lower its level. For
reloading and for a cluster, use "ringproxy serve", which reads the same file.`,
		Example: `  ringproxy -c configs/nutcracker.yml
  ringproxy -d -c nutcracker.yml -o nutcracker.log -p nutcracker.pid --admin 127.0.0.1:7400`,
		Args: cli.Args(),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := f.complete(); err != nil {
				return err
			}
			return f.run(cmd)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVarP(&f.File, "conf-file", "c", "", "configuration `file` (default: "+upstreamConf+", or else "+debianConf+")")
	flags.BoolVarP(&f.test, "test-conf", "t", false, "check the file and exit")
	flags.BoolVarP(&f.daemonize, "daemonize", "d", false, "return once a copy is serving in the background")
	flags.StringVarP(&f.pidFile, "pid-file", "p", "", "`file` to write the process id to")
	flags.StringVarP(&f.output, "output", "o", "", "`file` to log to (default: stderr)")
	flags.IntVarP(&f.verbose, "verbose", "v", nutcracker.DefaultVerbose, "log `level`: errors up to 3, warnings from 4, events from 5, everything from 7")
	flags.StringVarP(&f.statsAddr, "stats-addr", "a", "0.0.0.0", "`host` of the statistics port")
	flags.IntVarP(&f.statsPort, "stats-port", "s", 22222, "`port` that serves statistics as JSON")
	flags.BoolVarP(&f.describe, "describe-stats", "D", false, "say what the statistics mean and exit")
	flags.BoolVarP(&f.version, "version", "V", false, "show the version and exit")
	flags.UintP("stats-interval", "i", 0, "ignored, since "+ignoredFlags["stats-interval"])
	flags.UintP("mbuf-size", "m", 0, "ignored, since "+ignoredFlags["mbuf-size"])
	flags.SetNormalizeFunc(abbreviations(flags))

	flags.StringVar(&f.Admin, "admin", "", "`address` for /ready, /metrics, the dashboard and proxyctl (default: off)")
	flags.StringVar(&f.Cluster.SecretFile, "secret-file", "", "`file` with the secret that --admin needs off loopback")
	addAdminFlags(flags, &f.Config)
	flags.IntVar(&f.Workers, "workers", 0, "cores that serve requests (default: all)")
	return cmd
}

// ignoredFlags says why each is.
var ignoredFlags = map[string]string{
	"stats-interval": "statistics are always up to date",
	"mbuf-size":      "buffers grow to fit",
}

// abbreviations lets the start of a name stand for one of the flags that there
// are so far, as getopt_long does.
func abbreviations(flags *pflag.FlagSet) func(*pflag.FlagSet, string) pflag.NormalizedName {
	var names []string
	flags.VisitAll(func(f *pflag.Flag) { names = append(names, f.Name) })
	return func(_ *pflag.FlagSet, typed string) pflag.NormalizedName {
		matches := slices.DeleteFunc(slices.Clone(names), func(name string) bool { return !strings.HasPrefix(name, typed) })
		if len(matches) == 1 {
			typed = matches[0]
		}
		return pflag.NormalizedName(typed)
	}
}

// complete checks the flags, and fills in the files that Debian's scripts
// expect without naming them.
func (f *nutcrackerFlags) complete() error {
	switch {
	case f.statsPort < 1 || f.statsPort > 65535:
		return cli.Usagef("--stats-port is %d; use 1 to 65535", f.statsPort)
	case f.Workers < 0 || f.Workers > proxy.MaxWorkers:
		return cli.Usagef("--workers is %d; use 1 to %d", f.Workers, proxy.MaxWorkers)
	case f.Cluster.SecretFile != "" && f.Admin == "":
		return cli.Usagef("--secret-file protects --admin, which is off")
	}
	if err := checkAdminFlags(&f.Config); err != nil {
		return err
	}
	if f.File == "" {
		if f.File = debianConf; exists(upstreamConf) {
			f.File = upstreamConf
		}
	}
	if f.daemonize && f.output == "" && exists(filepath.Dir(debianLog)) {
		f.output = debianLog
	}
	if f.daemonize && f.pidFile == "" && exists(filepath.Dir(debianPID)) {
		f.pidFile = debianPID
	}
	return nil
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}
