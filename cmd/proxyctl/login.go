package main

import (
	"cmp"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/pflag"

	"ringproxy/internal/cli"
	"ringproxy/internal/secret"
	"ringproxy/internal/tools/login"
)

// maxToken is far longer than any that a cluster issues.
const maxToken = 1024

// loginFlags say how proxyctl gets in.
type loginFlags struct{ secretFile, tokenFile, caFile string }

func (f *loginFlags) add(flags *pflag.FlagSet) {
	flags.StringVar(&f.tokenFile, "token-file", "", "`file` with your token (or set PROXYCTL_TOKEN_FILE, or PROXYCTL_TOKEN to the token)")
	flags.StringVar(&f.secretFile, "secret-file", "", "`file` with the cluster's secret (or set PROXYCTL_SECRET_FILE)")
	flags.StringVar(&f.caFile, "ca-file", "", "`file` with the authority of a proxy's --admin-cert, or of a reverse proxy (or set PROXYCTL_CA_FILE)")
}

// read prefers a flag to the environment, and there a token to the secret.
func (f loginFlags) read() (_ *login.Login, err error) {
	l := &login.Login{CAFile: cmp.Or(f.caFile, os.Getenv("PROXYCTL_CA_FILE"))}
	if f.tokenFile != "" && f.secretFile != "" {
		return nil, cli.Usagef("pass --token-file or --secret-file, but not both")
	} else if f.tokenFile == "" && f.secretFile == "" {
		f.tokenFile, f.secretFile, l.Token = os.Getenv("PROXYCTL_TOKEN_FILE"), os.Getenv("PROXYCTL_SECRET_FILE"), strings.TrimSpace(os.Getenv("PROXYCTL_TOKEN"))
	}
	switch {
	case l.Token != "":
		err = vetToken("PROXYCTL_TOKEN", []string{l.Token})
	case f.tokenFile != "":
		var lines []string
		if lines, err = secret.File(f.tokenFile); err != nil {
			return nil, fmt.Errorf("--token-file: %w", err)
		}
		l.Token, err = lines[0], vetToken(f.tokenFile, lines)
	case f.secretFile != "" && f.caFile != "":
		return nil, cli.Usagef("the secret needs no --ca-file, since it verifies the proxy itself; leave that out, or use a token")
	case f.secretFile != "":
		l.CAFile = ""
		if l.Secrets, err = secret.File(f.secretFile); err != nil {
			return nil, fmt.Errorf("--secret-file: %w", err)
		}
	}
	if err != nil {
		return nil, err
	}
	return l, l.Check()
}

func vetToken(source string, lines []string) error {
	if len(lines) > 1 || len(lines[0]) > maxToken || strings.ContainsFunc(lines[0], func(r rune) bool { return r <= ' ' || r > '~' }) {
		return fmt.Errorf("%s must hold one token and nothing else, as proxyctl token prints it", source)
	}
	return nil
}
