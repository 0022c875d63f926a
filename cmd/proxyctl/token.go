package main

import (
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode"

	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
)

// lifetime is a cli.Duration that must have a unit, since a bare number reads as days.
type lifetime struct{ cli.Duration }

// Set implements pflag.Value.
func (l *lifetime) Set(text string) error {
	if !strings.ContainsFunc(text, unicode.IsLetter) {
		return errors.New("give the time a unit, such as 90d, 12h or 30m")
	}
	return l.Duration.Set(text)
}

func (a *app) tokenCommand() *cobra.Command {
	var role, revoke string
	var expires lifetime
	cmd := &cobra.Command{
		Use:   "token [NAME --role ROLE | --revoke NAME]",
		Short: "Make, list and revoke the tokens that let people and programs in",
		Long: `Make a token and print it, once. With no name, list the tokens.

A viewer watches, and sees no key names or values. An operator also moves keys,
fails over, and reads and purges keys. An admin also decides who may get in.`,
		Example: "  proxyctl token prometheus --role viewer > prometheus.token\n  proxyctl token on-call --role operator --expires 90d\n" +
			"  proxyctl token\n  proxyctl token --revoke on-call",
	}
	cmd.Flags().StringVar(&role, "role", "", "`role` of the new token: viewer, operator or admin")
	cmd.Flags().Var(&expires, "expires", "how long the new token lasts, such as 90d (default: until it is revoked)")
	cmd.Flags().StringVar(&revoke, "revoke", "", "`name` of a token to revoke")
	cmd.RunE = a.live(func(cmd *cobra.Command, client *api.Client, args []string) error {
		given := cmd.Flags().Changed
		makes := len(args) > 0 || given("role") || given("expires")
		switch err := a.refusePool(cmd); {
		case err != nil:
			return err
		case given("revoke") && makes:
			return cli.Usagef("--revoke takes one name, and no --role or --expires")
		case given("revoke"):
			return a.revokeToken(cmd, client, revoke)
		case !makes:
			return a.listTokens(cmd, client)
		case len(args) != 1:
			return cli.Usagef("give the token one name")
		case !given("role"):
			return cli.Usagef("choose --role viewer, operator or admin; to list the tokens, give no name")
		case given("expires") && expires.Duration == 0:
			return cli.Usagef("--expires must be 1s or more; leave it out for a token that lasts until it is revoked")
		}
		return a.issueToken(cmd, client, api.NewToken{Name: args[0], Role: api.Role(strings.ToLower(role)), ExpiresSeconds: time.Duration(expires.Duration).Seconds()})
	})
	return cmd
}

// issueToken prints only the token on stdout, so that it can be sent to a file.
func (a *app) issueToken(cmd *cobra.Command, client *api.Client, asked api.NewToken) error {
	if err := asked.Vet(); err != nil {
		return cli.Usagef("%w", err)
	}
	issued, err := client.IssueToken(cmd.Context(), asked)
	if err != nil {
		return err
	} else if a.json {
		return a.printJSON(cmd, issued)
	}
	cmd.PrintErrf("made token %s; keep it, since it cannot be shown again\n", describeCaller(issued.Caller))
	warnAll(cmd, issued.Warnings...)
	_, err = fmt.Fprintln(cmd.OutOrStdout(), issued.Token)
	return err
}

func (a *app) revokeToken(cmd *cobra.Command, client *api.Client, name string) error {
	if err := api.VetTokenName(name); err != nil {
		return cli.Usagef("%w", err)
	}
	outcome, err := client.RevokeToken(cmd.Context(), name)
	if err != nil {
		return err
	}
	return a.printOutcome(cmd, outcome)
}

func (a *app) listTokens(cmd *cobra.Command, client *api.Client) error {
	tokens, err := client.Tokens(cmd.Context())
	switch {
	case err != nil:
		return err
	case a.json:
		return a.printJSON(cmd, tokens)
	case len(tokens) == 0:
		_, err = fmt.Fprintln(cmd.OutOrStdout(), "There are no tokens. Make one with: proxyctl token NAME --role ROLE")
		return err
	}
	rows := [][]string{{"NAME", "ROLE", "MADE (UTC)", "BY", "EXPIRES (UTC)", "STATE"}}
	for _, t := range tokens {
		expires, state := "never", "valid"
		if !t.Expires.IsZero() {
			expires = inUTC(t.Expires)
		}
		if t.Expired {
			state = "expired"
		} else if t.Exposed {
			state = "exposed"
		}
		rows = append(rows, []string{t.Name, string(t.Role), inUTC(t.Created), t.CreatedBy, expires, state})
	}
	_, err = fmt.Fprintln(cmd.OutOrStdout(), strings.Join(layOut(rows, 0), "\n"))
	return err
}

func (a *app) whoamiCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "whoami",
		Short:   "Show the name and role that a proxy knows you by",
		Example: "  proxyctl whoami --token-file on-call.token",
		Args:    cli.Args(),
		RunE: a.live(func(cmd *cobra.Command, client *api.Client, _ []string) error {
			if err := a.refusePool(cmd); err != nil {
				return err
			}
			caller, err := client.WhoAmI(cmd.Context())
			if err != nil {
				return err
			} else if a.json {
				return a.printJSON(cmd, caller)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), describeCaller(caller))
			return err
		}),
	}
}

func describeCaller(c api.Caller) string {
	text := fmt.Sprintf("%s, with the role %s", c.Name, c.Role)
	if !c.Expires.IsZero() {
		text += ", until " + inUTC(c.Expires) + " UTC"
	}
	if c.HeldTo != "" {
		text += fmt.Sprintf("; held to the role %s while this proxy hears from no leader", c.HeldTo)
	}
	return text
}

func inUTC(t time.Time) string { return t.UTC().Format(time.DateTime) }
