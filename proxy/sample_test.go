package proxy

import (
	"fmt"
	"testing"
	"time"
)

// At 100,000 requests a second, one sample of a cold key stands for 100 a second.
func TestOnlyAKeyThatIsHotIsCalledSo(t *testing.T) {
	var s sample
	var now instant
	for i := range 1_000_000 {
		now += 10 * time.Microsecond
		if s.skip--; s.skip >= 0 {
			continue
		}
		key := "hot"
		if i%5 != 0 {
			key = fmt.Sprint("cold", i)
		}
		s.take([][]byte{[]byte(key)}, now)
	}
	rates := map[uint64]estimate{}
	s.addRates(rates, now)
	if hot := hottest(rates); len(hot) != 1 || hot[0].Key != "hot" || hot[0].PerSecond < 12_000 || hot[0].PerSecond > 28_000 {
		t.Errorf("want one key at about 20,000 a second, got %v", hot)
	}
}
