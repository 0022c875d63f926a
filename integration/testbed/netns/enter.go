package netns

import (
	"errors"
	"runtime"

	"github.com/vishvananda/netns"
)

// Do calls f inside the host's namespace. Sockets that f opens stay there;
// goroutines that it starts do not. Any goroutine may call it.
func (h *Host) Do(f func() error) error {
	there, err := netns.GetFromPath(directory + h.namespace)
	if err != nil {
		return err
	}
	defer there.Close()

	runtime.LockOSThread()
	home, err := netns.Get()
	if err == nil {
		defer home.Close()
		if err = netns.Set(there); err == nil {
			err = f()
			if stuck := netns.Set(home); stuck != nil {
				return errors.Join(err, stuck) // the thread stays locked, and ends with the goroutine
			}
		}
	}
	runtime.UnlockOSThread()
	return err
}
