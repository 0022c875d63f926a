package history

import (
	"fmt"
	"math"
	"time"

	"github.com/anishathalye/porcupine"

	"ringproxy/router"
)

type verb string

const (
	get  verb = "GET"
	set  verb = "SET"
	del  verb = "DEL"
	incr verb = "INCR"
)

// absent is the value of a key that does not exist, and the result of a
// request that found it so.
const absent int64 = -1

// operation is one request as its client saw it.
type operation struct {
	verb       verb
	key        int
	value      int64 // what a set wrote
	result     int64 // what a get or incr returned, or absent
	via        string
	call, done time.Duration
	sent       bool
	err        error
}

// unknown reports a write that may or may not have taken effect.
func (op operation) unknown() bool { return op.err != nil && op.sent && op.verb != get }

// latest returns the last time at which the operation can have taken effect.
func (op operation) latest() time.Duration {
	if op.unknown() {
		return math.MaxInt64
	}
	return op.done
}

// leaves returns the value that a write leaves, unless it is an unknown incr.
func (op operation) leaves() int64 {
	switch op.verb {
	case set:
		return op.value
	case del:
		return absent
	default:
		return op.result
	}
}

func (op operation) String() string {
	request, outcome := string(op.verb), fmt.Sprint(op.result)
	if op.verb == set {
		request = fmt.Sprint(request, " ", op.value)
	}
	switch {
	case op.err != nil:
		outcome = op.err.Error()
	case op.result == absent:
		outcome = "absent"
	case op.verb == set || op.verb == del:
		outcome = "ok"
	}
	return fmt.Sprintf("%.4f-%.4f s via %s: %s: %s", op.call.Seconds(), op.done.Seconds(), op.via, request, outcome)
}

// step applies an operation to a key's value, and reports whether a cache
// would have given the operation's result.
func (c Config) step(value int64, op operation) (next int64, possible bool) {
	switch op.verb {
	case get:
		return value, op.result == value
	case set:
		return op.value, true
	case del:
		return absent, op.unknown() || (op.result == absent) == (value == absent)
	default:
		if value != absent || c.Protocol != router.Memcached {
			value = max(value, 0) + 1
		}
		return value, op.unknown() || op.result == value
	}
}

// model is the specification of one key.
func (c Config) model() porcupine.Model {
	model := porcupine.NondeterministicModel{
		Init:  func() []any { return []any{absent} },
		Equal: func(a, b any) bool { return a == b },
		Step: func(state, input, _ any) (states []any) {
			before := []int64{state.(int64)}
			if c.MayForget {
				before = append(before, absent)
			}
			for _, value := range before {
				if next, possible := c.step(value, input.(operation)); possible {
					states = append(states, next)
				}
			}
			if op := input.(operation); c.MayHide && op.result == absent && (op.verb == get || op.verb == incr) {
				states = append(states, state)
			}
			return states
		},
	}
	return model.ToModel()
}
