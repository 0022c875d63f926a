package access

import (
	"crypto/sha256"
	"crypto/subtle"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/certs"
	"ringproxy/internal/secret"
)

// A file of viewers' tokens has at most mostFileTokens lines, each too long to guess.
const (
	mostFileTokens    = 16
	shortestFileToken = 20
)

var fitTokens = fmt.Sprintf("each line of --viewer-token-file must be a token, and not the secret or a comment, with %d characters or more and no spaces; "+
	"make one with: openssl rand -hex 32", shortestFileToken)

// holder is whoever has one credential.
type holder struct {
	api.Caller
	certs.Verifier
	// issued marks a token of the cluster, which is revoked through the leader.
	issued bool
}

func (h holder) at(addr string) Caller { return Caller{h.Caller, addr, h.Verifier.Name()} }

func (g *Gate) checkLines() error {
	if g.Secret != "" {
		lines, err := secret.File(g.Secret)
		if err != nil {
			return fmt.Errorf("--secret-file: %w", err)
		} else if len(lines) > certs.MaxCredentials {
			return fmt.Errorf("%s has %d lines; keep at most %d secrets in it, one a line", g.Secret, len(lines), certs.MaxCredentials)
		}
	}
	if g.ViewerTokens == "" {
		return nil
	}
	lines, err := secret.File(g.ViewerTokens)
	switch {
	case err != nil:
		return fmt.Errorf("--viewer-token-file: %w", err)
	case len(lines) > mostFileTokens:
		return fmt.Errorf("--viewer-token-file has %d lines; keep at most %d tokens in it, one a line", len(lines), mostFileTokens)
	case slices.ContainsFunc(lines, g.unfitForViewers):
		return errors.New(fitTokens)
	}
	return nil
}

// unfitForViewers also keeps a comment or a heading from serving as a token.
func (g *Gate) unfitForViewers(line string) bool {
	return len(line) < shortestFileToken || strings.ContainsAny(line, " \t") || line[0] == '#' ||
		slices.Contains(linesOf(g.Secret, certs.MaxCredentials), line)
}

// linesOf returns the first lines of a file that New has read, or none without a file.
func linesOf(file string, most int) []string {
	if file == "" {
		return nil
	}
	lines, _ := secret.File(file) // it keeps the last good ones
	return lines[:min(len(lines), most)]
}

// secretCache remembers the holder of each secret, since deriving one takes milliseconds.
type secretCache struct {
	mu      sync.Mutex
	holders map[string]holder
}

func (c *secretCache) holder(line string) holder {
	c.mu.Lock()
	defer c.mu.Unlock()
	h, known := c.holders[line]
	if known {
		return h
	}
	credential, err := certs.FromSecret(line)
	if err != nil { // only under FIPS rules, which also forbid the TLS between proxies
		return holder{}
	}
	if c.holders == nil || len(c.holders) >= 2*certs.MaxCredentials {
		c.holders = map[string]holder{}
	}
	c.holders[line] = holder{Caller: api.Caller{Name: api.SecretHolder, Role: api.Admin}, Verifier: credential.Verifier}
	return c.holders[line]
}

func (g *Gate) secretHolders() (holders []holder) {
	for _, line := range linesOf(g.Secret, certs.MaxCredentials) {
		holders = append(holders, g.secrets.holder(line))
	}
	return holders
}

func (g *Gate) tokenHolders() (holders []holder) {
	for _, t := range g.Cluster.Access().Tokens {
		holders = append(holders, holder{api.Caller{Name: t.Name, Role: api.Role(t.Role), Expires: t.Expires}, t.Verifier, true})
	}
	for _, line := range linesOf(g.ViewerTokens, mostFileTokens) {
		if g.unfitForViewers(line) {
			g.Logger.Warn("a line of --viewer-token-file is ignored", "remedy", fitTokens)
		} else {
			holders = append(holders, holder{Caller: api.Caller{Name: api.FileViewer, Role: api.Viewer}, Verifier: certs.FromToken(line).Verifier})
		}
	}
	return holders
}

// holderOfBearer takes a time that reveals nothing about the credentials.
func (g *Gate) holderOfBearer(bearer string) (holder, bool) {
	got := sha256.Sum256([]byte(bearer))
	for _, line := range linesOf(g.Secret, certs.MaxCredentials) {
		if want := sha256.Sum256([]byte(line)); subtle.ConstantTimeCompare(got[:], want[:]) == 1 {
			return g.secrets.holder(line), true
		}
	}
	digest := certs.FromToken(bearer).Client
	return first(g.tokenHolders(), func(h holder) bool { return subtle.ConstantTimeCompare(h.Client, digest) == 1 })
}

// holderOf returns the present holder of the credential that a caller came with.
func (g *Gate) holderOf(caller Caller) (holder, bool) {
	holders := g.tokenHolders
	if caller.Name == api.SecretHolder {
		holders = g.secretHolders
	}
	return first(holders(), func(h holder) bool { return h.Verifier.Name() == caller.Credential })
}

// HasSecret reports whether a credential, by its name, is that of a line of the secret file.
func (g *Gate) HasSecret(credential string) bool {
	_, known := g.holderOf(Caller{Caller: api.Caller{Name: api.SecretHolder}, Credential: credential})
	return known
}

func first(holders []holder, is func(holder) bool) (holder, bool) {
	if i := slices.IndexFunc(holders, is); i >= 0 {
		return holders[i], true
	}
	return holder{}, false
}
