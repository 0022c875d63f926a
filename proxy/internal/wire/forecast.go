package wire

// Forecaster is a Session that tells what a request will take before it is
// parsed, so that the worker can find room for it first.
type Forecaster interface {
	// Forecast describes the first request of in, which is what Next would be
	// given now, and changes nothing. size is how many bytes the request has at
	// least, as far as Next has seen it. words is at least the number of its keys
	// if all of it has arrived and it may have many, and otherwise 0.
	Forecast(in []byte) (size, words int)
}
