package vip

import "testing"

func TestAStrandedProxyHoldsOnlyIfAllAre(t *testing.T) {
	holder := report{Ready: true, Holding: true, Stranded: true}
	for _, tt := range []struct {
		name string
		a, b report
		want string
	}{
		{"it is relieved", holder, report{Ready: true}, "b"},
		{"and not chosen again", report{Ready: true, Quiet: true, Stranded: true}, report{Ready: true, Quiet: true}, "b"},
		{"all are stranded", holder, report{Ready: true, Stranded: true}, "a"},
		{"the other is not ready", holder, report{}, "a"},
	} {
		if got := assign("a", map[string]report{"a": tt.a, "b": tt.b}); got != tt.want {
			t.Errorf("%s: got %q, want %q", tt.name, got, tt.want)
		}
	}
}
