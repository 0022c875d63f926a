package wire

// Unavailable is a reason, other than its server, why a key cannot be reached.
// It wraps ErrUnavailable.
type Unavailable string

// ErrLocked is the failure to admit a request for as long as a key of it stayed locked.
const ErrLocked Unavailable = "the key is locked by a transaction across nodes that has not finished"

func (u Unavailable) Error() string { return "unavailable: " + string(u) }
func (u Unavailable) Unwrap() error { return ErrUnavailable }
