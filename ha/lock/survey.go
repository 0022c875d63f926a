package lock

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"ringproxy/internal/txn"
)

// firstAnswerLimit is how long a node may take over the first question of a reading. One
// that is slower is read later, and holds up no other.
const firstAnswerLimit = 300 * time.Millisecond

var (
	errSlow = errors.New("it did not answer in time")
	// errStillSlow is for a node that is late again. To wait for it would take one new fence after another.
	errStillSlow = errors.New("it did not answer in time, twice in a row")
)

// surveyor asks each of a pool's nodes on a goroutine of its own. It serves one caller at a time.
type surveyor struct {
	proxy Proxy
	pool  string
	// asking has the nodes whose last question is still unanswered.
	asking sync.Map
	// late counts the latest questions in a row that each node has not answered in time.
	late map[string]int
	// answeredLate is notified when a question ends that was no longer waited for.
	answeredLate chan struct{}
}

func newSurveyor(proxy Proxy, pool string) *surveyor {
	return &surveyor{proxy: proxy, pool: pool, late: map[string]int{}, answeredLate: make(chan struct{}, 1)}
}

func (s *surveyor) busy(node string) bool {
	_, busy := s.asking.Load(node)
	return busy
}

// nodes names those that serve keys.
func (s *surveyor) nodes(ctx context.Context) ([]string, error) {
	store, _, err := s.proxy.Journals(ctx, s.pool)
	if err != nil {
		return nil, err
	}
	return store.Nodes(), store.Close()
}

// answer is a node's outcomes, or why it has none.
type answer struct {
	node     string
	outcomes []txn.Outcome
	err      error
}

// ask calls question for each node. With a limit, it waits no longer for the answers.
func (s *surveyor) ask(ctx context.Context, nodes []string, limit time.Duration, question func(txn.Store, string) []txn.Outcome) map[string]answer {
	answers, arrived, asked := map[string]answer{}, make(chan answer), 0
	gone := make(chan struct{})
	defer close(gone)
	for _, node := range nodes {
		_, busy := s.asking.LoadOrStore(node, true)
		if !busy {
			s.late[node]++ // until its answer arrives
		}
		if answers[node] = (answer{node: node, err: errSlow}); s.late[node] > 1 {
			answers[node] = answer{node: node, err: errStillSlow}
		}
		if busy {
			continue
		}
		asked++
		go func() {
			a := answer{node: node}
			store, _, err := s.proxy.Journals(ctx, s.pool)
			if a.err = err; err == nil {
				a.outcomes = question(store, node)
				a.err = store.Close()
			}
			s.asking.Delete(node)
			select {
			case arrived <- a:
			case <-gone:
				notify(s.answeredLate)
			}
		}()
	}
	var timeout <-chan time.Time
	if limit > 0 {
		timeout = time.After(limit)
	}
	for range asked {
		select {
		case a := <-arrived:
			answers[a.node] = a
			delete(s.late, a.node)
		case <-timeout:
			return answers
		case <-ctx.Done():
			return answers
		}
	}
	return answers
}

// head is a node's fence, and whether that can be replaced.
type head struct {
	txn.Journal
	// unreadable and unwritable are nil if all is well.
	unreadable, unwritable error
}

// heads reads the nodes' fences. A server that will never say has no journal. With
// writing, it also asks whether each would take a write.
func (s *surveyor) heads(ctx context.Context, nodes []string, writing bool) map[string]head {
	heads := map[string]head{}
	answers := s.ask(ctx, nodes, firstAnswerLimit, func(store txn.Store, node string) []txn.Outcome {
		outcomes := store.Do(txn.Head(node))
		if writing && outcomes[0].Status == txn.Done {
			outcomes = append(outcomes, store.Do(txn.Op{Kind: txn.Check, Node: node, Thorough: true})...)
		}
		return outcomes
	})
	for node, a := range answers {
		h := head{unreadable: a.err}
		if a.err == nil {
			if last := a.outcomes[len(a.outcomes)-1]; last.Status != txn.Done {
				h.unwritable = explain(node, last)
			}
			if a.outcomes[0].Status != txn.Denied {
				h.Journal, h.unreadable = journalOf(a.outcomes[0])
			}
		}
		if h.unreadable != nil {
			h.unreadable = fmt.Errorf("node %s is unavailable: %w", node, h.unreadable)
		}
		heads[node] = h
	}
	return heads
}

