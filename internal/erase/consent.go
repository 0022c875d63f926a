package erase

import (
	"errors"
	"fmt"

	"ringproxy/router"
)

// ErrLapsed means that a server is no longer what the operator was shown.
var ErrLapsed = errors.New("is no longer what was agreed to")

// CheckConsent returns ErrLapsed unless a server is the process that was shown, and
// none of its databases has grown by more than a hundredth.
func CheckConsent(c router.Consent, now Contents) error {
	switch {
	case now.Addr != c.Addr:
		return fmt.Errorf("server %s %w: that was %s", now.Addr, ErrLapsed, c.Addr)
	case c.Identity == "" || now.Identity != c.Identity:
		return fmt.Errorf("server %s %w: it has been restarted or replaced, and has %v", now.Addr, ErrLapsed, now.Keys)
	}
	for database, n := range now.Keys {
		if outgrows(n, c.Keys[database]) {
			return fmt.Errorf("server %s %w: it had %v, and now has %v", now.Addr, ErrLapsed, c.Keys, now.Keys)
		}
	}
	return nil
}

func outgrows(now, shown int64) bool { return now-shown > shown/100 }
