// Package certs turns a pool's TLS settings into TLS configurations. Files are
// reread within a second of changing. While they cannot be loaded, as when the
// certificate is new and the key not yet, the last good ones stay in use.
package certs

import (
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
)

// material is what one set of files held at one time.
type material struct {
	at     time.Time
	certs  []tls.Certificate
	ca     *x509.CertPool
	broken bool // the files have since stopped loading
}

var loaded sync.Map // router.TLS → material

// Server returns the configuration for the next client. It asks for a
// certificate if the settings name a CA.
func Server(t *router.TLS) (*tls.Config, error) {
	m, err := current(t)
	if err != nil {
		return nil, err
	}
	// Session tickets would be sealed with a key that no later client shares.
	config := &tls.Config{MinVersion: tls.VersionTLS12, Certificates: m.certs, SessionTicketsDisabled: true}
	if m.ca != nil {
		config.ClientCAs, config.ClientAuth = m.ca, tls.RequireAndVerifyClientCert
	}
	return config, nil
}

// Client returns the configuration for the next connection to a node.
func Client(t *router.TLS) (*tls.Config, error) {
	m, err := current(t)
	if err != nil {
		return nil, err
	}
	return &tls.Config{MinVersion: tls.VersionTLS12, Certificates: m.certs, RootCAs: m.ca, ServerName: t.ServerName}, nil
}

func current(t *router.TLS) (material, error) {
	cached, known := loaded.Load(*t)
	last, _ := cached.(material)
	if known && time.Since(last.at) < rereadAfter {
		return last, nil
	}
	m, err := load(t)
	if err != nil {
		if !known {
			return m, err
		}
		if !last.broken {
			slog.Warn("cannot reload TLS files; keeping the previous ones", "error", err,
				"remedy", "put a matching certificate and key in place before the previous ones expire")
		}
		m, m.broken = last, true
	}
	m.at = time.Now()
	loaded.Store(*t, m)
	return m, nil
}

func load(t *router.TLS) (m material, err error) {
	if t.Cert != "" {
		cert, err := loadPair(t.Cert, t.Key)
		if err != nil {
			return m, fmt.Errorf("load certificate %s with key %s: %w", t.Cert, t.Key, err)
		}
		m.certs = []tls.Certificate{cert}
	}
	if t.CA != "" {
		pem, err := secret.ReadText(t.CA, maxFileSize)
		if err != nil {
			return m, fmt.Errorf("load CA: %w", err)
		}
		if m.ca = x509.NewCertPool(); !m.ca.AppendCertsFromPEM(pem) {
			return m, fmt.Errorf("load CA: %s holds no PEM certificate", t.CA)
		}
	}
	return m, nil
}

func loadPair(certFile, keyFile string) (tls.Certificate, error) {
	cert, err := secret.ReadText(certFile, maxFileSize)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := secret.ReadText(keyFile, maxFileSize)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(cert, key)
}
