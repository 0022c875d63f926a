package main

import (
	"encoding/json"
	"fmt"
	"io"

	"github.com/spf13/cobra"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"ringproxy/cachekit"
	"ringproxy/internal/cli"
)

// madeKey is the output of key --json.
type madeKey struct {
	Key       string `json:"key"`
	Prefix    string `json:"prefix"`
	Canonical string `json:"canonical,omitempty"`
}

func (a *app) keyCommand() *cobra.Command {
	var family cachekit.Family
	var query string
	var ignore []string
	cmd := &cobra.Command{
		Use:   "key NAME [PART...]",
		Short: "Print the key that cachekit gives some parts, or a JSON query",
		Long: `Print a versioned key, offline. With --query it ends in the SHA-256 of the query
in canonical form (RFC 8785), which --json also shows.`,
		Example: `  proxyctl key info 1000 1001
  proxyctl key search --version 2 --query '{"text": "shoes", "request_id": 7}' --ignore request_id`,
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			hasQuery := cmd.Flags().Changed("query")
			switch {
			case len(args) == 0 || args[0] == "":
				return cli.Usagef("missing NAME")
			case hasQuery == (len(args) > 1):
				return cli.Usagef("give either the parts of the key or --query")
			case !hasQuery && len(ignore) > 0:
				return cli.Usagef("--ignore is for --query")
			case family.Version < 0:
				return cli.Usagef("--version cannot be negative")
			}
			if family.Name = args[0]; !cmd.Flags().Changed("release") {
				family.Release = cachekit.Release()
			}
			var parts []any
			for _, part := range args[1:] {
				parts = append(parts, part)
			}
			made := madeKey{Key: family.Key(parts...), Prefix: family.Prefix()}
			if hasQuery {
				if made.Key, made.Canonical, err = queryKey(cmd, family, query, ignore); err != nil {
					return err
				}
			}
			if a.json {
				return a.printJSON(cmd, made)
			}
			_, err = fmt.Fprintln(cmd.OutOrStdout(), made.Key)
			return err
		},
	}
	flags := cmd.Flags()
	flags.IntVar(&family.Version, "version", 1, "the `number` of the family's version")
	flags.StringVar(&family.Release, "release", "", "`name` of the release (default: $RAILS_CACHE_ID, or else $RAILS_APP_VERSION)")
	flags.StringVar(&family.Namespace, "namespace", "", "`name` to put before the release")
	flags.StringVar(&query, "query", "", "the query as `JSON`, or - to read it from stdin")
	flags.StringSliceVar(&ignore, "ignore", nil, "`fields` of the query to drop, such as request_id,page.cursor")
	return cmd
}

func queryKey(cmd *cobra.Command, family cachekit.Family, query string, ignore []string) (key, canonical string, err error) {
	text := json.RawMessage(query)
	if query == "-" {
		in := transform.NewReader(cmd.InOrStdin(), unicode.BOMOverride(transform.Nop))
		if text, err = io.ReadAll(io.LimitReader(in, cachekit.MaxQuery+1)); err != nil {
			return "", "", err
		}
	}
	form, err := cachekit.Canonical(text, ignore...)
	if err == nil {
		key, err = family.QueryKey(text, ignore...)
	}
	return key, string(form), err
}
