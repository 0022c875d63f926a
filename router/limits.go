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

// Effective fills in the defaults, and raises the buffer limits where they
// would not hold one value of the largest size.
func (l Limits) Effective() Limits {
	l.ValueSize = cmp.Or(l.ValueSize, 512<<20)
	l.Arguments = cmp.Or(l.Arguments, 1<<20)
	l.LineLength = cmp.Or(l.LineLength, 64<<10)
	l.Clients = cmp.Or(l.Clients, 65536)
	l.ClientBuffer = cmp.Or(l.ClientBuffer, 128<<20)
	l.TotalBuffer = max(cmp.Or(l.TotalBuffer, 2<<30), l.ClientBuffer, l.LargestRequest())
	return l
}

// LargestRequest returns the most bytes in one request or reply. A client may
// pass ClientBuffer by one such message, so the largest value always fits.
func (l Limits) LargestRequest() int {
	return max(l.ClientBuffer, l.ValueSize+bufferHeadroom)
}
