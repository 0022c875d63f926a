package failover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"ringproxy/ha/internal/health"
)

// ErrNotLeader means that this proxy does not lead, or not yet.
var ErrNotLeader = errors.New("this proxy is not the leader")

var errSentinel = errors.New("no role is changed while Redis Sentinel watches the node's servers; use SENTINEL FAILOVER, or remove the node from every Sentinel")

// Request asks for a node's primary to be changed on purpose.
type Request struct {
	Pool string
	Node string
	// From, if given, is the primary to replace. The request then does nothing
	// once that has been done, and so is safe to repeat.
	From string
	// To is the replica to promote; by default the most advanced.
	To string
	// Force promotes a replica that may lack acknowledged writes.
	Force bool
}

// Result is a finished switchover.
type Result struct {
	// Changed is false if there was nothing to do.
	Changed bool
	// From and To are the old primary and the new. They are also equal if a
	// restarted primary was made to serve without waiting for its replicas.
	From string
	To   string
	// Pause is the longest that a request for the node's keys can have waited.
	Pause time.Duration
	// Others names the other pools on the node's servers, which the switchover took along.
	Others []string
}

// Switchover promotes a replica once that has every write, while requests for
// the node's keys wait. Once begun, it is finished whether or not ctx lasts.
func (s *Service) Switchover(ctx context.Context, request Request) (Result, error) {
	supervisor := s.leading.Load()
	if supervisor == nil {
		return Result{}, ErrNotLeader
	}
	topology := supervisor.leader.Topology()
	if pool := topology.Pool(request.Pool); pool != nil && pool.OwnsNodes() != nil {
		return Result{}, pool.OwnsNodes()
	} else if pool == nil || pool.Node(request.Node) == nil {
		return Result{}, fmt.Errorf("pool %q has no node %q; proxyctl status lists them", request.Pool, request.Node)
	}
	ctx = context.WithoutCancel(ctx)
	others := sharers(&topology, request.Pool, topology.Pool(request.Pool).Node(request.Node).Addr)
	result, err := supervisor.keeper(request.Pool, request.Node, false).switchOver(ctx, request, supervisor.keepersOf(others))
	if err == nil && request.Force {
		err = supervisor.forceOthers(ctx, request.Pool, result.To)
	}
	for _, other := range others {
		if other.node.Addr != result.To && (result.Changed || request.Force) {
			result.Others = append(result.Others, other.pool.Name)
		}
	}
	return result, err
}

// switchOver carries out a request. others are the keepers of the same servers in other pools.
func (k *keeper) switchOver(ctx context.Context, request Request, others []*keeper) (result Result, err error) {
	defer takeTurns(append(others, k))()
	s, v, err := k.lookForOrder(ctx)
	if err != nil {
		return result, err
	}
	d, err := chooseHeir(v, request)
	if result = (Result{From: v.Addr, To: cmp.Or(d.Heir, v.Addr)}); err != nil || d.Heir == "" {
		return result, err
	}
	for _, affected := range append(sharers(s.topology, k.pool, v.Addr), s) {
		if affected.pool.Move != nil && !request.Force {
			return result, fmt.Errorf("keys of pool %q are moving; wait for that, or run proxyctl abort", affected.pool.Name)
		}
	}
	if _, related := v.age(d.Heir); !related && d.Heir != v.Addr {
		if _, err := surveyUnowned(ctx, s, d.Heir); err != nil {
			return result, err
		}
	}
	began := time.Now()
	err = k.handOver(ctx, s, d, request.Force, others)
	result.Changed, result.Pause = true, time.Since(began)
	return result, err
}

// handOver holds the node, in the pools of the others too, and installs an heir once that has
// every write. With force it goes ahead regardless, and an old primary that has more is set aside.
func (k *keeper) handOver(ctx context.Context, s nodeVersion, d decision, force bool, others []*keeper) (err error) {
	if s, err = k.hold(ctx, s); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, k.release(ctx, s)) }()
	apart := "" // a pool whose writes the heir may lack, however level it is with this one's primary
	for _, other := range others {
		var held nodeVersion
		if held, err = other.find(s.topology); err == nil {
			held, err = other.hold(ctx, held)
		}
		if err != nil {
			return err
		}
		defer func() { err = errors.Join(err, other.release(ctx, held)) }()
		if theirs := other.view(held); theirs.Addr != s.node.Addr || theirs.restarted(theirs.Addr) || theirs.unjudged() {
			apart = other.pool
		}
	}
	v := k.view(s)
	switch {
	case apart != "":
		err = fmt.Errorf("pool %q shares the node's servers, and is not served by this primary; nothing has changed, and proxyctl status says more", apart)
	case d.Heir == v.Addr || !v.Servers[d.Heir].Copies(v.Addr) || v.restarted(v.Addr) || !v.primary().Answers:
		err = fmt.Errorf("%s no longer copies the primary; nothing has changed", d.Heir)
	}
	if err == nil {
		err = k.catchUp(ctx, s, d.Heir, others)
	} else {
		_, _ = k.settle(ctx, fenceWait)
	}
	if err == nil && k.view(s).skips(d.Heir) {
		err = fmt.Errorf("replica %s has skipped writes of the primary; nothing has changed, and proxyctl status says more", d.Heir)
	}
	if err != nil && !force {
		return err
	}
	// What a live primary has beyond a forced heir is no mere tail.
	v = k.view(s)
	d.Current = err == nil || d.Heir != v.Addr && v.current(d.Heir) && (v.Sync || !v.primary().Answers)
	d.Level, d.Fork = err == nil, err != nil && v.tampered(d.Heir)
	if err = k.promote(ctx, s, v, d); err != nil || !d.Level {
		return err
	}
	for _, other := range others {
		if failure := other.followHeir(ctx, d.Heir); failure != nil {
			err = errors.Join(err, fmt.Errorf("%s is the primary, and pool %q, which shares it, has yet to follow: %w", d.Heir, other.pool, failure))
		}
	}
	return err
}

