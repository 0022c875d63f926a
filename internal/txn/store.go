package txn

// Store carries operations to a pool's nodes under one set of routes, which a change of
// topology waits for. It belongs to one goroutine.
type Store interface {
	// Nodes names those that serve keys.
	Nodes() []string
	// Do sends the operations together, and returns an outcome for each.
	Do(ops ...Op) []Outcome
	// Superseded is closed when the pool has newer routes.
	Superseded() <-chan struct{}
	// Refresh takes up the newest routes. It fails if they give keys to other nodes.
	Refresh() error
	// Close ends the use of the routes. After an error, the replies do not count.
	Close() error
}

// Command is one request to a server, with one reply.
type Command struct {
	Database int
	// Dialect is the protocol's version for the reply. A step's commands all have the same.
	Dialect uint8
	Frame   []byte
}

// Step is what one node does at one moment.
type Step struct {
	Node     string
	Commands []Command
	// ReadOnly says that the commands leave every client's key as it was.
	ReadOnly bool
}

// Size returns the bytes of the step's commands.
func (s Step) Size() (bytes int) {
	for _, c := range s.Commands {
		bytes += len(c.Frame)
	}
	return bytes
}

// Replies has the reply to each command of a step.
type Replies [][]byte

// OpKind says what an operation does.
type OpKind uint8

// The kinds. All but Check and Inspect are Fenced unless the journal has Op.Fence.
const (
	// Read runs commands that write nothing, and then looks at the fence.
	Read OpKind = iota
	// Try is Read for commands that must run together. They may use reserved keys, if
	// they leave none behind.
	Try
	// Check asks whether the node would take the commands, or with none, any write.
	Check
	// Change looks at the fence, changes the journal and runs the commands, all at once.
	// With no commands it succeeds on a node that is full.
	Change
	// Run runs a Program.
	Run
	// Inspect returns the fields of the journal that Fields names, or else all.
	Inspect
)

// Op is one operation on one node.
type Op struct {
	Kind OpKind
	Node string
	// Fence is what the journal's FenceField must hold, or "" if it must have none.
	Fence    string
	Commands []Command
	// Committed says that the commands must run even on a node that is full.
	Committed bool
	// Frees says the same of a request that only frees memory, before its commit too.
	Frees bool

	// Thorough has a Check also ask whether the node allows all that a journal needs.
	Thorough bool

	// Needs names a field without which a Change is Fenced.
	Needs string
	// Set is written by a Change, and by a Program that writes.
	Set []Field
	// Fields are deleted by a Change.
	Fields []string
	// KeepIn names the field in which a Change stores its replies, one after another, or a
	// Program its own account of what it has done.
	KeepIn string

	Program Program
	// Closing replaces the value of Set's first field if the Program ends the request.
	// It is nil if more follows the Program.
	Closing []byte

	// commits marks the operation that would commit the request.
	commits bool
}

// Field is one field of a journal.
type Field struct {
	Name  string
	Value []byte
}

// Program is a step that decides on the node what to do, such as a part of a script.
// It must write nothing unless the journal has op.Fence, and if it writes anything, it
// must write op.Set and op.KeepIn at the same moment.
type Program interface {
	// Command returns the one command that runs it.
	Command(op *Op) Command
	// Effect reads that command's reply.
	Effect(reply []byte) Effect
}

// Effect is what a Program did.
type Effect uint8

// The effects.
const (
	WroteNothing Effect = iota
	Wrote
	// WroteLast means that it wrote op.Closing.
	WroteLast
	// MetOtherFence means that it did nothing, for want of op.Fence.
	MetOtherFence
)

// Status says how an operation ended. A later one matters more than an earlier one.
type Status uint8

// The statuses. Only Done and Unknown can have had an effect.
const (
	Done Status = iota
	// Postponed means that the operation can be sent under later routes.
	Postponed
	// Fenced means that the journal has another fence, or none.
	Fenced
	// Denied means that the node will never take one of the commands.
	Denied
	// Refused means that the node cannot be reached, or cannot do it now.
	Refused
	// Unknown means that the node may have done it, or may yet.
	Unknown
)

// Outcome is the result of an operation.
type Outcome struct {
	Status  Status
	Err     error // from Denied on
	Replies Replies
	// Full is from a Check with no commands, which is Done on a node that is full.
	Full bool
	// Fields is from Inspect.
	Fields []Field
}
