package main

import (
	"github.com/spf13/pflag"

	"ringproxy/internal/cli"
	"ringproxy/internal/daemon"
)

// addAdminFlags adds the flags that say how the admin address is protected, but for --secret-file.
func addAdminFlags(flags *pflag.FlagSet, c *daemon.Config) {
	flags.StringVar(&c.AdminCert, "admin-cert", "", "PEM `file` with the certificate that --admin shows to browsers and Prometheus")
	flags.StringVar(&c.AdminKey, "admin-key", "", "PEM `file` with the key of --admin-cert")
	flags.StringVar(&c.ViewerTokenFile, "viewer-token-file", "", "`file` of tokens, one a line, that have the role viewer; it needs no --data-dir")
}

func checkAdminFlags(c *daemon.Config) error {
	switch {
	case (c.AdminCert == "") != (c.AdminKey == ""):
		return cli.Usagef("--admin-cert and --admin-key go together")
	case c.Admin == "" && c.AdminCert+c.ViewerTokenFile != "":
		return cli.Usagef("--admin-cert and --viewer-token-file are for --admin, which is off")
	}
	return nil
}
