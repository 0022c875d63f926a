package wire

import "math/rand/v2"

// Jitter returns an expiry that is earlier by up to share of the time from now
// until then, and still after now. For a TTL, now is 0. An expiry that is not in
// the future has a meaning of its own, and stays.
func Jitter(expiry, now int64, share float64) int64 {
	if expiry <= now {
		return expiry
	}
	left := expiry - now
	return expiry - rand.Int64N(min(int64(float64(left)*share), left-1)+1)
}
