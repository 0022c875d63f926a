package vip

import (
	"bytes"
	"encoding/binary"
	"net"
	"net/netip"

	"github.com/mdlayher/arp"
	"golang.org/x/net/bpf"
)

const (
	etherTypeARP    = 0x0806
	etherTypeIPv4   = 0x0800
	arpSenderOffset = 14
)

var (
	broadcastMAC = net.HardwareAddr{0xff, 0xff, 0xff, 0xff, 0xff, 0xff}
	zeroMAC      = make(net.HardwareAddr, 6)
)

// arpDialect uses the announcements and probes of RFC 5227. Receivers ignore a
// request's target hardware address, so all ones there marks an assigned holder.
type arpDialect struct {
	ip  netip.Addr
	mac net.HardwareAddr
}

func (arpDialect) etherType() int { return etherTypeARP }

func (d arpDialect) filter() []bpf.Instruction {
	return matching(arpSenderOffset, 4, binary.BigEndian.Uint32(d.ip.AsSlice()))
}

func (d arpDialect) announcement(assigned bool) ([]byte, net.HardwareAddr) {
	if assigned {
		return d.request(d.ip, broadcastMAC), broadcastMAC
	}
	return d.request(d.ip, zeroMAC), broadcastMAC
}

func (d arpDialect) probe() ([]byte, net.HardwareAddr) {
	return d.request(netip.IPv4Unspecified(), zeroMAC), broadcastMAC
}

func (d arpDialect) request(sender netip.Addr, target net.HardwareAddr) []byte {
	p := arp.Packet{
		HardwareType: 1, ProtocolType: etherTypeIPv4, HardwareAddrLength: 6, IPLength: 4, Operation: arp.OperationRequest,
		SenderHardwareAddr: d.mac, SenderIP: sender, TargetHardwareAddr: target, TargetIP: d.ip,
	}
	packet, _ := p.MarshalBinary() // never fails
	return packet
}

func (d arpDialect) parse(packet []byte) (claim, bool) {
	var p arp.Packet
	if p.UnmarshalBinary(packet) != nil || p.SenderIP != d.ip {
		return claim{}, false
	}
	announced := p.Operation == arp.OperationRequest && p.TargetIP == d.ip
	return claim{announced: announced, assigned: announced && bytes.Equal(p.TargetHardwareAddr, broadcastMAC)}, true
}
