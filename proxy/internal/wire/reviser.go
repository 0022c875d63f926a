package wire

// Reviser is a Session that must hear of each change of the pool's users.
type Reviser interface {
	// Revise is called on the worker as soon as Env has routes with other Accounts, also while
	// a Task runs. It reports whether the client may stay connected.
	Revise() (keep bool)
}
