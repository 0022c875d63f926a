package chaos_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"

	"github.com/redis/go-redis/v9"
)

// blockSeconds is how long a worker waits for a job. The end of an episode waits for that.
const blockSeconds = "0.2"

// queue passes numbered jobs from a source, through a list of each worker's own, to
// a list of those done. Every job must be in exactly one list, whatever failed.
type queue struct {
	source, done string
	processing   []string

	mu sync.Mutex
	// pushed has the result of each job's push, at the index of its number.
	pushed []result
	// taken and finished have the jobs that replies showed leaving the source, and reaching done.
	taken, finished []string
}

// newQueue makes each move cross nodes. With the spare in, the three stages have a node each.
func newQueue(key func(string, placement) string, workers int, sourceMoves bool) *queue {
	source, done := staysOnA, leavesNodeA
	if sourceMoves {
		source, done = done, source
	}
	q := &queue{source: key("source", source), done: key("done", done)}
	for i := range workers {
		q.processing = append(q.processing, key(fmt.Sprint("processing", i), staysOnB))
	}
	return q
}

func (q *queue) keys() []string { return append([]string{q.source, q.done}, q.processing...) }

func (q *queue) producer() request {
	return request{"LPUSH", func(client *redis.Client) error {
		q.mu.Lock()
		job := len(q.pushed)
		q.pushed = append(q.pushed, unknown)
		q.mu.Unlock()
		if err := client.LPush(context.Background(), q.source, job).Err(); err != nil {
			return err
		}
		q.mu.Lock()
		q.pushed[job] = acknowledged
		q.mu.Unlock()
		return nil
	}}
}

func (q *queue) worker(i int) request {
	// After an error the worker's list may hold jobs that it has not been told of.
	unsure := false
	return request{"BLMOVE", func(client *redis.Client) (err error) {
		defer func() { unsure = err != nil }()
		for unsure {
			if unsure, err = q.finish(client, i); err != nil {
				return err
			}
		}
		if took, err := q.take(client, i); !took {
			return err
		}
		_, err = q.finish(client, i)
		return err
	}}
}

// oneJob fails unless a job goes all the way.
func (q *queue) oneJob() request {
	return request{"a job's way through the queue", func(client *redis.Client) error {
		if err := q.producer().send(client); err != nil {
			return err
		}
		for _, step := range []func(*redis.Client, int) (bool, error){q.take, q.finish} {
			if moved, err := step(client, 0); !moved {
				return errors.Join(errors.New("no job moved"), err)
			}
		}
		return nil
	}}
}

func (q *queue) take(client *redis.Client, worker int) (bool, error) {
	return q.move(client, &q.taken, "BLMOVE", q.source, q.processing[worker], "RIGHT", "LEFT", blockSeconds)
}

func (q *queue) finish(client *redis.Client, worker int) (bool, error) {
	return q.move(client, &q.finished, "LMOVE", q.processing[worker], q.done, "RIGHT", "LEFT")
}

// move sends a command, and adds the job that it moved, if any, to seen.
func (q *queue) move(client *redis.Client, seen *[]string, command ...any) (moved bool, _ error) {
	job, err := client.Do(context.Background(), command...).Text()
	if errors.Is(err, redis.Nil) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	*seen = append(*seen, job)
	return true, nil
}

// audit returns what is wrong with the queue, once its clients have stopped.
func (q *queue) audit(client *redis.Client) (findings []string, _ error) {
	replies, err := client.TxPipelined(context.Background(), func(tx redis.Pipeliner) error {
		for _, key := range q.keys() {
			tx.LRange(context.Background(), key, 0, -1)
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	lists := map[string][]string{}
	for i, key := range q.keys() {
		for _, job := range replies[i].(*redis.StringSliceCmd).Val() {
			lists[job] = append(lists[job], key)
		}
	}
	taken, finished := count(q.taken), count(q.finished)
	for number, push := range q.pushed {
		job := strconv.Itoa(number)
		in := lists[job]
		delete(lists, job)
		wrongCount := !push.allows(len(in)) || taken[job] > len(in) || finished[job] > len(in)
		wentBack := taken[job] > 0 && slices.Contains(in, q.source) || finished[job] > 0 && !slices.Contains(in, q.done)
		if wrongCount || wentBack {
			findings = append(findings, fmt.Sprintf("job %s, whose push was %v, was taken %d times and finished %d times, and is in %v",
				job, push, taken[job], finished[job], in))
		}
	}
	for job, in := range lists {
		findings = append(findings, fmt.Sprintf("%q is in %v, but was never pushed", job, in))
	}
	return findings, nil
}
