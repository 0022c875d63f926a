package api

import (
	"fmt"
	"strings"
)

// Risk is a way in which a change opens a pool up or could take it down. A change
// that has any is made only if it is Confirmed.
type Risk struct {
	Kind RiskKind `json:"kind"`
	// Pool is empty for a setting that all pools share.
	Pool string `json:"pool,omitempty"`
	Text string `json:"text"`
}

// RiskKind is a stable name for a class of risks.
type RiskKind string

// The kinds of Risk.
const (
	// Opens lets someone reach or do what they cannot now.
	Opens RiskKind = "opens"
	// Disrupts may stop clients that work now.
	Disrupts RiskKind = "disrupts"
)

// String returns the sentence that an operator agrees to.
func (r Risk) String() string {
	subject, effect := "every pool", "could stop clients of"
	if r.Pool != "" {
		subject = "pool " + r.Pool
	}
	if r.Kind == Opens {
		effect = "opens up"
	}
	return fmt.Sprintf("warning: this %s %s: %s", effect, subject, r.Text)
}

// howToConfirm ends the message of an Unconfirmed error.
const howToConfirm = "\nnothing was changed; to go ahead, send the change again with \"confirmed\": true, or use a proxyctl and a proxy of this release"

// VetRisks refuses a change that has risks and is not Confirmed.
func (c Change) VetRisks(risks []Risk) error {
	if c.Confirmed || len(risks) == 0 {
		return nil
	}
	return &Error{Code: Unconfirmed, Message: strings.Join(RiskLines(risks), "\n") + howToConfirm}
}

// RiskLines returns the sentence of each risk.
func RiskLines(risks []Risk) (lines []string) {
	for _, r := range risks {
		lines = append(lines, r.String())
	}
	return lines
}

// OnlyAsks reports whether the error is a request for confirmation, with nothing done before it.
func (e *Error) OnlyAsks() bool {
	return e.Code == Unconfirmed && strings.HasSuffix(e.Message, howToConfirm)
}

// Risks returns the sentences of an Unconfirmed error, without its advice.
func (e *Error) Risks() string { return strings.Replace(e.Message, howToConfirm, "", 1) }
