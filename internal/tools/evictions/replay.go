package evictions

import (
	"container/heap"
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"ringproxy/internal/store"
)

// Optimum names Belady's rule, which knows the future: it evicts the item whose
// next read is furthest away. Nothing beats it when items have one size.
const Optimum = "optimum"

// defaultSizes is how many amounts of memory are tried unless some are given.
const defaultSizes = 10

// Report is the outcome of a replay. With a Sampled below 1, all but Reads are
// estimates.
type Report struct {
	Reads int64 `json:"reads"`
	Keys  int64 `json:"keys"`
	// Bytes is the memory that holds every key.
	Bytes int64 `json:"bytes"`
	// Sampled is the share of the keys that were replayed.
	Sampled  float64  `json:"sampled"`
	Policies []string `json:"policies"`
	Rows     []Row    `json:"rows"`
}

// Row has each policy's hit rate, from 0 to 1, with one amount of memory.
type Row struct {
	Memory   int64              `json:"memory"`
	HitRates map[string]float64 `json:"hit_rates"`
}

// workload is a trace with its keys numbered. A key has the greatest size seen,
// since a miss shows none.
type workload struct {
	reads []int32
	next  []int32 // for each read, the next one of its key
	keys  []store.Key
	items []store.Item
}

const never = math.MaxInt32

func prepare(t Trace) (w workload) {
	sizes, numbers, largest := map[uint64]uint32{}, map[uint64]int32{}, uint32(0)
	for _, e := range t.Events {
		sizes[e.Key], largest = max(sizes[e.Key], e.Size), max(largest, e.Size)
	}
	filler := make([]byte, min(largest, largestItem))
	for _, e := range t.Events {
		if e.Write {
			continue
		}
		n, known := numbers[e.Key]
		if !known {
			n = int32(len(w.keys))
			name := binary.BigEndian.AppendUint32(nil, uint32(n))
			numbers[e.Key], w.keys = n, append(w.keys, store.Key{Name: string(name)})
			w.items = append(w.items, store.Item{Value: filler[:max(min(int(sizes[e.Key]), len(filler))-len(name), 0)]})
		}
		w.reads = append(w.reads, n)
	}
	w.next = make([]int32, len(w.reads))
	upcoming := slices.Repeat([]int32{never}, len(w.keys))
	for i, key := range slices.Backward(w.reads) {
		w.next[i], upcoming[key] = upcoming[key], int32(i)
	}
	return w
}

func (w *workload) size(key int32) int64 { return store.Size(w.keys[key], w.items[key]) }

// Replay plays the reads as a cache-aside client would, from an empty cache: a
// miss stores the key. Without memories it picks a range up to all the keys.
func Replay(t Trace, memories []int64) (Report, error) {
	w := prepare(t)
	if len(w.reads) == 0 {
		return Report{}, errors.New("the trace has no reads to replay")
	}
	scale := math.Exp2(float64(t.Halvings))
	report := Report{Reads: t.Reads, Keys: int64(scale) * int64(len(w.keys)), Sampled: 1 / scale, Policies: append(store.Policies(), Optimum)}
	for key := range w.keys {
		report.Bytes += int64(scale) * w.size(int32(key))
	}
	if len(memories) == 0 {
		memories = doublings(report.Bytes, report.Bytes/int64(len(w.keys)))
	}
	memories = slices.Compact(slices.Sorted(slices.Values(memories)))

	var group errgroup.Group
	group.SetLimit(runtime.GOMAXPROCS(0))
	misses := make([][]int64, len(memories))
	for i, memory := range memories {
		misses[i] = make([]int64, len(report.Policies))
		for j, policy := range report.Policies {
			group.Go(func() (err error) {
				misses[i][j], err = w.misses(policy, memory>>t.Halvings)
				return err
			})
		}
	}
	err := group.Wait()
	for i, memory := range memories {
		row := Row{memory, map[string]float64{}}
		for j, policy := range report.Policies {
			// Misses are scaled and not hits, which depend on whether the sample
			// happens to have the hottest keys.
			row.HitRates[policy] = max(1-scale*float64(misses[i][j])/float64(t.Reads), 0)
		}
		report.Rows = append(report.Rows, row)
	}
	return report, err
}

// doublings returns powers of two from about least to the first that holds all.
func doublings(all, least int64) (sizes []int64) {
	for size := int64(1) << bits.Len64(uint64(all-1)); size >= least && len(sizes) < defaultSizes; size /= 2 {
		sizes = append(sizes, size)
	}
	return sizes
}

func (w *workload) misses(policy string, memory int64) (misses int64, err error) {
	if policy == Optimum {
		return w.fewestMisses(memory), nil
	}
	p, err := store.NewPolicy(policy)
	if err != nil {
		return 0, err
	}
	s := store.New(memory, p, time.Now)
	for _, key := range w.reads {
		if _, hit := s.Get(w.keys[key]); !hit {
			misses++
			_ = s.Set(w.keys[key], w.items[key]) // one that is too large misses again
		}
	}
	return misses, nil
}

func (w *workload) fewestMisses(memory int64) (misses int64) {
	held, used := make([]bool, len(w.keys)), int64(0)
	// It has the next read of each key held, above reads that are past.
	var furthest latestFirst
	for i, key := range w.reads {
		size := w.size(key)
		if !held[key] {
			if misses++; size > memory {
				continue
			}
			for used += size; used > memory; {
				next, _ := heap.Pop(&furthest).(int32)
				held[w.reads[next]], used = false, used-w.size(w.reads[next])
			}
		}
		if held[key] = w.next[i] != never; held[key] {
			heap.Push(&furthest, w.next[i])
		} else {
			used -= size
		}
	}
	return misses
}

type latestFirst []int32

func (l latestFirst) Len() int           { return len(l) }
func (l latestFirst) Less(i, j int) bool { return l[i] > l[j] }
func (l latestFirst) Swap(i, j int)      { l[i], l[j] = l[j], l[i] }

func (l *latestFirst) Push(x any) {
	read, _ := x.(int32)
	*l = append(*l, read)
}

func (l *latestFirst) Pop() any {
	last := (*l)[len(*l)-1]
	*l = (*l)[:len(*l)-1]
	return last
}
