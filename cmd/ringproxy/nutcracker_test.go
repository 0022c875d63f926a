package main

import (
	"strings"
	"testing"
)

func TestCommandLine(t *testing.T) {
	for argv, want := range map[string]string{
		"ringproxy":                     "",
		"ringproxy serve --config f":    "serve --config f",
		"ringproxy --version":           "--version",
		"ringproxy -v":                  "-v",
		"ringproxy -h":                  "-h",
		"ringproxy -c f":                "nutcracker -c f",
		"ringproxy -v 5":                "nutcracker -v 5",
		"ringproxy -V":                  "nutcracker -V",
		"ringproxy --conf-file=f":       "nutcracker --conf-file=f",
		"/usr/sbin/nutcracker":          "nutcracker",
		"/usr/sbin/nutcracker --help":   "nutcracker --help",
		"/usr/local/bin/twemproxy -c f": "nutcracker -c f",
	} {
		if got := strings.Join(commandLine(strings.Fields(argv)), " "); got != want {
			t.Errorf("%s: got %q, want %q", argv, got, want)
		}
	}
}

// Monitoring that was set up for Twemproxy's defaults relies on these.
func TestNutcrackerDefaults(t *testing.T) {
	flags := nutcrackerCommand().Flags()
	for name, want := range map[string]string{"stats-port": "22222", "stats-addr": "0.0.0.0", "verbose": "5", "admin": ""} {
		if got := flags.Lookup(name).DefValue; got != want {
			t.Errorf("--%s is %q by default, want %q", name, got, want)
		}
	}
}