func (k *keeper) promote(ctx context.Context, s nodeVersion, v view, d decision) error {
	err := k.install(ctx, s, v, d)
	if err == nil {
		k.log.Info("promoted a new primary", "primary", d.Heir, "was", v.Addr, "reason", d.Why)
	}
	return err
}

// chooseHeir returns the decision that a request amounts to. It has no Heir if
// there is nothing to do.
func chooseHeir(v view, request Request) (decision, error) {
	now, heir := decide(v), request.To
	inOrder := now.Kind == sound || now.Kind == handOver
	switch {
	case len(v.Replicas) == 0:
		return decision{}, fmt.Errorf("node %q has no replicas; give it one in the topology, or use proxyctl replace-node", v.Name)
	case heir == v.Addr && inOrder, request.From != "" && request.From != v.Addr:
		return decision{}, nil
	case heir != "" && !slices.Contains(health.Servers(&v.Node), heir):
		return decision{}, fmt.Errorf("%s is not a replica of node %q, which has %v", heir, v.Name, v.Replicas)
	case v.sentinelAt() != "":
		return decision{}, errSentinel
	case !request.Force && !inOrder:
		return decision{}, fmt.Errorf("the primary of node %q is not in order, so a replica may lack writes; see proxyctl status, and pass --force to accept that", v.Name)
	}
	copies := func(addr string) bool { return v.Servers[addr].Copies(v.Addr) && inOrder && !v.skips(addr) }
	if heir == "" {
		heir = v.mostAdvanced(v.promotable(copies))
	}
	if heir == "" && request.Force {
		if heir = v.lastResort(); now.Kind == install {
			heir = now.Heir
		} else if !inOrder && v.primary().usable() && (heir == "" || !v.newer(heir, v.Addr)) {
			heir = v.Addr
		}
	}
	switch r := v.Servers[heir]; {
	case heir == "" && request.Force:
		return decision{}, fmt.Errorf("no replica of node %q that may be promoted answers; name one with --to if it has replica-priority 0 or is set aside", v.Name)
	case r.twin != nil:
		return decision{}, r.twin
	case heir != "" && !r.usable():
		return decision{}, fmt.Errorf("%s does not answer, or is still loading", heir)
	case !request.Force && slices.Contains(addrsOf(now.Aside), heir):
		return decision{}, fmt.Errorf("%s is set aside; pass --force to serve its data in place of the primary's, or erase it with proxyctl discard", heir)
	case !request.Force && !copies(heir):
		return decision{}, fmt.Errorf("no replica of node %q among %v that may be promoted is in sync; proxyctl status says why, and --force accepts the loss of what one lacks",
			v.Name, cmp.Or(request.To, strings.Join(v.Replicas, ", ")))
	case !request.Force && r.Priority == 0:
		return decision{}, fmt.Errorf("%s has replica-priority 0; raise that, or pass --force", heir)
	}
	return decision{Kind: install, Heir: heir, Why: "an operator asked"}, nil
}

// catchUp returns once a replica has every write of a node that is held, in the pools of the others too.
func (k *keeper) catchUp(ctx context.Context, s nodeVersion, replica string, others []*keeper) error {
	for _, held := range append(others, k) {
		if _, err := held.settle(ctx, settleWait); err != nil {
			return fmt.Errorf("the proxies did not finish their requests to node %q in time (%v); nothing has changed", held.node, err)
		}
	}
	k.monitor.Refresh(ctx, k.pool, s.node.Addr)
	primary := k.monitor.State(k.pool, s.node.Addr)
	ctx, cancel := context.WithTimeout(ctx, s.pool.BriefLimit()/2) // held requests must not time out
	defer cancel()
	if !primary.Answers || !k.await(ctx, replica, levelWith(primary)) {
		return fmt.Errorf("replica %s did not catch up within %v; nothing has changed", replica, s.pool.BriefLimit()/2)
	}
	return nil
}
