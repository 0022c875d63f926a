package testbed

import "ringproxy/integration/testbed/history"

// StartTraffic starts clients whose replies are recorded, and stops them when the
// test ends. Call Stop on the result for the verdict on what they saw.
func StartTraffic(t T, config history.Config) *history.Traffic {
	t.Helper()
	traffic, err := history.Start(config)
	Must(t, err)
	t.Cleanup(func() { traffic.Stop() })
	return traffic
}
