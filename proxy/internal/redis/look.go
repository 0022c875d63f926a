package redis

import (
	"bytes"
	"context"
	"slices"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

// stock is what a look found at one key.
type stock struct {
	// amount is about how many elements the command could take. It is 0 only for none.
	amount int
	// err is a node's refusal or failure.
	err error
}

const (
	errStreamGone replyError = "UNBLOCKED the stream key no longer exists"
	errGroupGone  replyError = "NOGROUP the consumer group this client was blocked on no longer exists"
)

// look reads what each source has for the command. It takes nothing and locks nothing,
// and its permit keeps it from seeing half of a transaction.
func (w *waiter) look(ctx context.Context) ([]stock, error) {
	for attempt := 1; ; attempt++ {
		w.checkTime()
		// The last look counts as a write, so that the replicas' keys are empty too.
		a := wire.Access{Keys: w.sources(), Database: int(w.s.mode.Database), Write: w.expired && w.spec.Write}
		permit, err := w.admit(ctx, a)
		if err != nil {
			return nil, err
		}
		if w.expired && w.spec.Write && !a.Write {
			_ = permit.Release(false) // nothing was sent
			continue
		}
		stocks := w.stocks(permit)
		doubtful := closed(permit.Superseded()) && slices.ContainsFunc(stocks, func(s stock) bool { return s.err != nil })
		if err = permit.Release(false); err == nil && !doubtful || attempt >= readAttempts {
			return stocks, err
		}
	}
}

func (w *waiter) stocks(permit wire.Permit) []stock {
	keys, d := w.sources(), w.seat.demand
	stocks := make([]stock, len(keys))
	// ask sends a command for each key that has not failed.
	ask := func(words func(i int, key string) []string, read func(i int, reply []byte)) {
		var parts []part
		var asked []int
		for i, key := range keys {
			if stocks[i].err == nil {
				parts, asked = append(parts, part{placeOf(permit.Routes(), key), resp.Request(words(i, string(key))...)}), append(asked, i)
			}
		}
		for n, result := range w.s.send(permit, parts) {
			i := asked[n]
			if stocks[i].err = problem(result); stocks[i].err == nil {
				read(i, result.Reply)
			}
		}
	}
	if !w.stream {
		length := "LLEN"
		if d.goods == sortedMembers {
			length = "ZCARD"
		}
		ask(func(_ int, key string) []string { return []string{length, key} },
			func(i int, reply []byte) { stocks[i].amount, _ = resp.Number(reply) })
		return stocks
	}

	if err := w.fixStreamEnds(permit); err != nil {
		return slices.Repeat([]stock{{err: err}}, len(keys))
	}
	after, lags := slices.Clone(w.streamIDs()), make([]int, len(keys))
	if d.goods == groupEntries {
		ask(func(_ int, key string) []string { return []string{"XINFO", "GROUPS", key} },
			func(i int, reply []byte) { after[i], lags[i], stocks[i].err = groupPosition(reply, d.group) })
	}
	ask(func(i int, key string) []string {
		return []string{"XREAD", "COUNT", "1", "STREAMS", key, string(after[i])}
	},
		func(i int, reply []byte) {
			if !resp.IsNull(reply) {
				stocks[i].amount = max(lags[i], 1)
			}
		})
	if idle := w.reading().claim; idle != nil {
		ask(func(_ int, key string) []string {
			return []string{"XPENDING", key, d.group, "IDLE", string(idle), "-", "+", "1"}
		}, func(i int, reply []byte) { stocks[i].amount += len(resp.Elements(reply)) })
	}
	return stocks
}

// groupPosition finds in the reply to XINFO GROUPS the last id that a group was given, and
// how many entries follow that, or 0 if the node cannot tell.
func groupPosition(reply []byte, group string) (last []byte, lag int, err error) {
	for _, info := range resp.Elements(reply) {
		_, pairs, _ := bytes.Cut(info, []byte("\r\n")) // of a map or an array
		fields := map[string][]byte{}
		for values := resp.Values(pairs); len(values) >= 2; values = values[2:] {
			fields[string(resp.Text(values[0]))] = values[1]
		}
		if string(resp.Text(fields["name"])) == group {
			lag, _ = resp.Number(fields["lag"])
			return resp.Text(fields["last-delivered-id"]), lag, nil
		}
	}
	return nil, 0, errGroupGone
}
