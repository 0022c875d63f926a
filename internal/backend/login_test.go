package backend_test

import (
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/backend"
	"ringproxy/router"
)

// A server that is full or in protected mode says so and hangs up. A second
// password would meet a closed connection, and make the server look dead.
func TestOnlyAWrongPasswordIsFollowedByTheNext(t *testing.T) {
	passwords := t.TempDir() + "/passwords"
	testbed.WriteFile(t, passwords, "a\nb\n")
	for _, tt := range []struct {
		protocol     router.Protocol
		answer, want string
	}{
		{router.Redis, "-ERR max number of clients reached", "the server has reached its max number of clients"},
		{router.Redis, "-DENIED Redis is running in protected mode", "the server refuses AUTH (DENIED)"},
		{router.Memcached, "ERROR Too many open connections", "the server has reached its max number of clients"},
	} {
		asked := 0
		err := backend.Login{Protocol: tt.protocol, Password: "${file:" + passwords + "}"}.Run(func([]byte) ([]byte, error) {
			asked++
			return []byte(tt.answer), nil
		})
		if !backend.Refused(err) || err.Error() != tt.want || asked != 1 {
			t.Errorf("%q gave %v after %d requests", tt.answer, err, asked)
		}
	}
}

func FuzzLogin(f *testing.F) {
	f.Add("+OK\r\n", false)
	f.Add("-ERR unknown command 'AUTH', with args beginning with: 's3cret'", false)
	f.Add("CLIENT_ERROR unauthenticated s3cret", true)
	f.Fuzz(func(t *testing.T, answer string, memcached bool) {
		login := backend.Login{Protocol: router.Redis, Password: "s3cret"}
		if memcached {
			login.Protocol = router.Memcached
		}
		err := login.Run(func([]byte) ([]byte, error) { return []byte(answer), nil })
		if err != nil && (!backend.Refused(err) || strings.Contains(err.Error(), "s3cret")) {
			t.Errorf("%q gave %v", answer, err)
		}
	})
}
