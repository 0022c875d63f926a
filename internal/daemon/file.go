package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/admin/intake"
	"ringproxy/internal/admin/trial"
	"ringproxy/internal/cli"
	"ringproxy/internal/config"
	"ringproxy/internal/shell"
	"ringproxy/internal/tools/plan"
	"ringproxy/router"
)

func (d *Daemon) load() (router.Topology, error) {
	t, warnings, err := config.Load(d.config.File)
	for _, w := range warnings {
		d.log.Warn(w.String()) // a message each, or the limit on repeats would hide some
	}
	return t, err
}

// loadAtStart reads the file. If it is broken but a topology may be stored,
// the result is nil: a file that is not used must not keep a proxy down.
func (d *Daemon) loadAtStart() (*router.Topology, error) {
	t, err := d.load()
	if stored, _ := os.ReadDir(d.config.Cluster.DataDir); len(stored) > 0 && err != nil {
		d.log.Warn("cannot use the topology file; starting from the data directory", "error", err)
		return nil, nil
	} else if len(stored) == 0 && err == nil {
		if err := config.Inherit(&t, router.Topology{}); err != nil { // refuses a masked password
			return nil, cli.Misconfigured(err)
		}
	}
	if _, invalid := errors.AsType[config.Problems](err); invalid {
		return nil, cli.Misconfigured(err)
	}
	return &t, err
}

// reload serves the file if it is the truth, and otherwise only compares it.
func (d *Daemon) reload(ctx context.Context) {
	if d.config.File == "" {
		d.log.Warn("there is no topology file to reload")
		return
	}
	t, err := d.load()
	if err == nil && d.config.fileIsTruth() {
		err = d.replace(ctx, t)
	} else if err == nil {
		d.reportDifferences(t)
	}
	if err == nil {
		d.rejected.Store(nil)
		return
	}
	d.log.Error("reload rejected; the running topology stays", "error", err)
	d.rejected.Store(&api.Problem{
		Problem: fmt.Sprintf("proxy %s rejected its last reload: %v", d.cluster.ID(), err),
		Remedy:  fmt.Sprintf("correct the file, check it with: proxyctl validate %s, and send SIGHUP again", shell.Word(d.config.File)),
	})
}

func (d *Daemon) replace(ctx context.Context, t router.Topology) error {
	// Nothing is inherited, so keys go where any proxy with this file puts them.
	if err := config.Inherit(&t, router.Topology{}); err != nil {
		return err
	}
	if err := d.canServe(t); err != nil {
		return err
	}
	running := d.cluster.Topology()
	// Nobody can be asked, so editing the file counts as agreement.
	tried := trial.Run(ctx, &running, &t, true)
	if tried.Refusal != "" {
		return errors.New(tried.Refusal)
	}
	if _, err := d.owners.VetChange(ctx, running, t.Pools, false); err != nil {
		return fmt.Errorf("%w; to replace it, stop it and restart this proxy with --take-over", err)
	}
	if err := intake.CheckReplicas(ctx, running, t.Pools); err != nil {
		return err
	}
	if err := d.cluster.Replace(ctx, t); err != nil {
		return err
	}
	for _, risk := range plan.Risks(&running, &t) {
		d.log.Warn(strings.TrimPrefix(risk.String(), "warning: "), "file", d.config.File) // a message each, as in load
	}
	for _, u := range tried.Untried {
		d.log.Warn("the new settings could not be tried on some servers", "pool", u.Pool, "addrs", strings.Join(u.Addrs, ", "))
	}
	d.log.Info("reloaded", "file", d.config.File)
	return nil
}

// reportDifferences logs how the file differs from the stored topology.
func (d *Daemon) reportDifferences(file router.Topology) {
	p, err := plan.Make(d.cluster.Topology(), api.Goal{Op: api.Apply, Topology: &file})
	switch {
	case err != nil:
		d.log.Warn("the topology file differs from the stored topology, and could not be applied now", "error", err)
	case len(p.Summary) > 0:
		d.log.Warn("the topology file differs from the stored topology, which stays in use",
			"differences", strings.Join(p.Summary, "; "), "to_apply", "proxyctl apply "+d.config.File, "to_update_the_file", "proxyctl export")
	}
}

func (d *Daemon) problems() (problems []api.Problem) {
	if rejected := d.rejected.Load(); rejected != nil {
		problems = append(problems, *rejected)
	}
	problems = append(problems, d.credentials.problems(d.cluster.ID())...)
	for _, c := range d.owners.Conflicts() {
		problems = append(problems, api.Problem{Kind: api.SecondOwner, Problem: c.Problem, Remedy: c.Remedy})
	}
	for _, t := range d.locks.Troubles() {
		kind := api.Transactions
		if t.Past {
			kind = api.KeysLost
		}
		problems = append(problems, api.Problem{Kind: kind, Problem: fmt.Sprintf("pool %s: %s", t.Pool, t.Problem), Remedy: t.Remedy})
	}
	return problems
}
