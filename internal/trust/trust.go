// Package trust loads the certificates that a target's TLS is checked against.
package trust

import (
	"crypto/x509"
	"fmt"
	"os"
)

// Load returns the certificates in a PEM file, or the system's if there is no
// file. The pool is never nil, which some clients take as "do not verify".
func Load(file string) (*x509.CertPool, error) {
	pool := x509.NewCertPool()
	if file == "" {
		if system, err := x509.SystemCertPool(); err == nil {
			pool = system
		}
		return pool, nil
	}
	pem, err := os.ReadFile(file)
	if err != nil {
		return nil, fmt.Errorf("reading the CA file: %w", err)
	}
	if !pool.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate", file)
	}
	return pool, nil
}
