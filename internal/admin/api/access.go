package api

import (
	"context"
	"net/http"
	"regexp"
	"slices"
	"time"
)

// Role is what a caller may do. Each includes the one before.
type Role string

// The roles.
const (
	// Viewer watches, and sees no key name or value.
	Viewer Role = "viewer"
	// Operator does the daily work: moves, failovers and commands on keys.
	Operator Role = "operator"
	// Admin also decides who may get in.
	Admin Role = "admin"
)

var roles = []Role{Viewer, Operator, Admin}

// Valid reports whether r is one of the roles.
func (r Role) Valid() bool { return slices.Contains(roles, r) }

// Includes reports whether r may do all that other may.
func (r Role) Includes(other Role) bool {
	return other.Valid() && slices.Index(roles, r) >= slices.Index(roles, other)
}

// Hidden stands for a key, or for words that may name one, in what a Viewer is shown.
const Hidden = "(hidden)"

// The names of callers who have no token of the cluster. No token can have such a name.
const (
	SecretHolder = "(secret)"
	LocalProgram = "(local)"
	FileViewer   = "(viewer-token-file)"
)

// The kinds of Problem that are about credentials.
const (
	// SecretExposed is a secret that has reached a proxy unencrypted, and is still in use.
	SecretExposed ProblemKind = "secret-exposed"
	// TokenExposed is the same for a token above Viewer.
	TokenExposed ProblemKind = "token-exposed"
	// UnusableFile is a file of secrets or certificates that a proxy can no longer load.
	UnusableFile ProblemKind = "unusable-file"
)

// Caller is who made a request.
type Caller struct {
	Name    string    `json:"name"`
	Role    Role      `json:"role"`
	Expires time.Time `json:"expires,omitzero"`
	// HeldTo is the lower role that the caller has for now, on a proxy that hears from no leader.
	HeldTo Role `json:"held_to,omitempty"`
}

// Route is a method and a path, and the least role that may use them.
type Route struct {
	Method string `json:"method"`
	Path   string `json:"path"`
	Role   Role   `json:"role"`
}

// TokenPrefix starts every token that a cluster issues.
const TokenPrefix = "rpt_"

// MaxTokens is how many a cluster keeps.
const MaxTokens = 100

var tokenName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]{0,63}$`)

// TokenShape matches a token that a cluster has issued, anywhere in a text.
var TokenShape = regexp.MustCompile(TokenPrefix + `[A-Z2-7]{26,}`)

// VetTokenName refuses a name that no token can have. It does not repeat the name,
// which may be a token that was given in its place.
func VetTokenName(name string) error {
	if TokenShape.MatchString(name) {
		return &Error{Invalid, "that is a token, and not a token's name; proxyctl whoami gives its name"}
	} else if !tokenName.MatchString(name) {
		return &Error{Invalid, `a token's name has 1 to 64 letters, digits, ".", "_", "@" and "-", and starts with a letter or a digit`}
	}
	return nil
}

// NewToken asks for a token.
type NewToken struct {
	Name string `json:"name"`
	Role Role   `json:"role"`
	// ExpiresSeconds is how long it lasts, or 0 for no limit.
	ExpiresSeconds float64 `json:"expires_seconds,omitempty"`
}

// longestLife is a hundred years, in seconds.
const longestLife = 100 * 365 * 24 * 3600

// Vet refuses a request that no cluster would grant.
func (t NewToken) Vet() error {
	switch {
	case !t.Role.Valid():
		return &Error{Invalid, "the role must be viewer, operator or admin"}
	case t.ExpiresSeconds != 0 && (t.ExpiresSeconds < 1 || t.ExpiresSeconds > longestLife):
		return &Error{Invalid, "a token lasts from 1 second to 100 years, or has no expiry"}
	}
	return VetTokenName(t.Name)
}

// Token describes a token, without giving it away.
type Token struct {
	Caller
	Created   time.Time `json:"created"`
	CreatedBy string    `json:"created_by"`
	Expired   bool      `json:"expired,omitempty"`
	// Exposed means that it is above Viewer, and has reached a proxy unencrypted.
	Exposed bool `json:"exposed,omitempty"`
}

// IssuedToken answers a NewToken. It is the only time that the token is shown.
type IssuedToken struct {
	Caller
	Token    string   `json:"token"`
	Warnings []string `json:"warnings,omitempty"`
}

// WhoAmI needs no quorum.
func (c *Client) WhoAmI(ctx context.Context) (caller Caller, err error) {
	err = c.Call(ctx, QuickTimeout, http.MethodGet, "whoami", nil, &caller)
	return caller, err
}

// Tokens lists them by name. It needs no quorum.
func (c *Client) Tokens(ctx context.Context) (tokens []Token, err error) {
	err = c.Call(ctx, QuickTimeout, http.MethodGet, "tokens", nil, &tokens)
	return tokens, err
}

// IssueToken returns once every proxy in touch accepts the token. A repeat is
// refused, since the token cannot be shown again.
func (c *Client) IssueToken(ctx context.Context, t NewToken) (issued IssuedToken, err error) {
	err = c.Call(ctx, ChangeTimeout, http.MethodPost, "tokens", t, &issued)
	return issued, err
}

// RevokeToken returns once every proxy in touch refuses the token.
func (c *Client) RevokeToken(ctx context.Context, name string) (o Outcome, err error) {
	err = c.Call(ctx, ChangeTimeout, http.MethodDelete, Path("tokens", name), nil, &o)
	return o, err
}
