package chaos_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"ringproxy/integration/testbed"
)

// Each case does to a lone Redis what a faulty pool might, after one request of every kind.
func TestWhatTheAuditsFind(t *testing.T) {
	server := testbed.StartRedis(t)
	client := redis.NewClient(&redis.Options{Addr: server.Addr})
	defer client.Close()
	var b *bank
	var q *queue
	do := func(args ...any) { testbed.Must(t, client.Do(t.Context(), args...).Err()) }
	inDoubt := func() *transfer {
		b.sent = append(b.sent, &transfer{number: len(b.sent), from: b.accounts[0], to: b.accounts[1], amount: 7})
		return b.sent[len(b.sent)-1]
	}
	apply := func(tr *transfer) { testbed.Must(t, tr.byMulti(t.Context(), client)) }
	tests := []struct {
		name   string
		damage func()
		want   string
	}{
		{"transfers in doubt are whole or absent", func() { inDoubt(); apply(inDoubt()) }, ""},
		{"half of a transfer", func() { tr := inDoubt(); do("DECRBY", tr.from.balance, 7); do("RPUSH", tr.from.statement, tr.number) }, "1 debits"},
		{"a transfer twice", func() { tr := inDoubt(); apply(tr); apply(tr) }, "2 debits"},
		{"an acknowledged transfer is absent", func() { inDoubt().result = acknowledged }, "0 debits"},
		{"a declined transfer took effect", func() { b.sent[0].result = declined }, "declined"},
		{"balances change with no statement", func() { do("DECRBY", "balance0", 7); do("INCRBY", "balance1", 7) }, "adds up"},
		{"a deposit is overwritten", func() { do("DECRBY", "balance0", deposit) }, "adds up"},
		{"a read sees half of a transfer", func() {
			do("DECRBY", "balance0", 7)
			testbed.Must(t, b.others()[0].send(client))
			do("INCRBY", "balance0", 7)
		}, "MGET"},
		{"a job is lost", func() { do("DEL", "done") }, "is in []"},
		{"a job is in two lists", func() { do("LPUSH", "processing0", 0) }, "is in [done processing0]"},
		{"a job goes back", func() { do("LMOVE", "done", "source", "LEFT", "LEFT") }, "is in [source]"},
		{"a job is handed out twice", func() { q.taken = append(q.taken, "0") }, "taken 2 times"},
	}
	for _, tt := range tests {
		do("FLUSHALL")
		named := func(name string, _ placement) string { return name }
		b, q = newBank(named), newQueue(named, 1, false)
		for _, r := range slices.Concat(b.transfers(), b.others(), []request{q.oneJob()}) {
			testbed.Must(t, r.send(client))
		}
		tt.damage()
		ofBank, err := b.audit(client)
		testbed.Must(t, err)
		ofQueue, err := q.audit(client)
		testbed.Must(t, err)
		if got := strings.Join(slices.Concat(ofBank, ofQueue), "\n"); !strings.Contains(got, tt.want) || tt.want == "" && got != "" {
			t.Errorf("%s: found %q, want %q", tt.name, got, tt.want)
		}
	}
}
