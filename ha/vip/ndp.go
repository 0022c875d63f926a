package vip

import (
	"bytes"
	"encoding/binary"
	"net"
	"net/netip"
	"slices"

	"golang.org/x/net/bpf"
	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv6"
)

// From RFC 4861, but for optionExperiment, which is from RFC 4727.
const (
	etherTypeIPv6    = 0x86DD
	protocolICMPv6   = 58
	onLinkHopLimit   = 255 // a router would have lowered it
	flagOverride     = 0x20
	optionTargetMAC  = 2
	optionExperiment = 253
	optionUnit       = 8

	targetOffset  = ipv6.HeaderLen + 8
	optionsOffset = targetOffset + net.IPv6len
)

// heartbeatOption tells an announcement from a kernel's answer, and is ignored
// by other hosts. After its type and length come a name and a version; the one
// byte that follows it is 1 for an assigned holder.
var heartbeatOption = []byte{optionExperiment, 1, 'r', 'i', 'n', 'g', 1}

// ndpDialect announces with unsolicited advertisements, and probes as
// duplicate address detection does.
type ndpDialect struct {
	ip  netip.Addr
	mac net.HardwareAddr
}

func (ndpDialect) etherType() int { return etherTypeIPv6 }

func (d ndpDialect) filter() []bpf.Instruction {
	const nextHeaderOffset = 6
	advertisement := matching(ipv6.HeaderLen, 1, uint32(ipv6.ICMPTypeNeighborAdvertisement))
	return append([]bpf.Instruction{
		bpf.LoadAbsolute{Off: nextHeaderOffset, Size: 1},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: protocolICMPv6, SkipFalse: uint8(len(advertisement) - 1)},
	}, advertisement...)
}

func (d ndpDialect) announcement(assigned bool) ([]byte, net.HardwareAddr) {
	rank := []byte{0}
	if assigned {
		rank[0] = 1
	}
	body := slices.Concat([]byte{flagOverride, 0, 0, 0}, d.ip.AsSlice(), []byte{optionTargetMAC, 1}, d.mac, heartbeatOption, rank)
	return multicast(d.ip, netip.IPv6LinkLocalAllNodes(), ipv6.ICMPTypeNeighborAdvertisement, body)
}

func (d ndpDialect) probe() ([]byte, net.HardwareAddr) {
	ip := d.ip.As16()
	solicitedNode := netip.AddrFrom16([16]byte{0: 0xff, 1: 0x02, 11: 0x01, 12: 0xff, 13: ip[13], 14: ip[14], 15: ip[15]})
	return multicast(netip.IPv6Unspecified(), solicitedNode, ipv6.ICMPTypeNeighborSolicitation, append(make([]byte, 4), ip[:]...))
}

// multicast returns an IPv6 packet with one ICMP message, and its group's MAC address.
func multicast(from, group netip.Addr, kind ipv6.ICMPType, body []byte) ([]byte, net.HardwareAddr) {
	source, destination := from.AsSlice(), group.AsSlice()
	message := icmp.Message{Type: kind, Body: &icmp.RawBody{Data: body}}
	payload, _ := message.Marshal(icmp.IPv6PseudoHeader(source, destination)) // fails only on an unknown type
	length := binary.BigEndian.AppendUint16(nil, uint16(len(payload)))
	packet := slices.Concat([]byte{ipv6.Version << 4, 0, 0, 0}, length, []byte{protocolICMPv6, onLinkHopLimit}, source, destination, payload)
	return packet, append(net.HardwareAddr{0x33, 0x33}, destination[12:]...)
}

func (d ndpDialect) parse(packet []byte) (c claim, ok bool) {
	header, err := ipv6.ParseHeader(packet)
	if err != nil || len(packet) < optionsOffset || header.NextHeader != protocolICMPv6 || header.HopLimit != onLinkHopLimit ||
		ipv6.ICMPType(packet[ipv6.HeaderLen]) != ipv6.ICMPTypeNeighborAdvertisement ||
		!bytes.Equal(packet[targetOffset:optionsOffset], d.ip.AsSlice()) {
		return claim{}, false
	}
	for option := range slices.Chunk(packet[optionsOffset:], optionUnit) {
		if rank, found := bytes.CutPrefix(option, heartbeatOption); found && len(rank) == 1 {
			c.announced, c.assigned = true, rank[0] == 1
		}
	}
	return c, true
}
