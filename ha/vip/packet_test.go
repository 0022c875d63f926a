package vip

import (
	"net"
	"net/netip"
	"testing"
)

func dialects(ipv4, ipv6 string) []dialect {
	mac := net.HardwareAddr{2, 0, 0, 0, 0, 1}
	return []dialect{newDialect(netip.MustParseAddr(ipv4), mac), newDialect(netip.MustParseAddr(ipv6), mac)}
}

func TestOnlyAnnouncementsOfOurAddressAreClaims(t *testing.T) {
	others := dialects("192.0.2.2", "2001:db8::2")
	for i, d := range dialects("192.0.2.1", "2001:db8::1") {
		for _, assigned := range []bool{false, true} {
			packet, _ := d.announcement(assigned)
			if c, ok := d.parse(packet); !ok || !c.announced || c.assigned != assigned {
				t.Errorf("%T read an announcement with assigned=%v as %+v, %v", d, assigned, c, ok)
			}
			if _, ok := others[i].parse(packet); ok {
				t.Errorf("%T took another address's announcement for a claim", d)
			}
		}
		probe, _ := d.probe()
		if _, ok := d.parse(probe); ok {
			t.Errorf("%T took a probe for a claim", d)
		}
	}
}

func FuzzParse(f *testing.F) {
	both := dialects("192.0.2.1", "2001:db8::1")
	for _, d := range both {
		packet, _ := d.announcement(true)
		f.Add(packet)
	}
	f.Fuzz(func(t *testing.T, packet []byte) {
		for _, d := range both {
			if c, ok := d.parse(packet); c.announced && !ok || c.assigned && !c.announced {
				t.Errorf("%T read %+v, %v", d, c, ok)
			}
		}
	})
}
