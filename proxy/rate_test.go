package proxy_test

import (
	"context"
	"errors"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

func (d door) awaitHeld(clients int) {
	d.t.Helper()
	testbed.Eventually(d.t, "clients to be held", func() bool { return d.figures().Rates[0].Waiting == clients })
}

func TestAUsersClientsShareItsRateAndNoneFails(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		const rate, each = 1000, 200
		d.setRate(rate)
		d.apply()
		clients := []*testbed.Conn{d.dialAs("web"), d.dialAs("web"), d.dialAs("web")} // on both workers
		began := time.Now()
		for _, c := range clients {
			c.Send(strings.Repeat(d.get, each))
		}
		clients[0].CloseWrite()
		for _, c := range clients {
			c.Expect(strings.Repeat(d.miss, each))
		}
		if took, least := time.Since(began), (3*each-rate/10-2)*time.Second/rate; took < least {
			t.Errorf("%d requests took %v, want at least %v", 3*each, took, least)
		}
		if got := d.figures().Rates; len(got) != 1 || got[0].User != "web" || got[0].Held == 0 {
			t.Errorf("the figures are %+v", got)
		}
	})
}

func TestAFloodWaitsInItsSocketAndOthersHaveTheirTurn(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		d.setRate(50)
		d.apply()
		flood, err := net.Dial("tcp", d.Addr("p"))
		testbed.Must(t, err)
		defer flood.Close()
		testbed.NewConn(t, flood).Exchange(d.login("web", "right"), d.welcome)
		requests := []byte(strings.Repeat(d.get, 10_000))
		for i := 0; i < 2000 && err == nil; i++ {
			testbed.Must(t, flood.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
			_, err = flood.Write(requests)
		}
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Fatalf("the flood's writes ended in %v, want them to block", err)
		}
		// The flood's requests would take hours, so these are served beside them and not after.
		modest := d.dialAs("web")
		for range 5 {
			modest.Exchange(d.get, d.miss)
		}
		d.dialAs("other").Exchange(strings.Repeat(d.get, 2000), strings.Repeat(d.miss, 2000))
		if held := d.Stats().BufferedBytes; held > 1<<20 || d.figures().Expelled > 0 {
			t.Errorf("the proxy holds %d bytes, and closed %d clients", held, d.figures().Expelled)
		}
	})
}

func TestAHeldClientFollowsChangesAndHoldsUpNone(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		const requests = 300 // five minutes' worth
		d.setRate(1)
		d.apply()
		c := d.dialAs("web")
		for _, rate := range []int{100_000, 0} {
			c.Send(strings.Repeat(d.get, requests))
			d.awaitHeld(1)
			d.apply()
			ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
			testbed.Must(t, d.Drain(ctx, "p"))
			cancel()
			d.setRate(rate)
			d.apply()
			c.Expect(strings.Repeat(d.miss, requests))
			d.setRate(1)
			d.apply()
		}
		c.Send(strings.Repeat(d.get, requests))
		d.awaitHeld(1)
		ctx, cancel := context.WithTimeout(t.Context(), testbed.Patience)
		defer cancel()
		testbed.Must(t, d.Shutdown(ctx))
		c.Expect(strings.Repeat(d.miss, requests))
	})
}

func TestTimeHeldIsNoRequestsLatency(t *testing.T) {
	eachDoor(t, func(t *testing.T, d door) {
		d.setRate(4)
		d.apply()
		d.dialAs("web").Exchange(strings.Repeat(d.get, 5), strings.Repeat(d.miss, 5))
		figures := d.figures()
		for _, command := range figures.ByCommand {
			if command.Latency.Sum >= figures.Rates[0].Held {
				t.Errorf("%s took %v, beside %v held", command.Name, command.Latency.Sum, figures.Rates[0].Held)
			}
		}
	})
}

func TestAHeldTransactionKeepsNoRoomFromOthers(t *testing.T) {
	t.Parallel()
	d := door{newRig(t, router.Redis, 1), speeches[router.Redis]}
	d.limits = router.Limits{ValueSize: 1 << 20, ClientBuffer: 1 << 20, TotalBuffer: 4 << 20}
	d.setRate(1000)
	d.apply()
	const small = 600 // ten minutes' worth
	large, held := testbed.RESP("SET", "k", strings.Repeat("x", 900<<10)), d.dialAs("web")
	held.Exchange(testbed.RESP("MULTI")+strings.Repeat(large, 4), "+OK\r\n"+strings.Repeat("+QUEUED\r\n", 4))
	d.setRate(1)
	d.apply()
	held.Send(strings.Repeat(testbed.RESP("DEL", "none"), small) + testbed.RESP("EXEC") + d.get)
	d.awaitHeld(1)

	d.dialAs("other").Exchange(large, d.ok)
	held.Expect(strings.Repeat("+QUEUED\r\n", small) + "*604\r\n" + strings.Repeat(d.ok, 4) + strings.Repeat(":0\r\n", small))
	d.awaitHeld(1) // for what it has borrowed
}
