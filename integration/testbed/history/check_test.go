package history

import (
	"errors"
	"testing"
	"time"

	"ringproxy/router"
)

func TestCheck(t *testing.T) {
	const a, b = valueStride, 2 * valueStride
	write := func(v int64) operation { return operation{verb: set, value: v} }
	saw := func(verb verb, result int64) operation { return operation{verb: verb, result: result} }
	failed := func(op operation) operation { op.err, op.sent = errors.New("timeout"), true; return op }
	unsent := func(op operation) operation { op.err = errors.New("connection refused"); return op }
	type verdict struct {
		linearizable        bool
		stale, misses, lost int
	}
	tests := []struct {
		name   string
		config Config
		ops    []operation
		want   verdict
	}{
		{"one cache", Config{}, []operation{write(a), saw(incr, a+1), saw(get, a+1), saw(del, 0), saw(get, absent), saw(incr, 1)}, verdict{true, 0, 0, 0}},
		{"overwritten value returns", Config{}, []operation{write(a), write(b), saw(get, a), saw(get, a)}, verdict{false, 2, 0, 1}},
		{"deleted value returns", Config{}, []operation{write(a), saw(del, 0), saw(get, a)}, verdict{false, 1, 0, 1}},
		{"increment is lost", Config{}, []operation{write(a), saw(incr, a+1), saw(incr, a+1)}, verdict{false, 0, 0, 0}},
		{"key vanishes", Config{}, []operation{write(a), saw(get, absent)}, verdict{false, 0, 1, 1}},
		{"key may vanish", Config{MayForget: true}, []operation{write(a), saw(get, absent)}, verdict{true, 0, 1, 1}},
		{"vanished key may not return", Config{MayForget: true}, []operation{write(a), saw(get, absent), saw(get, a)}, verdict{false, 0, 1, 1}},
		{"failed write lands late", Config{}, []operation{write(a), failed(write(b)), saw(get, a), saw(get, b)}, verdict{true, 0, 0, 0}},
		{"failed write never lands", Config{}, []operation{write(a), failed(saw(del, 0)), saw(get, a)}, verdict{true, 0, 0, 0}},
		{"failed increment lands twice", Config{}, []operation{write(a), failed(saw(incr, 0)), saw(get, a+2)}, verdict{false, 0, 0, 0}},
		{"unsent write lands", Config{}, []operation{write(a), unsent(write(b)), saw(get, b)}, verdict{false, 1, 0, 1}},
		{"memcached increments no absent key", Config{Protocol: router.Memcached}, []operation{write(a), saw(del, 0), saw(incr, absent), saw(get, absent)}, verdict{true, 0, 0, 0}},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			for i := range tt.ops {
				tt.ops[i].call, tt.ops[i].done = time.Duration(2*i+1), time.Duration(2*i+2)
			}
			tt.config.Keys = 1
			r := tt.config.check(tt.ops)
			if got := (verdict{r.Linearizable(), r.StaleReads, r.Misses, r.LostWrites}); got != tt.want {
				t.Errorf("got %+v, want %+v\n%v", got, tt.want, r)
			}
		})
	}
}
