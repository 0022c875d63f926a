// Package erase is the one way in which the cluster erases a server's keys. Do
// takes a proof that they are worthless or that an operator has agreed, carries
// out an act, and logs the server, the count and the reason:
//
//	found, err := erase.Survey(ctx, pool, addr)
//	// Show found.Consent() to the operator, who sends it back.
//	err = erase.Do(ctx, log, erase.Agreed(consent), erase.Empty{Pool: pool, Addr: addr})
//
// A copy, which replaces or deletes the very key that it copies, is no erasure.
// Nor is a client's command.
package erase

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	"ringproxy/router"
)

// ErrNoProof means that Do was given no reason to erase, and did nothing.
var ErrNoProof = errors.New("nothing shows that the keys may be erased")

// Proof is why some keys may be erased. Do refuses the zero value.
type Proof struct {
	reason  string
	consent *router.Consent
}

// Worthless is the proof of a caller that has checked that nobody can want the
// keys. The reason says what it checked, in words for the log.
func Worthless(reason string) Proof { return Proof{reason: reason} }

// Agreed is the proof that an operator has agreed. It holds only for the server
// and the keys that were shown.
func Agreed(consent router.Consent) Proof {
	return Proof{reason: "an operator agreed to erase " + consent.Keys.String(), consent: &consent}
}

// Act is one erasure on one server: Listed, Selected, Shown, Reserved, Empty or Overwrite.
type Act interface {
	// describe returns the server's address, and the act's name for the log.
	describe() (addr, name string)
	// perform first checks the consent, unless that is nil. It returns how many
	// keys it erased, even if it then failed.
	perform(ctx context.Context, consent *router.Consent) (erased int64, err error)
}

// Do carries out an act if the proof holds for it. It logs one line, unless the
// act erased no key and needed no consent.
func Do(ctx context.Context, log *slog.Logger, proof Proof, act Act) error {
	addr, name := act.describe()
	if proof.reason == "" {
		return fmt.Errorf("server %s: %w", addr, ErrNoProof)
	}
	erased, err := act.perform(ctx, proof.consent)
	attrs := []any{"addr", addr, "keys", erased, "how", name, "reason", proof.reason}
	switch {
	case err != nil && erased > 0:
		log.Warn("erased keys, and then failed", append(attrs, "error", err)...)
	case err == nil && proof.consent != nil:
		log.Warn("erased keys", attrs...)
	case err == nil && erased > 0:
		log.Info("erased keys", attrs...)
	}
	return err
}
