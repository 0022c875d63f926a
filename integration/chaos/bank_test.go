package chaos_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"
)

const (
	// mostAmount bounds a transfer. Amounts are random, so halves of two do not cancel out.
	mostAmount = 100_000
	// deposit is what a plain INCRBY adds. It is far above any sum of transfers, so
	// a total that is no multiple of it shows a part of one.
	deposit = 1_000_000_000
)

// bank moves amounts between accounts that start at zero. A transfer writes four
// keys: both balances, and its number to a statement of each account. So the audit
// can tell how often each side took effect, even where the client got no reply.
type bank struct {
	accounts []*account

	mu sync.Mutex
	// sent has every transfer, at the index of its number.
	sent []*transfer
	// badReads describes the reads that showed an impossible total.
	badReads []string
}

type account struct {
	balance, statement string
	// depositsSent and depositsAcknowledged are guarded by the bank's mutex.
	depositsSent, depositsAcknowledged int64
}

type transfer struct {
	number   int
	kind     string
	from, to *account
	amount   int64
	began    time.Time
	result   result
}

func newBank(key func(string, placement) string) *bank {
	b := &bank{}
	// An account's two keys never share a node, so every transfer crosses nodes.
	for i, at := range [][2]placement{{staysOnA, leavesNodeB}, {staysOnB, leavesNodeA}, {leavesNodeA, staysOnB}, {leavesNodeB, staysOnA}} {
		b.accounts = append(b.accounts, &account{balance: key(fmt.Sprint("balance", i), at[0]), statement: key(fmt.Sprint("statement", i), at[1])})
	}
	return b
}

func (b *bank) balances() (keys []string) {
	for _, a := range b.accounts {
		keys = append(keys, a.balance)
	}
	return keys
}

func (b *bank) keys() []string {
	keys := b.balances()
	for _, a := range b.accounts {
		keys = append(keys, a.statement)
	}
	return keys
}

func (b *bank) transfers() []request {
	return []request{
		b.transferBy("MULTI", (*transfer).byMulti),
		b.transferBy("WATCH", (*transfer).byWatch),
		b.transferBy("a script", (*transfer).byScript),
		b.transferBy("a script with undeclared keys", (*transfer).byUndeclaredKeys),
	}
}

// others are the requests that run beside the transfers.
func (b *bank) others() []request {
	mget := b.readBy("MGET", func(client *redis.Client) ([]any, error) {
		return client.MGet(context.Background(), b.balances()...).Result()
	})
	return []request{mget, {"INCRBY", b.makeDeposit}, mget, b.readBy("MULTI", b.readInMulti), mget}
}

func (b *bank) transferBy(kind string, send func(*transfer, context.Context, *redis.Client) error) request {
	return request{"a transfer by " + kind, func(client *redis.Client) error {
		order := rand.Perm(len(b.accounts))
		t := &transfer{kind: kind, from: b.accounts[order[0]], to: b.accounts[order[1]], amount: 1 + rand.Int64N(mostAmount), began: time.Now()}
		b.mu.Lock()
		t.number, b.sent = len(b.sent), append(b.sent, t)
		b.mu.Unlock()
		err := send(t, context.Background(), client)
		if err == nil {
			t.result = acknowledged
		} else if errors.Is(err, redis.TxFailedErr) {
			t.result = declined
		}
		return err
	}}
}

func (t *transfer) record(ctx context.Context, tx redis.Pipeliner) {
	tx.RPush(ctx, t.from.statement, t.number)
	tx.RPush(ctx, t.to.statement, t.number)
}

func (t *transfer) byMulti(ctx context.Context, client *redis.Client) error {
	_, err := client.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		tx.DecrBy(ctx, t.from.balance, t.amount)
		tx.IncrBy(ctx, t.to.balance, t.amount)
		t.record(ctx, tx)
		return nil
	})
	return err
}

// byWatch overwrites the balances, so it undoes any write that WATCH misses.
func (t *transfer) byWatch(ctx context.Context, client *redis.Client) error {
	return client.Watch(ctx, func(conn *redis.Tx) error {
		values, err := conn.MGet(ctx, t.from.balance, t.to.balance).Result()
		if err != nil {
			return err
		}
		_, err = conn.TxPipelined(ctx, func(tx redis.Pipeliner) error {
			tx.Set(ctx, t.from.balance, amountOf(values[0])-t.amount, 0)
			tx.Set(ctx, t.to.balance, amountOf(values[1])+t.amount, 0)
			t.record(ctx, tx)
			return nil
		})
		return err
	}, t.from.balance, t.to.balance)
}

// The scripts overwrite the balances too, so they undo any write that comes between their calls.
var (
	declaredKeys = redis.NewScript(`
		local from, to = redis.call('GET', KEYS[1]) or 0, redis.call('GET', KEYS[2]) or 0
		redis.call('SET', KEYS[1], string.format('%.0f', from - ARGV[1]))
		redis.call('RPUSH', KEYS[3], ARGV[2])
		redis.call('SET', KEYS[2], string.format('%.0f', to + ARGV[1]))
		return redis.call('RPUSH', KEYS[4], ARGV[2])`)
	// This one has written before it names the other account.
	undeclaredKeys = redis.NewScript(`
		redis.call('DECRBY', KEYS[1], ARGV[1])
		local to = redis.call('GET', ARGV[3]) or 0
		redis.call('RPUSH', ARGV[4], ARGV[2])
		redis.call('SET', ARGV[3], string.format('%.0f', to + ARGV[1]))
		return redis.call('RPUSH', ARGV[5], ARGV[2])`)
)

