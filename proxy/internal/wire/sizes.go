package wire

import "errors"

// LargeRequest is the size in bytes below which a request is within every server's
// limits, so that nothing need look at it.
const LargeRequest = 256 << 10

// Size is what a request asks of a server's limits. Only the protocol reads it, and
// any server takes the zero Size.
type Size struct {
	// Argument is the bytes in the longest argument.
	Argument int
	// Queue is the bytes that a server holds while it queues a transaction.
	Queue int
}

// Max returns a Size that asks as much as both.
func (s Size) Max(other Size) Size {
	return Size{max(s.Argument, other.Argument), max(s.Queue, other.Queue)}
}

// Sizer is a Protocol whose servers close a connection over a request that is too large.
type Sizer interface {
	// Measure returns the Size of a frame.
	Measure(frame []byte) Size
	// MeasureKey returns the Size of one key's share of a Split command.
	MeasureKey(c *Command, key int) Size
	// NewGauge returns a gauge that knows nothing yet.
	NewGauge() Gauge
}

// Gauge learns one server's limits. It is for one goroutine at a time.
type Gauge interface {
	// Learn asks for the limits over a connection that is not shared, and reports
	// whether the server told them. fresh says that the connection is a new one.
	Learn(conn Conn, fresh bool) (told bool, err error)
	// Try finds out whether the server takes a Size, by sending it harmless requests
	// that are as large. The server closes the connection if it does not. The result
	// then wraps ErrOverLimit, and any other error says nothing of the limits.
	Try(conn Conn, size Size) error
	// Judge returns a refusal if the size is over the limits last learnt or met with.
	// known is false if those do not settle it.
	Judge(size Size) (known bool, refusal error)
}

// Vetter is a Conn that knows its server's limits.
type Vetter interface {
	// Vet returns an error if the frame must not be sent. It may block.
	Vet(frame []byte) error
}

// ErrOverLimit is wrapped by the refusal of a request for its size. It was not sent.
var ErrOverLimit = errors.New("request is too large for the node")
