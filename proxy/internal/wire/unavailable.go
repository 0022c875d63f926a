package wire

// Unavailable is a reason, other than its server, why a key cannot be reached.
// It wraps ErrUnavailable.
type Unavailable string

func (u Unavailable) Error() string { return "unavailable: " + string(u) }
func (u Unavailable) Unwrap() error { return ErrUnavailable }
