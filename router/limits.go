package router

import "cmp"

// Limits bound what clients can make a proxy hold. Zero means the default.
type Limits struct {
	// ValueSize is the most bytes in one value or other argument.
	ValueSize int `json:"value_size,omitempty"`
	// Arguments is the most arguments, or keys, in one command.
	Arguments int `json:"arguments,omitempty"`
	// LineLength is the most bytes in an inline Redis command or a memcached
	// command line. A memcached retrieval line is bound by Arguments instead.
	LineLength int `json:"line_length,omitempty"`
	// Clients is the most client connections of one proxy, over all pools.
	Clients int `json:"clients,omitempty"`
	// ClientBuffer is the most bytes of requests and replies buffered for one
	// client, and TotalBuffer for all of them.
	ClientBuffer int `json:"client_buffer,omitempty"`
	TotalBuffer  int `json:"total_buffer,omitempty"`
}

// bufferHeadroom is the room that a buffer limit keeps beside one value of
// the largest size, for its framing and the small requests around it.
const bufferHeadroom = 4 << 20

// ampleBudget is the memory budget from which Scaled lowers nothing.
const ampleBudget = 2 << 30

// Scaled returns a default for a proxy with a memory budget of so many bytes:
// usual from 2 GiB on, and in proportion below that. A budget of 0 is unlimited.
func Scaled(usual, budget int) int {
	if budget == 0 || budget >= ampleBudget {
		return usual
	}
	return max(int(float64(usual)*float64(budget)/ampleBudget), 1)
}

// Effective is Within for a large host.
func (l Limits) Effective() Limits { return l.Within(0) }

// Within fills in the defaults for a proxy with a memory budget of so many
// bytes, or an unlimited one if that is 0. It raises TotalBuffer where that would
// not hold one value of the largest size.
func (l Limits) Within(budget int) Limits {
	share := func(most, divisor int) int {
		if budget == 0 {
			return most
		}
		return min(most, max(budget/divisor, 1))
	}
	// A value is copied up to twice on its way, and garbage takes as much again
	// as the buffers in use.
	l.ValueSize = cmp.Or(l.ValueSize, share(512<<20, 10))
	l.Arguments = cmp.Or(l.Arguments, share(1<<20, 1<<10))
	l.LineLength = cmp.Or(l.LineLength, 64<<10)
	l.Clients = cmp.Or(l.Clients, Scaled(65536, budget))
	l.ClientBuffer = cmp.Or(l.ClientBuffer, Scaled(128<<20, budget))
	l.TotalBuffer = max(cmp.Or(l.TotalBuffer, share(2<<30, 4)), l.ClientBuffer, l.LargestRequest())
	return l
}

// LargestRequest returns the most bytes in one request or reply. A client may
// pass ClientBuffer by one such message, so the largest value always fits.
func (l Limits) LargestRequest() int {
	return max(l.ClientBuffer, l.ValueSize+bufferHeadroom)
}
