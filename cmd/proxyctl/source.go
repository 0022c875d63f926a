package main

import (
	"net"
	"net/url"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/cli"
	"ringproxy/internal/config"
	"ringproxy/router"
)

// electionWaitLimit is how long a command waits for the proxies to have a leader.
const electionWaitLimit = 10 * time.Second

// client returns a client for the proxies that the flags name.
func (a *app) client() (*api.Client, error) {
	client := &api.Client{LeaderWait: electionWaitLimit}
	for _, addr := range a.addrs {
		addr = strings.TrimSpace(addr)
		isURL := strings.Contains(addr, "://")
		if _, err := url.Parse(addr); strings.Contains(addr, "@") && (err != nil || !isURL) {
			return nil, cli.Usagef("--addr for %q is not a valid URL; start it with http:// or https://, and percent-encode the password", api.WithoutLogin(addr))
		} else if _, _, err := net.SplitHostPort(addr); err != nil && !isURL {
			return nil, cli.Usagef("--addr %q is not HOST:PORT, such as %s", addr, api.DefaultAddr)
		}
		client.Addrs = append(client.Addrs, addr)
	}
	if client.Addrs == nil {
		return nil, cli.Usagef("--addr needs an address, such as %s", api.DefaultAddr)
	}
	var err error
	client.Transport, err = a.login.read()
	return client, err
}

// live makes a command's RunE of a function that needs the proxies.
func (a *app) live(run func(cmd *cobra.Command, client *api.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		client, err := a.client()
		if err != nil {
			return err
		}
		return run(cmd, client, args)
	}
}

// livePool returns the chosen pool of the running topology.
func (a *app) livePool(cmd *cobra.Command, client *api.Client) (*router.Pool, error) {
	t, err := client.Topology(cmd.Context())
	if err != nil {
		return nil, err
	}
	return a.choosePool(&t)
}

// sourceTopology returns the topology of a file, or with no file the running one.
func (a *app) sourceTopology(cmd *cobra.Command, file string) (t router.Topology, warnings config.Problems, err error) {
	if file != "" {
		return config.Load(file)
	}
	client, err := a.client()
	if err == nil {
		t, err = client.Topology(cmd.Context())
	}
	return t, nil, err
}

// sourcePool returns the chosen pool of sourceTopology.
func (a *app) sourcePool(cmd *cobra.Command, file string) (*router.Pool, error) {
	t, _, err := a.sourceTopology(cmd, file)
	if err != nil {
		return nil, err
	}
	return a.choosePool(&t)
}

// refusePool stops a command that covers every pool from seeming to obey --pool.
func (a *app) refusePool(cmd *cobra.Command) error {
	if a.pool != "" {
		return cli.Usagef("%s covers every pool; leave out --pool", cmd.Name())
	}
	return nil
}
