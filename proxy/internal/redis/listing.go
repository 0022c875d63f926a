package redis

// A list of keys is counted against its client only once it is merged. This file
// bounds the nodes' replies that are in memory until then.

import (
	"context"
	"slices"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

// manyKeys is the COUNT above which a SCAN takes turns, as KEYS does.
const manyKeys = 1000

func listsManyKeys(r request) bool {
	if r.spec.Name == "scan" {
		for i := 2; i+1 < len(r.args); i += 2 {
			if count, ok := resp.Integer(r.args[i+1]); resp.Is(r.args[i], "count") && (!ok || count > manyKeys) {
				return true
			}
		}
	}
	return r.spec.Name == "keys"
}

// inListingTurn has a task wait until no other lists many of the pool's keys.
func (s *session) inListingTurn(task wire.Task) wire.Task {
	return func(ctx context.Context) []byte {
		select {
		case s.state.listing <- struct{}{}:
		case <-ctx.Done():
			return nil
		}
		defer func() { <-s.state.listing }()
		return s.pushLarge(task(ctx))
	}
}

// sendKeys sends the parts of a KEYS to as many nodes at a time as total_buffer has
// room for. It returns one failure as soon as a part fails, or the replies together
// are more than a client may be sent.
func (s *session) sendKeys(permit wire.Permit, parts []part) (results []wire.Result) {
	limits, size := s.state.allowance.limits(), 0
	for some := range slices.Chunk(parts, max(limits.TotalBuffer/limits.LargestRequest(), 1)) {
		for _, result := range s.send(permit, some) {
			if size += len(result.Reply); size > limits.LargestRequest() {
				result = wire.Result{Err: wire.ErrTooLarge}
			}
			if problem(result) != nil {
				return []wire.Result{result}
			}
			results = append(results, result)
		}
	}
	return results
}
