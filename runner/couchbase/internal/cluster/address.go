// Package cluster is a client of one Couchbase cluster: its management API,
// and its data service through gocbcore. It knows nothing of scenarios.
package cluster

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/couchbase/gocbcore/v10/connstr"

	"github.com/conform/conform/internal/text"
)

const (
	dialLimit = 10 * time.Second

	networkOption        = "network"
	managementPortOption = "management_port"
	defaultNetwork       = "default"
	externalNetwork      = "external"
)

// Address is a checked connection string.
type Address struct {
	spec connstr.ConnSpec
	// network is empty when it is to be chosen as the SDKs do.
	network        string
	managementPort int
}

// ParseAddress checks a connection string. Its errors never quote the whole
// string, which may hold a password.
func ParseAddress(url string) (Address, error) {
	if strings.Contains(url, "@") {
		return Address{}, errors.New("a Couchbase address takes no credentials; set CB_USERNAME and CB_PASSWORD")
	}
	spec, err := connstr.Parse(url)
	if err != nil || spec.Scheme != "couchbase" && spec.Scheme != "couchbases" || len(spec.Addresses) == 0 {
		return Address{}, errors.New("a Couchbase address has the form couchbase://HOST[:PORT] or couchbases://HOST[:PORT]")
	}
	if spec.Bucket != "" {
		return Address{}, errors.New("a Couchbase address takes no bucket, since the kit creates its own")
	}
	for _, seed := range spec.Addresses {
		if seed.Port == connstr.DefaultHttpPort || seed.Port == connstr.DefaultSslHttpPort {
			return Address{}, fmt.Errorf("%d is a management port; give the KV port, or none", seed.Port)
		}
		if seed.Port == 0 || seed.Port > maxPort {
			return Address{}, fmt.Errorf("%d is not a port", seed.Port)
		}
	}
	address := Address{spec: spec}
	for _, name := range slices.Sorted(maps.Keys(spec.Options)) {
		if err := address.setOption(name, spec.GetOptionString(name)); err != nil {
			return Address{}, err
		}
	}
	return address, nil
}

const maxPort = 65535

func (a *Address) setOption(name, value string) error {
	switch name {
	case networkOption:
		if known := []string{"auto", defaultNetwork, externalNetwork}; !slices.Contains(known, value) {
			return text.Unknown(networkOption, value, known)
		}
		if value != "auto" {
			a.network = value
		}
	case managementPortOption:
		port, err := strconv.Atoi(value)
		if err != nil || port < 1 || port > maxPort {
			return fmt.Errorf("%s must be a port number", managementPortOption)
		}
		a.managementPort = port
	default:
		return text.Unknown("connection option", name, []string{managementPortOption, networkOption})
	}
	return nil
}

func (a Address) String() string { return a.spec.String() }

// Secure reports whether the address asks for TLS.
func (a Address) Secure() bool { return a.spec.Scheme == "couchbases" }

// seeds returns the KV addresses to try first, from DNS SRV records if any.
func (a Address) seeds() ([]string, error) {
	resolved, err := connstr.Resolve(a.spec)
	if err != nil {
		return nil, err
	}
	var seeds []string
	for _, seed := range resolved.MemdHosts {
		seeds = append(seeds, joinHostPort(seed.Host, seed.Port))
	}
	return seeds, nil
}

func joinHostPort(host string, port int) string {
	return net.JoinHostPort(strings.Trim(host, "[]"), strconv.Itoa(port))
}

func hostOf(address string) string {
	host, _, _ := net.SplitHostPort(address)
	return host
}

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
