package stats

import "time"

// Command counts the requests of one command, as the pool's clients sent them.
type Command struct {
	// Name is in lower case, as in "get" or "client|list". Requests that name no
	// command are under "unknown".
	Name string `json:"name"`
	CommandCounts
}

// CommandCounts are as in Redis's INFO commandstats.
type CommandCounts struct {
	// Calls were taken on, and Failed of them got an error. Rejected were refused
	// before they could run, and are not among the calls.
	Calls    uint64 `json:"calls"`
	Failed   uint64 `json:"failed"`
	Rejected uint64 `json:"rejected"`
	// Latency has one observation for each call: the time from when the proxy read it until
	// its reply could go out. A command that waits on purpose, such as BLPOP, counts as instant.
	Latency Histogram `json:"latency"`
}

// Add adds the counts of other.
func (c *CommandCounts) Add(other *CommandCounts) {
	c.Calls += other.Calls
	c.Failed += other.Failed
	c.Rejected += other.Rejected
	c.Latency.Add(&other.Latency)
}

// Cause says why a client got an error.
type Cause string

// The causes.
const (
	UnknownCommand Cause = "unknown_command"
	// NotPassedOn is a command that exists, and that the proxy keeps from the nodes.
	NotPassedOn Cause = "not_passed_on"
	// BadRequest has the wrong syntax or arguments, or comes at the wrong moment.
	BadRequest  Cause = "bad_request"
	NotLoggedIn Cause = "not_logged_in"
	// NotPermitted is outside the rules of the client's user.
	NotPermitted Cause = "not_permitted"
	CrossNode    Cause = "cross_node"
	ReservedKey  Cause = "reserved_key"
	TooLarge     Cause = "too_large"
	// Unavailable could not reach its node in time, or waited too long for a lease, a move or a lock.
	Unavailable Cause = "unavailable"
	// FillGuard was told to try again, to free its connection for the key's loader.
	FillGuard Cause = "fill_guard"
	// OutOfMemory, WrongType and NodeError are errors of the nodes' own.
	OutOfMemory Cause = "out_of_memory"
	WrongType   Cause = "wrong_type"
	NodeError   Cause = "node_error"
)

// Refusal counts the errors of one cause that clients got.
type Refusal struct {
	Cause Cause  `json:"cause"`
	Count uint64 `json:"count"`
	// The rest describe the latest one.
	At      time.Time `json:"at"`
	Command string    `json:"command"`
	Sender
}

// Sender says which connection a request came from.
type Sender struct {
	// Client is the address, with its port.
	Client string `json:"client"`
	// ClientName is what the connection has called itself, if anything.
	ClientName string `json:"client_name"`
}

// Client is what the connections of one host and name have done in the last second
// or two, closed ones included. Rates are per second.
type Client struct {
	Host string `json:"host"`
	Name string `json:"name"`
	// Connections counts those that sent or got anything.
	Connections  int     `json:"connections"`
	Requests     float64 `json:"requests"`
	Errors       float64 `json:"errors"`
	RequestBytes float64 `json:"request_bytes"`
	ReplyBytes   float64 `json:"reply_bytes"`
	// Busiest is the address of the connection with the most requests, BusiestRequests
	// is its rate, and Command its latest.
	Busiest         string  `json:"busiest"`
	BusiestRequests float64 `json:"busiest_requests"`
	Command         string  `json:"command"`
}

const (
	// BigValue is the size from which a value can be among the biggest.
	BigValue = 1 << 10
	// BigValueLife is how long one stays among them after it was last seen.
	BigValueLife = 10 * time.Minute
)

// Value is a large value that a client wrote or read.
type Value struct {
	Key    string `json:"key"` // like a HotKey's, as is Digest
	Digest string `json:"digest,omitempty"`
	Node   string `json:"node"`
	// Bytes is the key's part of the request or the reply, framing included.
	Bytes   int       `json:"bytes"`
	At      time.Time `json:"at"`
	Command string    `json:"command"`
	Sender
}
