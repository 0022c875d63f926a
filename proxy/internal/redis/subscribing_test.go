package redis

import (
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

func TestOnlyTheChannelsOfAChangeWaitForItAndNotForLong(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		codec, publisher := newTestSession(testRoutes(t, router.Settings{}))
		subscriber := codec.NewSession(idlePeer{})
		expect := func(want string) {
			t.Helper()
			var waiting []string
			for _, channel := range []string{"a", "ab", "news:1", "new", "behind", "half"} {
				if last(publisher, "publish "+channel+" m").Action == wire.Run {
					waiting = append(waiting, channel)
				}
			}
			if got := strings.Join(waiting, " "); got != want {
				t.Errorf("these wait: %q, want %q", got, want)
			}
		}
		last(subscriber, "subscribe a\npsubscribe news:[0-9]*") // whose task never runs
		expect("a news:1")
		subscriber.(wire.Foreseer).Foresee([]byte("unsubscribe\nsubscribe behind\nsubscribe half"))
		expect("a news:1 behind")
		time.Sleep(publishDelay)
		synctest.Wait()
		expect("")
	})
}
