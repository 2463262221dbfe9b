package cluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"syscall"
	"time"
)

const dialLimit = 10 * time.Second

// Access is what it takes to be let in.
type Access struct {
	Username, Password string
	// Roots are the certificates to trust. Nil would make gocbcore trust any.
	Roots *x509.CertPool
	// RootsPEM is the same for another cluster to trust, unless they are the system's.
	RootsPEM []byte
}

// Dial connects to one of the cluster's ports, over TLS if its address says so.
func (c *Cluster) Dial(ctx context.Context, address string) (net.Conn, error) {
	plain := &net.Dialer{Timeout: dialLimit}
	dial := plain.DialContext
	if c.address.Secure() {
		dial = (&tls.Dialer{NetDialer: plain, Config: &tls.Config{RootCAs: c.access.Roots, MinVersion: tls.VersionTLS12}}).DialContext
	}
	conn, err := dial(ctx, "tcp", address)
	if err != nil {
		return nil, explainDial(address, err)
	}
	return conn, nil
}

// dialError is a failure to connect, in words that say what to do about it.
type dialError struct{ message string }

func (e dialError) Error() string { return e.message }

func explainDial(address string, err error) error {
	var (
		untrusted   x509.UnknownAuthorityError
		certificate *tls.CertificateVerificationError
		notTLS      tls.RecordHeaderError
		operation   *net.OpError
	)
	switch {
	case errors.Is(err, context.Canceled):
		return err
	case errors.Is(err, syscall.ECONNREFUSED):
		return dialError{address + " refused the connection"}
	case errors.As(err, &untrusted):
		return dialError{"the certificate of " + address + " is not trusted; give the cluster's CA certificate with --ca-file"}
	case errors.As(err, &certificate):
		return dialError{fmt.Sprintf("the certificate of %s is not valid: %v", address, certificate.Err)}
	case errors.As(err, &notTLS):
		return dialError{address + " does not speak TLS; use couchbase://, or the TLS port"}
	case errors.As(err, &operation):
		err = operation.Err
	}
	return dialError{fmt.Sprintf("cannot connect to %s: %v", address, err)}
}