func (t *transfer) byScript(ctx context.Context, client *redis.Client) error {
	return declaredKeys.Run(ctx, client, []string{t.from.balance, t.to.balance, t.from.statement, t.to.statement}, t.amount, t.number).Err()
}

func (t *transfer) byUndeclaredKeys(ctx context.Context, client *redis.Client) error {
	return undeclaredKeys.Run(ctx, client, []string{t.from.balance}, t.amount, t.number, t.to.balance, t.from.statement, t.to.statement).Err()
}

func (b *bank) makeDeposit(client *redis.Client) error {
	a := b.accounts[rand.IntN(len(b.accounts))]
	b.mu.Lock()
	a.depositsSent++
	b.mu.Unlock()
	if err := client.IncrBy(context.Background(), a.balance, deposit).Err(); err != nil {
		return err
	}
	b.mu.Lock()
	a.depositsAcknowledged++
	b.mu.Unlock()
	return nil
}

func (b *bank) deposits() (sent, acknowledged int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, a := range b.accounts {
		sent, acknowledged = sent+a.depositsSent, acknowledged+a.depositsAcknowledged
	}
	return sent, acknowledged
}

// isDeposits reports whether an amount is from least to most deposits, and nothing else.
func isDeposits(amount, least, most int64) bool {
	return amount%deposit == 0 && amount/deposit >= least && amount/deposit <= most
}

// readBy checks a read of all balances. Their total must have every deposit that
// was acknowledged before it, and may have any that was sent before its reply.
func (b *bank) readBy(kind string, read func(*redis.Client) ([]any, error)) request {
	return request{"a read by " + kind, func(client *redis.Client) error {
		_, least := b.deposits()
		values, err := read(client)
		if err != nil {
			return err
		}
		most, _ := b.deposits()
		var total int64
		for _, value := range values {
			total += amountOf(value)
		}
		if !isDeposits(total, least, most) {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.badReads = append(b.badReads, fmt.Sprintf("at %s, %s through %s showed %v, whose total of %d is not %d to %d deposits",
				time.Now().Format(clock), kind, client.Options().Addr, values, total, least, most))
		}
		return nil
	}}
}

func (b *bank) readInMulti(client *redis.Client) (values []any, err error) {
	replies, err := client.TxPipelined(context.Background(), func(tx redis.Pipeliner) error {
		for _, key := range b.balances() {
			tx.MGet(context.Background(), key) // unlike GET, it does not make an error of a missing key
		}
		return nil
	})
	for _, reply := range replies {
		values = append(values, reply.(*redis.SliceCmd).Val()...)
	}
	return values, err
}

// amountOf reads a balance, which is zero until its first write.
func amountOf(value any) int64 {
	text, _ := value.(string)
	amount, _ := strconv.ParseInt(text, 10, 64)
	return amount
}

// audit returns what is wrong with the bank, once its clients have stopped. It
// reads in one transaction, since a request that timed out may still arrive.
func (b *bank) audit(client *redis.Client) (findings []string, _ error) {
	ctx := context.Background()
	var balances *redis.SliceCmd
	statements := map[*account]*redis.StringSliceCmd{}
	if _, err := client.TxPipelined(ctx, func(tx redis.Pipeliner) error {
		balances = tx.MGet(ctx, b.balances()...)
		for _, a := range b.accounts {
			statements[a] = tx.LRange(ctx, a.statement, 0, -1)
		}
		return nil
	}); err != nil {
		return nil, err
	}
	recorded, transferred := map[*account]map[string]int{}, map[*account]int64{}
	for a, statement := range statements {
		recorded[a] = count(statement.Val())
	}
	for _, t := range b.sent {
		number := strconv.Itoa(t.number)
		debits, credits := recorded[t.from][number], recorded[t.to][number]
		if debits != credits || !t.result.allows(debits) {
			findings = append(findings, fmt.Sprintf("transfer %d by %s, sent at %s and %v, has %d debits in %s and %d credits in %s",
				t.number, t.kind, t.began.Format(clock), t.result, debits, t.from.statement, credits, t.to.statement))
		}
		transferred[t.from] -= int64(debits) * t.amount
		transferred[t.to] += int64(credits) * t.amount
	}
	for i, a := range b.accounts {
		if balance := amountOf(balances.Val()[i]); !isDeposits(balance-transferred[a], a.depositsAcknowledged, a.depositsSent) {
			findings = append(findings, fmt.Sprintf("%s is %d, but its statement adds up to %d beside %d to %d deposits",
				a.balance, balance, transferred[a], a.depositsAcknowledged, a.depositsSent))
		}
	}
	// One lasting error spoils every later read, so only the first read is put ahead of the rest.
	first := min(len(b.badReads), 1)
	return slices.Concat(b.badReads[:first], findings, b.badReads[first:]), nil
}

func count(items []string) map[string]int {
	counts := map[string]int{}
	for _, item := range items {
		counts[item]++
	}
	return counts
}
