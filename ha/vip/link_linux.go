package vip

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"time"

	"github.com/mdlayher/packet"
	"github.com/vishvananda/netlink"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"ringproxy/router"
)

// link is the kernel's side of one address on one interface.
type link struct {
	mac     net.HardwareAddr
	device  netlink.Link
	addr    netlink.Addr
	dialect dialect
	kernel  *netlink.Handle
	conn    *packet.Conn
}

// openLink prepares to hold an address, and removes it if a proxy that died
// on this host left it behind.
func openLink(vip router.VIP) (*link, error) {
	prefix, err := netip.ParsePrefix(vip.Address)
	if err != nil {
		return nil, err
	}
	iface, err := findInterface(vip.Interface)
	if err != nil {
		return nil, err
	}
	ip := prefix.Addr()
	l := &link{
		mac:     iface.HardwareAddr,
		device:  &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: iface.Index, Name: iface.Name}},
		dialect: newDialect(ip, iface.HardwareAddr),
		// With no preferred lifetime, the address is not chosen as the source
		// of the host's own IPv6 connections.
		addr: netlink.Addr{
			IPNet:    &net.IPNet{IP: ip.AsSlice(), Mask: net.CIDRMask(prefix.Bits(), ip.BitLen())},
			ValidLft: int(lifetime / time.Second),
			Flags:    unix.IFA_F_NODAD,
		},
	}
	if l.kernel, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
		return nil, fmt.Errorf("open netlink: %w", err)
	}
	if err = l.survey(); err == nil {
		if err = l.remove(); err == nil {
			err = l.openSocket(iface)
		}
	}
	if err != nil {
		l.kernel.Close()
		if errors.Is(err, unix.EPERM) {
			err = fmt.Errorf("%w; run with the capabilities CAP_NET_ADMIN and CAP_NET_RAW", err)
		}
		return nil, err
	}
	return l, nil
}

func findInterface(name string) (*net.Interface, error) {
	all, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	var names []string
	for _, iface := range all {
		if iface.Name != name {
			names = append(names, iface.Name)
		} else if len(iface.HardwareAddr) != len(broadcastMAC) || iface.Flags&net.FlagBroadcast == 0 {
			return nil, fmt.Errorf("interface %q is not an Ethernet, so an address cannot be announced on it", name)
		} else {
			return &iface, nil
		}
	}
	return nil, fmt.Errorf("this host has no interface %q; it has %s", name, strings.Join(names, ", "))
}

// survey looks at the host's own addresses. It refuses to take one of those
// over, and leaves the subnet's route to any that provides it already.
func (l *link) survey() error {
	addrs, err := l.kernel.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return fmt.Errorf("list addresses: %w", err)
	}
	for _, a := range addrs {
		switch same := a.IP.Equal(l.addr.IP); {
		case same && a.ValidLft > l.addr.ValidLft:
			return errors.New("this host already has that address for another use; choose a free one, or stop what added it")
		case !same && a.LinkIndex == l.device.Attrs().Index && a.Contains(l.addr.IP):
			l.addr.Flags |= unix.IFA_F_NOPREFIXROUTE
		}
	}
	return nil
}

func (l *link) openSocket(iface *net.Interface) error {
	filter, err := bpf.Assemble(l.dialect.filter())
	if err == nil {
		l.conn, err = packet.Listen(iface, packet.Datagram, l.dialect.etherType(), &packet.Config{Filter: filter})
	}
	if err != nil {
		return fmt.Errorf("open a packet socket: %w", err)
	}
	return nil
}

// check fails unless the interface is as it was opened, and has a carrier.
func (l *link) check() error {
	name := l.device.Attrs().Name
	now, err := l.kernel.LinkByIndex(l.device.Attrs().Index)
	switch {
	case err != nil:
		return fmt.Errorf("interface %q: %w", name, err)
	case now.Attrs().RawFlags&unix.IFF_LOWER_UP == 0:
		return fmt.Errorf("interface %q is down", name)
	case !bytes.Equal(now.Attrs().HardwareAddr, l.mac):
		return fmt.Errorf("interface %q has a new MAC address", name)
	}
	return nil
}

// renew adds the address, or restarts its lifetime.
func (l *link) renew() error {
	if err := l.kernel.AddrReplace(l.device, &l.addr); err != nil {
		return fmt.Errorf("add the address: %w", err)
	}
	return nil
}

func (l *link) remove() error {
	if err := l.kernel.AddrDel(l.device, &l.addr); err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
		return fmt.Errorf("change addresses: %w", err)
	}
	return nil
}

func (l *link) announce(assigned bool) error { return l.send(l.dialect.announcement(assigned)) }

func (l *link) probe() error { return l.send(l.dialect.probe()) }

// send treats a full queue as the loss of one packet, which the protocol allows for.
func (l *link) send(data []byte, to net.HardwareAddr) error {
	_ = l.conn.SetWriteDeadline(time.Now().Add(beat))
	_, err := l.conn.WriteTo(data, &packet.Addr{HardwareAddr: to})
	if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() || errors.Is(err, unix.ENOBUFS) {
		return nil
	}
	return err
}

// nextClaim waits for another host's claim to the address.
func (l *link) nextClaim() (claim, error) {
	for data := make([]byte, maxPacket); ; {
		n, from, err := l.conn.ReadFrom(data)
		if err != nil {
			return claim{}, err
		}
		c, ok := l.dialect.parse(data[:n])
		if sender, _ := from.(*packet.Addr); ok && sender != nil && !bytes.Equal(sender.HardwareAddr, l.mac) {
			c.mac = sender.HardwareAddr
			return c, nil
		}
	}
}

func (l *link) close() error {
	l.kernel.Close()
	return l.conn.Close()
}
