package wire

// Withdrawer is a Session whose client others can see.
type Withdrawer interface {
	// Withdraw hides a client that is closed while its Task runs, which may take long to
	// return. It must not block.
	Withdraw()
}

// Foreseer is a Session that other clients' requests must not overtake.
type Foreseer interface {
	// Foresee shows it all the input that waits behind its running Task, as that grows.
	Foresee(in []byte)
}
