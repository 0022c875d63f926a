package ha_test

import (
	"testing"

	"ringproxy/integration/testbed"
)

func TestRedisThatAsksForNoPasswordIsUsedAllTheSame(t *testing.T) {
	t.Parallel()
	for _, flavour := range testbed.AllFlavours {
		server := flavour.Start(t)
		for caller, call := range callers {
			if err := call(t.Context(), testbed.LoginPool(server, "", "s3cret"), server.Addr); err != nil {
				t.Errorf("%s on %s: %v", caller, flavour, err)
			}
		}
	}
}
