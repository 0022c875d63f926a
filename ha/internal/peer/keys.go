package peer

import (
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"
	"sync"

	"ringproxy/internal/secret"
)

const (
	maxSecrets = 8
	// The salt and the rounds are part of the protocol. The rounds slow down
	// guessing from a recorded handshake.
	keySalt   = "ringproxy peer key v1"
	keyRounds = 10_000
)

// ErrSecret means that two proxies share no secret.
var ErrSecret = errors.New("it shares no secret with this proxy; give every proxy the same --secret-file")

// key is the key pair that everyone derives from one secret. Each end proves
// that it has the private half, so there is no certificate authority.
type key struct {
	secret string
	name   string // offered by ALPN, so that both ends pick the same key
	public ed25519.PublicKey
	cert   tls.Certificate
}

func deriveKey(secret string) (*key, error) {
	seed, err := pbkdf2.Key(sha256.New, secret, []byte(keySalt), keyRounds, ed25519.SeedSize)
	if err != nil {
		return nil, err
	}
	private := ed25519.NewKeyFromSeed(seed)
	public := ed25519.PublicKey(private[ed25519.SeedSize:])
	template := new(x509.Certificate)
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	if err != nil {
		return nil, err
	}
	cert := tls.Certificate{Certificate: [][]byte{der}, PrivateKey: private}
	return &key{secret, "ringproxy-" + hex.EncodeToString(public[:8]), public, cert}, nil
}

type keys []*key

func (ks keys) named(name string) *key {
	if i := slices.IndexFunc(ks, func(k *key) bool { return k.name == name }); i >= 0 {
		return ks[i]
	}
	return nil
}

// config returns the TLS settings for one connection, in either direction.
func (ks keys) config() *tls.Config {
	var agreed *key
	config := &tls.Config{
		MinVersion:             tls.VersionTLS13,
		CurvePreferences:       []tls.CurveID{tls.X25519},
		SessionTicketsDisabled: true,
		ClientAuth:             tls.RequireAnyClientCert,
		InsecureSkipVerify:     true, // VerifyConnection pins the public key instead.
		VerifyConnection: func(state tls.ConnectionState) error {
			agreed = ks.named(state.NegotiatedProtocol)
			if agreed == nil || len(state.PeerCertificates) == 0 || !agreed.public.Equal(state.PeerCertificates[0].PublicKey) {
				return ErrSecret
			}
			return nil
		},
		// A client has verified the server by the time it is asked.
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &agreed.cert, nil },
		// ALPN settles on the first of the server's names that the client offers.
		GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) {
			for _, k := range ks {
				if slices.Contains(hello.SupportedProtos, k.name) {
					return &k.cert, nil
				}
			}
			return nil, ErrSecret
		},
	}
	for _, k := range ks {
		config.NextProtos = append(config.NextProtos, k.name)
	}
	return config
}

// keyring follows a file of secrets. With no file it has the key of the empty
// secret, so there is one kind of connection.
type keyring struct {
	file string

	mu   sync.Mutex
	keys keys
}

func (r *keyring) current() (keys, error) {
	secrets := []string{""}
	if r.file != "" {
		var err error
		if secrets, err = secret.File(r.file); err != nil {
			return nil, fmt.Errorf("read the shared secret: %w", err)
		}
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(secrets) > maxSecrets {
		if r.keys != nil {
			return r.keys, nil
		}
		return nil, fmt.Errorf("%s has %d lines; keep at most %d secrets in it, one a line", r.file, len(secrets), maxSecrets)
	}
	fresh := make(keys, len(secrets))
	for i, s := range secrets {
		var err error
		if known := slices.IndexFunc(r.keys, func(k *key) bool { return k.secret == s }); known >= 0 {
			fresh[i] = r.keys[known]
		} else if fresh[i], err = deriveKey(s); err != nil {
			return nil, fmt.Errorf("derive a key from the shared secret: %w", err)
		}
	}
	r.keys = fresh
	return fresh, nil
}
