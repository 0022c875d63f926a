package erase

import (
	"context"
	"fmt"

	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// StraysAdvice tells an operator who has been shown some Strays what to do.
const StraysAdvice = "strays are keys on a server that does not own them, and they may be the only copies. " +
	"--strays rehome copies each to its owner, unless that has the key; a deleted value can then return. --strays delete erases them. " +
	"--strays keep leaves them, unless the new placement would serve them from where they are"

// Shown is Selected for keys that an operator has been shown and has agreed to
// lose. It stops before it would delete more than the consent covers.
type Shown struct{ Selected }

func (s Shown) perform(ctx context.Context, consent *router.Consent) (int64, error) {
	if consent == nil {
		return 0, fmt.Errorf("server %s: %w", s.Server.Addr(), ErrNoProof)
	}
	identity, err := s.Server.Identity()
	if err != nil {
		return 0, err
	}
	chosen, bounded := Contents{Addr: s.Server.Addr(), Identity: identity, Keys: router.KeyCounts{}}, s.Selected
	bounded.Choose = func(batch keyspace.Batch) ([][]byte, error) {
		keys, err := s.Choose(batch)
		if err != nil || len(keys) == 0 {
			return nil, err
		}
		chosen.Keys[batch.Database] += int64(len(keys))
		return keys, CheckConsent(*consent, chosen)
	}
	return bounded.perform(ctx, nil)
}
