package vip

import (
	"net"
	"net/netip"

	"golang.org/x/net/bpf"
)

// dialect is how hosts speak of one address on an Ethernet: ARP for IPv4 and
// neighbour discovery for IPv6. Packets are without their Ethernet header.
type dialect interface {
	etherType() int
	// filter has the kernel drop most packets that are no claim.
	filter() []bpf.Instruction
	// announcement makes every neighbour send the address's traffic here.
	announcement(assigned bool) (packet []byte, to net.HardwareAddr)
	// probe makes any host that has the address answer, and changes no cache.
	probe() (packet []byte, to net.HardwareAddr)
	// parse returns what a packet claims, without the sender's MAC address.
	parse(packet []byte) (c claim, ok bool)
}

func newDialect(ip netip.Addr, mac net.HardwareAddr) dialect {
	if ip.Is4() {
		return arpDialect{ip, mac}
	}
	return ndpDialect{ip, mac}
}

// maxPacket is more than any claim needs.
const maxPacket = 256

// matching returns a filter for packets with the given bytes at an offset.
func matching(offset uint32, size int, value uint32) []bpf.Instruction {
	return []bpf.Instruction{
		bpf.LoadAbsolute{Off: offset, Size: size},
		bpf.JumpIf{Cond: bpf.JumpEqual, Val: value, SkipFalse: 1},
		bpf.RetConstant{Val: maxPacket},
		bpf.RetConstant{Val: 0},
	}
}
