package main

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"ringproxy/internal/cli"
	"ringproxy/internal/config"
	"ringproxy/internal/secret"
	"ringproxy/internal/tools/adopt"
	"ringproxy/ring"
	"ringproxy/router"
)

// adoption is the flags of adopt.
type adoption struct {
	protocol, listen   string
	user, passwordFile string
	useTLS             bool
	tls                router.TLS
	database           int

	weights                     []int
	distribution, hash, hashTag string
	vnodes, sample              int
	allListed                   bool
	minPercent                  float64
}

func (a *app) adoptCommand() *cobra.Command {
	var o adoption
	cmd := &cobra.Command{
		Use:   "adopt --protocol redis|memcached --listen ADDR [NAME=]SERVER...",
		Short: "Find how keys are shared among running servers, and print a topology that keeps them in place",
		Long: `Read the names of keys from servers that clients or another proxy have been sharding,
and find the placement that explains where they are. The topology file goes to stdout,
and the share of keys that it explains to stderr. It needs no proxy, and changes nothing.

List every server, in any order. If the clients know one by another name than the
address given here, write it as NAME=SERVER.`,
		Example: `  proxyctl adopt --protocol memcached --listen 127.0.0.1:11211 cache1:11211 cache2:11211 > ringproxy.yaml
  proxyctl adopt --protocol redis --listen 127.0.0.1:6379 alpha=10.0.0.1:6379 beta=10.0.0.2:6379`,
		RunE: func(cmd *cobra.Command, args []string) error {
			request, err := o.request(cmd, cmp.Or(a.pool, "cache"), args)
			if err != nil {
				return err
			}
			report, err := adopt.Run(cmd.Context(), request)
			if err != nil {
				return err
			}
			return a.printAdoption(cmd, report)
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&o.protocol, "protocol", "", "`name` of what the servers speak: redis or memcached")
	flags.StringVar(&o.listen, "listen", "", "`address` on which the pool is to listen")
	flags.IntVar(&o.database, "database", 0, "`number` of the Redis database")
	flags.StringVar(&o.user, "user", "", "`name` to log in to the servers with")
	flags.StringVar(&o.passwordFile, "password-file", "", "`file` with the servers' password, which becomes the pool's too")
	flags.BoolVar(&o.useTLS, "tls", false, "reach the servers over TLS")
	flags.StringVar(&o.tls.CA, "tls-ca", "", "`file` of the CA that signed the servers' certificates (default: the system's roots)")
	flags.StringVar(&o.tls.Cert, "tls-cert", "", "`file` of a client certificate for the servers")
	flags.StringVar(&o.tls.Key, "tls-key", "", "`file` of that certificate's key")
	flags.StringVar(&o.tls.ServerName, "tls-server-name", "", "`name` in the servers' certificates (default: each one's host)")
	flags.IntSliceVar(&o.weights, "weights", nil, "the servers' `weights`, in the order given, such as 1,1,2 (default: found from the keys)")
	flags.StringVar(&o.distribution, "distribution", "", "try only the distribution of this `name`")
	flags.StringVar(&o.hash, "hash", "", "try only the hash of this `name`")
	flags.StringVar(&o.hashTag, "hash-tag", "", "try only the hash tag of these two `characters`, or '' for none")
	flags.IntVar(&o.vnodes, "vnodes", 0, "try only the ring distribution, with this `number` of vnodes")
	flags.IntVar(&o.sample, "sample", adopt.DefaultSample, "the most `keys` to judge by, of all servers together")
	flags.Float64Var(&o.minPercent, "min-share", 100*adopt.DefaultMinShare, "the `percentage` of keys that a placement must explain")
	flags.BoolVar(&o.allListed, "all-listed", false, "vouch that no server is missing from the list, whatever the keys suggest")
	return cmd
}

func (o *adoption) check(servers []string) error {
	switch protocol := router.Protocol(o.protocol); {
	case protocol == router.RedisCluster:
		return cli.Usagef(`a Redis Cluster places its keys itself, so there is nothing to find; write a pool with "protocol: redis-cluster"`)
	case protocol != router.Redis && protocol != router.Memcached:
		return cli.Usagef("say what the servers speak with --protocol redis or --protocol memcached")
	case o.listen == "":
		return cli.Usagef("say where the pool is to listen with --listen, such as 127.0.0.1:6379")
	case len(servers) == 0 || len(servers) > adopt.MaxServers:
		return cli.Usagef("list 1 to %d servers, each as HOST:PORT or the path of a socket", adopt.MaxServers)
	case o.weights != nil && (len(o.weights) != len(servers) || slices.Min(o.weights) < 1):
		return cli.Usagef("--weights needs a weight of at least 1 for each of the %d servers", len(servers))
	case o.sample < adopt.MinSample*len(servers) || o.sample > adopt.MaxSample:
		return cli.Usagef("--sample must be from %d, which is %d a server, to %d", adopt.MinSample*len(servers), adopt.MinSample, adopt.MaxSample)
	case !(o.minPercent >= 100*adopt.LowestMinShare && o.minPercent <= 100):
		return cli.Usagef("--min-share must be from %v to 100", 100*adopt.LowestMinShare)
	case o.distribution != "" && !slices.Contains(ring.KeyedDistributions(), o.distribution):
		return cli.Usagef("unknown distribution %q; %s", o.distribution, config.Suggest(o.distribution, ring.KeyedDistributions()))
	case o.hash != "" && ring.HashFunc(o.hash) == nil:
		return cli.Usagef("unknown hash %q; %s", o.hash, config.Suggest(o.hash, ring.Hashes()))
	case o.user != "" && o.passwordFile == "":
		return cli.Usagef("--user needs --password-file")
	case protocol == router.Memcached && o.passwordFile != "" && o.user == "":
		return cli.Usagef("memcached logs in with a name too; add --user")
	case (o.tls.Cert == "") != (o.tls.Key == ""):
		return cli.Usagef("--tls-cert and --tls-key go together")
	}
	return nil
}

func (o *adoption) request(cmd *cobra.Command, name string, servers []string) (r adopt.Request, err error) {
	if err := o.check(servers); err != nil {
		return r, err
	}
	// The proxy may start in another folder.
	for _, path := range []*string{&o.passwordFile, &o.tls.CA, &o.tls.Cert, &o.tls.Key} {
		if *path == "" {
			continue
		}
		if *path, err = filepath.Abs(*path); err != nil {
			return r, err
		}
	}
	r = adopt.Request{
		Pool: config.NewPool(name, router.Protocol(o.protocol), o.listen), Sample: o.sample, MinShare: o.minPercent / 100, AllListed: o.allListed,
		Known: adopt.Known{Distribution: ring.Distribution(o.distribution), Hash: o.hash, VNodes: o.vnodes},
	}
	r.Pool.Database, r.Pool.BackendUser = o.database, o.user
	if o.passwordFile != "" {
		if _, err := secret.File(o.passwordFile); err != nil {
			return r, err
		}
		// Without a password of its own, the pool would open these servers to anyone.
		r.Pool.BackendPassword = "${file:" + o.passwordFile + "}"
		r.Pool.Password = r.Pool.BackendPassword
	}
	if o.useTLS || o.tls != (router.TLS{}) {
		r.Pool.BackendTLS = &o.tls
	}
	if cmd.Flags().Changed("hash-tag") {
		r.Known.HashTag = &o.hashTag
	}
	for i, arg := range servers {
		server := adopt.Server{Addr: arg}
		if name, addr, named := strings.Cut(arg, "="); named && !strings.Contains(arg, "://") {
			server = adopt.Server{Name: name, Addr: addr}
		}
		if o.weights != nil {
			server.Weight = o.weights[i]
		}
		r.Servers = append(r.Servers, server)
	}
	return r, nil
}

func (a *app) printAdoption(cmd *cobra.Command, report *adopt.Report) error {
	var refusal error
	if report.Refusal != nil {
		refusal = errors.New(strings.Join(report.Refusal, "\n"))
	}
	if a.json {
		return errors.Join(refusal, a.printJSON(cmd, report))
	}
	if cmd.PrintErr(report.Text()); refusal != nil {
		return refusal
	}
	_, warnings, err := config.Parse("the topology", []byte(report.Topology))
	if warn(cmd, warnings); err != nil {
		return err
	}
	_, err = fmt.Fprint(cmd.OutOrStdout(), report.Topology)
	return err
}
