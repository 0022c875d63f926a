package wire

// WriteRecord is the part of a Permit that knows where its client's writes are.
type WriteRecord interface {
	// Written lists the primaries that have the client's answered writes, under the permit's
	// routes. lost says that a primary was replaced or restarted, and may have taken some
	// along. It stays set until the client has written again.
	Written() (primaries []Written, lost bool)
	// WroteOn adds a write on a connection from Peer.Dial. Those of Send are added by
	// themselves. confirmed says that it has waited for replicas that are in sync.
	WroteOn(conn PrivateConn, confirmed bool)
}

// Written is a primary that has writes of a client.
type Written struct {
	Addr string
	// RunID is the process that has them, if that is known.
	RunID string
	// Fresh says that it has got more since the last call of Written.
	Fresh bool
}
