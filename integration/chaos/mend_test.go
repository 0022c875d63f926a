package chaos_test

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/internal/protocol"
)

// mend waits until no trace of a fault is left, and idle holds. All that it does
// for the cluster is to discard each server that is set aside, after inspect has
// seen it.
func (w *world) mend(inspect func(*server), idle func() bool) {
	inspected := map[*server]bool{}
	for deadline := time.Now().Add(2 * testbed.Patience); ; time.Sleep(50 * time.Millisecond) {
		wasIdle := idle()
		status, err := w.agreedStatus()
		if err == nil {
			for _, s := range w.servers() {
				if slices.Contains(status.Node(s.node.pool.name, s.node.name).SetAside, s.Addr) {
					w.discard(s, status, inspected, inspect)
				}
			}
			err = w.checkWhole(status)
		}
		switch {
		case err == nil && wasIdle:
			w.status = status
			return
		case time.Now().After(deadline):
			w.fail("the cluster does not mend: %v", errors.Join(err, unless(wasIdle, "proxyctl has not ended")))
			w.note("status:\n%v", w.cluster.Ctl("status"))
			w.t.FailNow()
		}
	}
}

func unless(ok bool, problem string) error {
	if ok {
		return nil
	}
	return errors.New(problem)
}

func (w *world) discard(s *server, status testbed.Status, inspected map[*server]bool, inspect func(*server)) {
	if !inspected[s] {
		inspected[s] = true
		w.note("%v is set aside: %v", s, status.ProblemsOf("set-aside"))
		inspect(s)
	}
	result := w.cluster.Ctl("discard", s.Addr, "--yes")
	w.note("proxyctl discard %s --yes: exit %d %q", s.Addr, result.Code, result.Stdout+result.Stderr)
}

// agreedStatus returns the leader's, once every proxy is ready and finds each node up.
func (w *world) agreedStatus() (agreed testbed.Status, _ error) {
	versions := map[uint64]bool{}
	for _, p := range w.cluster.Proxies {
		var status testbed.Status
		if !p.Running() {
			w.fail("%s has exited", p.ID)
			w.t.FailNow()
		}
		if err := p.Get("/api/v1/status", &status); err != nil {
			return status, fmt.Errorf("%s: %w", p.ID, err)
		} else if status.Leader == "" || status.Voters() < len(w.cluster.Proxies) || !p.Ready() {
			return status, fmt.Errorf("%s is not ready, or lacks a leader or a voter", p.ID)
		}
		for _, pool := range status.Pools {
			for _, n := range pool.Nodes {
				if !n.Up || n.Ejected {
					return status, fmt.Errorf("%s finds in pool %s: %+v", p.ID, pool.Name, n)
				}
			}
		}
		if versions[status.Version] = true; status.Leader == p.ID {
			agreed = status
		}
	}
	return agreed, unless(len(versions) == 1 && agreed.Leader != "", "the proxies do not agree")
}

func (w *world) checkWhole(status testbed.Status) error {
	for _, p := range status.Problems {
		if p.Kind != "" && p.Kind != "keys-lost" {
			return errors.New(p.Problem)
		}
	}
	for _, p := range status.Pools {
		if p.Move != nil && p.Move.Step != "done" {
			return fmt.Errorf("a move in pool %s is at the step %s", p.Name, p.Move.Step)
		}
	}
	for _, p := range w.replicated {
		for _, n := range p.nodes {
			if listed := status.Node(p.name, n.name); listed.Name != "" {
				if err := checkLinked(n, listed); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// checkLinked asks the servers themselves, since the proxies may not have noticed a short fault yet.
func checkLinked(n *node, listed testbed.NodeStatus) error {
	// After a partition, TCP can leave a link that is up stalled for seconds.
	goal := protocol.ParseInfo(n.at(listed.Addr).Do("INFO", "replication")).Int("master_repl_offset")
	infos := map[string]protocol.Info{}
	for _, s := range n.servers {
		infos[s.Addr] = protocol.ParseInfo(s.Do("INFO"))
		if infos[s.Addr].Int("aof_rewrite_in_progress")+infos[s.Addr].Int("aof_rewrite_scheduled") > 0 {
			return fmt.Errorf("%v is still writing its AOF", s)
		}
	}
	for _, addr := range listed.Replicas {
		replica := infos[addr]
		if !slices.Contains(listed.InSync, addr) || replica.Int("master_repl_offset") < goal ||
			replica.Get("master_link_status") != "up" || replica.Get("master_replid") != infos[listed.Addr].Get("master_replid") {
			return fmt.Errorf("%v is not in sync with %s", n.at(addr), listed.Addr)
		}
	}
	return nil
}
