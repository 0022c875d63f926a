package erase

import (
	"context"
	"fmt"
	"strings"

	"ringproxy/internal/keyspace"
)

// Strays are keys on a server that does not own them, and which nothing on
// record explains. Their Consent counts those keys alone.
type Strays struct {
	Pool string `json:"pool"`
	Consent
	// Samples names a few of them, in quotes.
	Samples []string `json:"samples,omitempty"`
}

// String returns a sentence that says what was found.
func (s Strays) String() string {
	return fmt.Sprintf("server %s has strays: %v, such as %s", s.Addr, s.Keys, strings.Join(s.Samples, ", "))
}

// StraysAdvice tells an operator who has been shown some Strays what to do.
const StraysAdvice = "strays are keys on a server that does not own them, and they may be the only copies. " +
	"--strays rehome copies each to its owner, unless that has the key; a deleted value can then return. --strays delete erases them. " +
	"--strays keep leaves them, unless the new placement would serve them from where they are"

// Shown is Selected for keys that an operator has been shown and has agreed to
// lose. It stops before it would delete more than the consent covers.
type Shown struct{ Selected }

func (s Shown) perform(ctx context.Context, consent *Consent) (int64, error) {
	if consent == nil {
		return 0, fmt.Errorf("server %s: %w", s.Server.Addr(), ErrNoProof)
	}
	identity, err := s.Server.Identity()
	if err != nil {
		return 0, err
	}
	chosen, bounded := Contents{Addr: s.Server.Addr(), Identity: identity, Keys: Counts{}}, s.Selected
	bounded.Choose = func(batch keyspace.Batch) ([][]byte, error) {
		keys, err := s.Choose(batch)
		if err != nil || len(keys) == 0 {
			return nil, err
		}
		chosen.Keys[batch.Database] += int64(len(keys))
		return keys, consent.Covers(chosen)
	}
	return bounded.perform(ctx, nil)
}
