// Package certs turns a pool's TLS settings into TLS configurations. Files are
// reread within a second of changing. While they cannot be loaded, as when the
// certificate is new and the key not yet, the last good ones stay in use.
//
// A Credential gives mutual TLS with no files at all, from a secret or a token.
//
// Sessions resume, but never past a change of what they were checked against:
// a client's until the CA file changes, and one with a node until any file does.
package certs

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"ringproxy/internal/secret"
	"ringproxy/router"
)

const (
	rereadAfter = time.Second
	// maxFileSize is many times a system's whole bundle of roots.
	maxFileSize = 4 << 20
	// mostSessions is how many nodes' sessions are kept for one set of files.
	mostSessions = 4096
)

// material is what one set of files held. It never changes, and all
// connections share it for as long as the files stay the same.
type material struct {
	digests digests
	certs   []tls.Certificate
	ca      *x509.CertPool
	server  *tls.Config
	// tickets serves only to hold and rotate the keys that seal clients' sessions.
	tickets *tls.Config
	// sessions are those with nodes.
	sessions tls.ClientSessionCache
}

type digests struct{ cert, key, ca [sha256.Size]byte }

// reading is the outcome of the last look at a set of files.
type reading struct {
	*material
	at    time.Time
	fault error // why the files have since stopped loading
}

var loaded sync.Map // router.TLS → reading

// Server returns the configuration for the next client, which the caller must
// not change. It asks for a certificate if the settings name a CA.
func Server(t *router.TLS) (*tls.Config, error) {
	m, err := current(t)
	if err != nil {
		return nil, err
	}
	return m.server, nil
}

// Client returns a new configuration for the next connection to a node.
func Client(t *router.TLS) (*tls.Config, error) {
	m, err := current(t)
	if err != nil {
		return nil, err
	}
	config := m.newConfig()
	config.RootCAs, config.ServerName, config.ClientSessionCache = m.ca, t.ServerName, m.sessions
	return config, nil
}

// Fault returns why the files cannot be loaded, and whether earlier ones stay in use.
func Fault(t *router.TLS) (kept bool, err error) {
	if _, err := current(t); err != nil {
		return false, err
	}
	last, _ := loaded.Load(*t)
	return true, last.(reading).fault
}

func (m *material) newConfig() *tls.Config {
	// Short first records help a browser, but a reply is of no use until it is whole.
	return &tls.Config{MinVersion: tls.VersionTLS12, Certificates: m.certs, DynamicRecordSizingDisabled: true}
}

func current(t *router.TLS) (*material, error) {
	cached, known := loaded.Load(*t)
	last, _ := cached.(reading)
	if known && time.Since(last.at) < rereadAfter {
		return last.material, nil
	}
	m, err := load(t, last.material)
	if err != nil {
		if !known {
			return nil, err
		}
		if last.fault == nil {
			slog.Warn("cannot reload TLS files; keeping the previous ones", "error", err)
		}
		m = last.material
	}
	loaded.Store(*t, reading{material: m, at: time.Now(), fault: err})
	return m, nil
}

// load returns previous, which may be nil, if the files still hold the same.
func load(t *router.TLS, previous *material) (*material, error) {
	m := new(material)
	if t.Cert != "" {
		if err := m.loadPair(t.Cert, t.Key); err != nil {
			return nil, fmt.Errorf("load certificate %s with key %s: %w", t.Cert, t.Key, err)
		}
	}
	if t.CA != "" {
		if err := m.loadCA(t.CA); err != nil {
			return nil, fmt.Errorf("load CA: %w", err)
		}
	}
	if previous != nil && previous.digests == m.digests {
		return previous, nil
	}
	m.sessions, m.tickets = tls.NewLRUClientSessionCache(mostSessions), new(tls.Config)
	if previous != nil && previous.digests.ca == m.digests.ca {
		m.tickets = previous.tickets
	}
	m.server = m.newConfig()
	m.server.WrapSession, m.server.UnwrapSession = m.tickets.EncryptTicket, m.tickets.DecryptTicket
	if m.ca != nil {
		m.server.ClientCAs, m.server.ClientAuth = m.ca, tls.RequireAndVerifyClientCert
	}
	return m, nil
}

func (m *material) loadPair(certFile, keyFile string) error {
	cert, err := secret.ReadText(certFile, maxFileSize)
	if err != nil {
		return err
	}
	key, err := secret.ReadText(keyFile, maxFileSize)
	if err != nil {
		return err
	}
	pair, err := tls.X509KeyPair(cert, key)
	m.certs, m.digests.cert, m.digests.key = []tls.Certificate{pair}, sha256.Sum256(cert), sha256.Sum256(key)
	return err
}

func (m *material) loadCA(file string) error {
	pem, err := secret.ReadText(file, maxFileSize)
	if err != nil {
		return err
	}
	m.ca, m.digests.ca = x509.NewCertPool(), sha256.Sum256(pem)
	if !m.ca.AppendCertsFromPEM(pem) {
		return fmt.Errorf("%s holds no PEM certificate", file)
	}
	return nil
}
