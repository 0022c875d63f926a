package router_test

import (
	"testing"

	"ringproxy/router"
)

func TestDefaultLimitsFollowTheBudget(t *testing.T) {
	var none router.Limits
	if got := none.Within(8 << 30); got != none.Effective() {
		t.Errorf("a large host has %+v", got)
	}
	if got := none.Within(256 << 20); got.ValueSize < 8<<20 || got.Arguments < 100_000 || got.TotalBuffer != 64<<20 {
		t.Errorf("256 MiB gives %+v", got)
	}
	// The kernel keeps some of a host's 2 GiB for itself.
	if got := none.Within(1800 << 20); got.LargestRequest() < 160<<20 {
		t.Errorf("2 GiB gives %+v", got)
	}
	explicit := router.Limits{ValueSize: 100 << 20, Arguments: 1 << 20, LineLength: 1, Clients: 50_000, ClientBuffer: 1 << 30, TotalBuffer: 2 << 30}
	if got := explicit.Within(256 << 20); got != explicit {
		t.Errorf("explicit settings became %+v", got)
	}
}
