package failover

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"
)

// ErrNotLeader means that this proxy does not lead, or not yet.
var ErrNotLeader = errors.New("this proxy is not the leader")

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
	// From and To are the old primary and the new. They are equal if there was
	// nothing to do.
	From string
	To   string
	// Pause is the longest that a request for the node's keys can have waited.
	Pause time.Duration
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
	return supervisor.keeper(request.Pool, request.Node, false).switchOver(context.WithoutCancel(ctx), request)
}

func (k *keeper) switchOver(ctx context.Context, request Request) (result Result, err error) {
	k.turn.Lock()
	defer k.turn.Unlock()
	s, v, err := k.look(ctx)
	if err != nil {
		return result, err
	}
	result = Result{From: v.Addr}
	if result.To, err = chooseHeir(v, request); err != nil || result.To == v.Addr {
		return result, err
	}
	if s.pool.Move != nil && !request.Force {
		return result, fmt.Errorf("keys of pool %q are moving; wait for that, or run proxyctl abort", k.pool)
	}

	began := time.Now()
	if s, err = k.hold(ctx, s); err != nil {
		return result, err
	}
	defer func() { err = errors.Join(err, k.release(ctx, s)) }()
	if err := k.catchUp(ctx, s, result.To); err != nil && !request.Force {
		return result, err
	}
	if err := k.promote(ctx, s, k.view(s), result.To); err != nil {
		return result, err
	}
	result.Pause = time.Since(began)
	k.log.Info("promoted a new primary", "primary", result.To, "was", v.Addr, "reason", "an operator asked")
	return result, nil
}

// chooseHeir returns the server that a request makes the primary.
func chooseHeir(v view, request Request) (string, error) {
	switch {
	case len(v.Replicas) == 0:
		return "", fmt.Errorf("node %q has no replicas; give it one in the topology, or use proxyctl replace-node", v.Name)
	case request.To == v.Addr, request.From != "" && request.From != v.Addr:
		return v.Addr, nil
	case request.To != "" && !slices.Contains(v.Replicas, request.To):
		return "", fmt.Errorf("%s is not a replica of node %q, which has %v", request.To, v.Name, v.Replicas)
	case !request.Force && !decide(v).Sound:
		return "", fmt.Errorf("the primary of node %q is not in order, so a replica may lack writes; pass --force to accept that", v.Name)
	}
	if request.To != "" {
		v.Replicas = []string{request.To}
	}
	heir := v.mostAdvanced(func(addr string) bool { return request.Force || v.Servers[addr].Copies(v.Addr) })
	if heir == "" && request.Force {
		return "", fmt.Errorf("no replica of node %q answers", v.Name)
	} else if heir == "" {
		return "", fmt.Errorf("no replica of node %q among %v is in sync; wait for one, or pass --force to lose what it lacks", v.Name, v.Replicas)
	}
	return heir, nil
}

// catchUp returns once a replica has every write of a node that is held.
func (k *keeper) catchUp(ctx context.Context, s snapshot, replica string) error {
	if _, err := k.settle(ctx, settleWait); err != nil {
		return fmt.Errorf("the proxies did not finish their requests to node %q in time (%v); nothing has changed", k.node, err)
	}
	k.monitor.Refresh(ctx, k.pool, s.node.Addr)
	primary := k.monitor.State(k.pool, s.node.Addr)
	ctx, cancel := context.WithTimeout(ctx, s.pool.Patience()/2) // held requests must not time out
	defer cancel()
	if !primary.Answers || !k.await(ctx, replica, levelWith(primary)) {
		return fmt.Errorf("replica %s did not catch up within %v; nothing has changed", replica, s.pool.Patience()/2)
	}
	return nil
}
