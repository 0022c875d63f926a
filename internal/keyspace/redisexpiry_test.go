package keyspace

import (
	"testing"
	"time"

	"ringproxy/integration/testbed"
)

// Subscribers hear of an expiry only from a key's owner, or from one of two servers
// that both report it. So the giver must notice before the switch, if nobody else can.
func TestTheGiverNoticesAKeyThatExpiresUnderItsCopy(t *testing.T) {
	t.Parallel()
	tests := []struct {
		name      string
		receiver  []string
		megabytes float64
		// lastRead is the command after which the key is left to expire.
		lastRead string
	}{
		{"by RESTORE", nil, 0.01, "dump"},
		{"by type", withoutRestore, 0.01, "get"},
		{"in pieces", nil, 1.5, "pttl"},
	}
	for _, tt := range tests {
		t.Run(tt.name, func(t *testing.T) {
			t.Parallel()
			var debug []string
			if !testbed.OnRedis6(t) {
				debug = []string{"--enable-debug-command", "yes"}
			}
			from, to := testbed.StartRedis(t, debug...), testbed.StartRedis(t, tt.receiver...)
			giver := &redisUnderTest{from, t, from.Dial(), connect(t, from).(*Redis)}
			receiver := &redisUnderTest{to, t, to.Dial(), connect(t, to).(*Redis)}
			giver.grow("k", "string", tt.megabytes)
			giver.script("DEBUG SET-ACTIVE-EXPIRE 0; PEXPIRE k 1000")
			gone := time.Now().Add(1100 * time.Millisecond)
			late := Fence{Key: testMarker, Check: func(string, []byte) error {
				// A copy in pieces is measured on the receiver after the giver's last PTTL.
				if giver.calls(tt.lastRead) > 0 && (tt.megabytes < 1 || receiver.calls("strlen") > 0) {
					testbed.Eventually(t, "the key's deadline", func() bool { return time.Now().After(gone) })
				}
				return nil
			}}
			_, err := giver.ours.CopyTo(receiver.ours, late, 0, keys("k"))
			testbed.Must(t, err)
			if noticed, copies := giver.stat("expired_keys"), receiver.must("EXISTS", "k").Int; noticed != 1 || copies != 0 {
				t.Errorf("the giver has expired %d keys, and the receiver has %d", noticed, copies)
			}
		})
	}
}
