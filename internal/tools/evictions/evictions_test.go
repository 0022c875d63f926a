package evictions

import (
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/store"
)

func TestTheTextbookTrace(t *testing.T) {
	const reads = "7 0 1 2 0 3 0 4 2 3 0 3 2 1 2 0 1 7 0 1"
	trace, err := ReadFile(strings.NewReader(strings.ReplaceAll(reads, " ", "\n")), 99, func(message string) { t.Error(message) })
	if err != nil {
		t.Fatal(err)
	}
	item := store.Size(store.Key{}, store.Item{Value: make([]byte, 100)})
	r, err := Replay(trace, []int64{3 * item})
	if err != nil || r.Reads != 20 || r.Keys != 6 || r.Bytes != 6*item {
		t.Fatalf("got %+v, %v", r, err)
	}
	for policy, want := range map[string]float64{"fifo": 15, "lru": 12, Optimum: 9} {
		if misses := math.Round(20 * (1 - r.Rows[0].HitRates[policy])); misses != want {
			t.Errorf("%s misses %v times, want %v", policy, misses, want)
		}
	}
}

func TestASampleIsCloseToTheWholeAndNothingBeatsTheOptimum(t *testing.T) {
	var whole, sample Trace
	keys := rand.NewZipf(rand.New(rand.NewPCG(1, 2)), 1.05, 20, 10_000)
	for range 40_000 {
		key := strconv.AppendUint(nil, 100_000+keys.Uint64(), 10)
		whole.Add(key, 0, 100, api.KeyUse{}, math.MaxInt)
		sample.Add(key, 0, 100, api.KeyUse{}, 12_000)
	}
	memories := []int64{256 << 10, 1 << 20}
	exact, _ := Replay(whole, memories)
	estimate, _ := Replay(sample, memories)
	if len(sample.Events) > 12_000 || estimate.Sampled > 0.25 {
		t.Fatalf("the sample has %d events, and %v of the keys", len(sample.Events), estimate.Sampled)
	}
	for i, row := range exact.Rows {
		for policy, rate := range row.HitRates {
			if guess := estimate.Rows[i].HitRates[policy]; rate > row.HitRates[Optimum] || math.Abs(guess-rate) > 0.03 {
				t.Errorf("%s with %d bytes: %.3f, estimated as %.3f; the optimum is %.3f", policy, row.Memory, rate, guess, row.HitRates[Optimum])
			}
		}
	}
}
