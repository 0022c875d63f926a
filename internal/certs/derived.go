package certs

import (
	"bytes"
	"crypto/ed25519"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
)

// The labels and the rounds are part of the protocol. The rounds slow down the
// guessing of a secret from a recorded handshake; a token is too random to need them.
const (
	secretSalt   = "ringproxy admin key v1"
	secretRounds = 10_000
	clientLabel  = "ringproxy admin client v1\x00"
	serverLabel  = "ringproxy admin server v1\x00"
	namePrefix   = "ringproxy-admin-"
)

// MaxCredentials is how many a client may offer on one connection.
const MaxCredentials = 8

// ErrStranger means that the other end has not proved that it knows the credential.
var ErrStranger = errors.New("the other end does not know the credential")

// Credential is two key pairs that follow from a secret or a token, one for each end
// of a connection. Each end proves that it has its own, so there is no certificate
// authority, and the secret or token is never sent.
type Credential struct {
	Verifier
	client ed25519.PrivateKey
}

// Verifier is a server's part of a Credential. Both fields are one-way digests, so
// neither the client's key nor the token can be had from it.
type Verifier struct {
	// Client is the client's public key, and Server the seed of the server's pair.
	Client []byte `json:"client"`
	Server []byte `json:"server"`
}

// FromToken returns the credential of a token.
func FromToken(token string) Credential {
	client, server := sha256.Sum256([]byte(clientLabel+token)), sha256.Sum256([]byte(serverLabel+token))
	key := ed25519.NewKeyFromSeed(client[:])
	return Credential{Verifier{Client: publicHalf(key), Server: server[:]}, key}
}

// FromSecret returns the credential of a cluster's secret. It takes milliseconds, and
// has nothing in common with the key that proxies use among themselves.
func FromSecret(secret string) (Credential, error) {
	stretched, err := pbkdf2.Key(sha256.New, secret, []byte(secretSalt), secretRounds, sha256.Size)
	return FromToken(string(stretched)), err
}

func publicHalf(key ed25519.PrivateKey) ed25519.PublicKey {
	return bytes.Clone(key[ed25519.SeedSize:])
}

// Name is what a client offers by ALPN, so that the server picks this credential.
func (v Verifier) Name() string {
	return namePrefix + hex.EncodeToString(v.Client[:min(len(v.Client), 12)])
}

// IsName reports whether a protocol that a client offers is the Name of some credential.
func IsName(protocol string) bool { return strings.HasPrefix(protocol, namePrefix) }

// ServerConfig returns the settings for one connection with the credential's holder.
func (v Verifier) ServerConfig() (*tls.Config, error) {
	if len(v.Server) != ed25519.SeedSize {
		return nil, errors.New("the stored digest of the credential is damaged")
	}
	cert, err := selfSigned(ed25519.NewKeyFromSeed(v.Server))
	config := derivedConfig()
	config.Certificates, config.ClientAuth = []tls.Certificate{*cert}, tls.RequireAnyClientCert
	config.VerifyConnection = func(state tls.ConnectionState) error {
		if !presents(state, v.Client) {
			return ErrStranger
		}
		return nil
	}
	return config, err
}

// DerivedClient returns the settings for one connection to a server that must know
// one of the credentials.
func DerivedClient(credentials []Credential) *tls.Config {
	config, agreed := derivedConfig(), -1
	for _, c := range credentials {
		config.NextProtos = append(config.NextProtos, c.Name())
	}
	config.InsecureSkipVerify = true // VerifyConnection pins the public key instead.
	config.VerifyConnection = func(state tls.ConnectionState) error {
		agreed = slices.IndexFunc(credentials, func(c Credential) bool {
			return presents(state, publicHalf(ed25519.NewKeyFromSeed(c.Server)))
		})
		if agreed < 0 {
			return ErrStranger
		}
		return nil
	}
	// A client has verified the server by the time it is asked.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		return selfSigned(credentials[agreed].client)
	}
	return config
}

func derivedConfig() *tls.Config {
	return &tls.Config{MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true}
}

func presents(state tls.ConnectionState, key ed25519.PublicKey) bool {
	return len(state.PeerCertificates) > 0 && key.Equal(state.PeerCertificates[0].PublicKey)
}

func selfSigned(key ed25519.PrivateKey) (*tls.Certificate, error) {
	template := new(x509.Certificate)
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	return &tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}, err
}
