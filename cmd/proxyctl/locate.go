package main

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"ringproxy/internal/config"
	"ringproxy/internal/tools/remap"
	"ringproxy/ring"
	"ringproxy/router"
)

// location is one line of locate --json.
type location struct {
	Key  string `json:"key"`
	Node string `json:"node"`
	Addr string `json:"addr"`
}

func (a *app) locateCommand() *cobra.Command {
	var file string
	cmd := &cobra.Command{
		Use:   "locate [KEY...]",
		Short: "Show which node each key belongs to",
		Long: `Print NODE<tab>KEY for each key, or with --json one object a line. Without
arguments, keys are read from stdin, one a line.`,
		Example: `  proxyctl locate --config configs/redis.yaml user:42 '{cart}:7'
  redis-cli -p 7001 --scan | proxyctl locate --config configs/redis.yaml`,
		RunE: func(cmd *cobra.Command, keys []string) error {
			pool, err := a.sourcePool(cmd, file)
			if err == nil && pool.Protocol == router.RedisCluster {
				err = a.discovered(cmd, pool, file)
			}
			if err != nil {
				return err
			}
			if len(keys) == 0 {
				return a.locate(cmd, pool, readKeys(cmd, cmd.InOrStdin()))
			}
			return a.locate(cmd, pool, remap.List(keys))
		},
	}
	cmd.Flags().StringVar(&file, "config", "", "topology `file` to use in place of the running topology")
	return cmd
}

// readKeys reads one key a line.
func readKeys(cmd *cobra.Command, r io.Reader) remap.Keys {
	return remap.Lines(r, func(message string) { warn(cmd, config.Problems{{Message: message}}) })
}

func (a *app) locate(cmd *cobra.Command, pool *router.Pool, keys remap.Keys) error {
	if pool.Distribution == ring.Random {
		return fmt.Errorf("pool %q has the random distribution, so no key belongs to a node", pool.Name)
	}
	table, err := router.Compile(router.Topology{Pools: []router.Pool{*pool}}, router.Options{})
	if err != nil {
		return err
	}
	out := bufio.NewWriter(cmd.OutOrStdout())
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	for key, err := range keys {
		if err != nil {
			return errors.Join(err, out.Flush())
		}
		node := &pool.Nodes[table.Pools[0].Owner(pool.StoredKey(key))]
		if a.json {
			err = encoder.Encode(location{string(key), node.Name, node.Addr})
		} else {
			_, err = fmt.Fprintf(out, "%s\t%s\n", node.Name, key)
		}
		if err != nil {
			return err
		}
	}
	return out.Flush()
}
