//go:build !linux

package vip

import (
	"errors"
	"net"

	"ringproxy/router"
)

var errNotLinux = errors.New("only Linux can hold a VIP; remove vip, and point a load balancer at /ready")

// link cannot be opened on this system.
type link struct{ mac net.HardwareAddr }

func openLink(router.VIP) (*link, error) { return nil, errNotLinux }

func (*link) check() error              { return errNotLinux }
func (*link) renew() error              { return errNotLinux }
func (*link) remove() error             { return errNotLinux }
func (*link) announce(bool) error       { return errNotLinux }
func (*link) probe() error              { return errNotLinux }
func (*link) nextClaim() (claim, error) { return claim{}, errNotLinux }
func (*link) close() error              { return errNotLinux }
