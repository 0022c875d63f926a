package wire

// Resender is a Session that may know its client's library to send a request again.
type Resender interface {
	// TryAgain returns the error on which the library gives its connection back to its
	// pool, waits 8 ms or more, and repeats the request, up to three times. It returns nil
	// for any other client. The frame is constant.
	TryAgain() []byte
}