func journalOf(o txn.Outcome) (txn.Journal, error) {
	if err := o.Failure(); err != nil {
		return txn.Journal{}, err
	}
	return txn.ReadJournal(o.Fields)
}

// denial is a node's lasting refusal to take a fence.
type denial struct{ error }

// explain words a node's refusal to take a fence.
func explain(node string, o txn.Outcome) error {
	if o.Status == txn.Denied {
		return denial{fmt.Errorf("node %s refuses a command that cross_node_multi: atomic needs (%w); "+
			"allow EVAL, MULTI, WATCH and the hash commands on keys that start with __ringproxy:, or set cross_node_multi: split", node, o.Err)}
	}
	return fmt.Errorf("node %s cannot take a write: %w", node, o.Failure())
}

// errOvertaken means that someone else replaced a fence meanwhile.
var errOvertaken = errors.New("a node's fence was replaced meanwhile")

// fenceAndRead replaces the fences that were seen with f.fence, and reads the journals
// behind it. It leaves alone those that have it. members is as in txn.Raising, and with it
// the entries of nodes that the last fence left out are removed.
func (s *surveyor) fenceAndRead(ctx context.Context, heads map[string]head, members []string, f *findings) error {
	f.journals, f.unfenced, f.blank = map[string]txn.Journal{}, map[string]error{}, map[string]bool{}
	var readable []string
	seen := map[string]txn.Journal{}
	for node, h := range heads {
		if f.unfenced[node] = h.unreadable; h.unreadable == nil {
			readable, seen[node] = append(readable, node), h.Journal
		}
	}
	raising := txn.Raising{Fence: f.fence, Members: members, Newcomers: txn.Newcomers(seen), Commits: f.commits}
	answers := s.ask(ctx, readable, 0, func(store txn.Store, node string) []txn.Outcome {
		raised := txn.Outcome{}
		switch h := heads[node]; {
		case h.Fence == f.fence:
		case h.unwritable != nil:
			raised = txn.Outcome{Status: txn.Refused}
		default:
			raised = store.Do(raising.On(node, h.Journal))[0]
		}
		read := store.Do(txn.Op{Kind: txn.Inspect, Node: node})[0]
		if raised.Status == txn.Done && read.Status == txn.Done && raising.Newcomers[node] && members != nil {
			read = store.Do(txn.Wipe(node, f.fence, read.Fields))[0]
		}
		return []txn.Outcome{raised, read}
	})
	for node, a := range answers {
		if f.unfenced[node] = a.err; a.err != nil {
			continue
		}
		raised, read := a.outcomes[0], a.outcomes[1]
		journal, err := journalOf(read)
		switch {
		case raised.Status == txn.Fenced:
			return errOvertaken
		case raised.Status != txn.Done:
			if f.unfenced[node] = heads[node].unwritable; f.unfenced[node] == nil {
				f.unfenced[node] = explain(node, raised)
			}
			// Under the fence that it keeps, an earlier holder's step could land once the node takes writes again.
			closed := journal.Fence == "" || errors.As(f.unfenced[node], new(denial))
			f.blank[node] = raised.Status != txn.Unknown && (read.Status == txn.Denied || err == nil && journal.Empty() && closed)
		case err != nil:
			f.unfenced[node] = fmt.Errorf("node %s is unavailable: %w", node, err)
		default:
			delete(f.unfenced, node)
			f.journals[node] = journal
		}
	}
	return nil
}

// cases judges the journals as they are, behind no new fence, and reports whether it could read them all.
func (s *surveyor) cases(ctx context.Context) (cases []txn.Case, complete bool) {
	serving, err := s.nodes(ctx)
	journals := map[string]txn.Journal{}
	for node, a := range s.ask(ctx, serving, 0, func(store txn.Store, node string) []txn.Outcome {
		return store.Do(txn.Op{Kind: txn.Inspect, Node: node})
	}) {
		if a.err != nil {
			continue
		}
		if journal, err := journalOf(a.outcomes[0]); err == nil {
			journals[node] = journal
		}
	}
	return txn.Judge(serving, journals, nil), err == nil && len(journals) == len(serving)
}

// highest returns the highest number among the nodes' fences.
func highest(heads map[string]head) (number uint64) {
	for _, h := range heads {
		number = max(number, txn.FenceNumber(h.Fence))
	}
	return number
}
