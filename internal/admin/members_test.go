package admin

import "testing"

func TestAdminAddrCanBeDialled(t *testing.T) {
	for _, tt := range []struct{ listener, peer, want string }{
		{"10.0.0.2:7400", "10.1.0.2:7401", "10.0.0.2:7400"},
		{"127.0.0.1:7400", "10.1.0.2:7401", "127.0.0.1:7400"},
		{"0.0.0.0:7400", "proxy-2.internal:7401", "proxy-2.internal:7400"},
		{"[::]:7400", "[fd00::2]:7401", "[fd00::2]:7400"},
		{"[::]:7400", "", ""},
		{"", "10.1.0.2:7401", ""},
	} {
		if got := adminAddr(tt.listener, tt.peer); got != tt.want {
			t.Errorf("adminAddr(%q, %q) = %q, want %q", tt.listener, tt.peer, got, tt.want)
		}
	}
}
