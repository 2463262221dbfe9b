package nats

import (
	"cmp"
	"context"
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strings"
	"sync/atomic"

	"github.com/nats-io/nkeys"

	"github.com/conform/conform/driver/frames"
	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/trust"
)

// Access holds the files that reaching a running server may take. A user and
// password, or a token, go in the URL, or in NATS_USER and NATS_PASSWORD, or
// NATS_TOKEN.
type Access struct {
	// CredsFile holds a user's JWT and seed. It defaults to NATS_CREDS.
	CredsFile string
	// CAFile holds the certificates to trust in place of the system's.
	CAFile string
	// CertFile and KeyFile hold a client certificate.
	CertFile, KeyFile string
	// Domain is the JetStream domain to test. By default it is the server's own, or
	// if that has no JetStream, the one domain that it leads to.
	Domain string
	// AllowMalformed permits the hostile traffic of nats-frames scenarios.
	AllowMalformed bool
}

// cleanFlags are those that conform clean takes too.
func (a Access) cleanFlags() (words []string) {
	for _, flag := range [][2]string{{"--creds", a.CredsFile}, {"--ca-file", a.CAFile}, {"--cert-file", a.CertFile}, {"--key-file", a.KeyFile}, {"--js-domain", a.Domain}} {
		if flag[1] != "" {
			words = append(words, flag[:]...)
		}
	}
	return words
}

func (a Access) flags() []string {
	words := a.cleanFlags()
	if a.AllowMalformed {
		words = append(words, frames.ConsentFlag)
	}
	return words
}

// endpoint is where a running server is, and how to get in.
type endpoint struct {
	// name has no credentials in it.
	name      string
	addresses []string
	access    Access
	wantsTLS  bool
	tls       *tls.Config
	order     atomic.Int32

	user, password, token, jwt string
	key                        nkeys.KeyPair
}

func newLogin() *endpoint {
	return &endpoint{user: os.Getenv("NATS_USER"), password: os.Getenv("NATS_PASSWORD"), token: os.Getenv("NATS_TOKEN")}
}

func newEndpoint(urls string, access Access) (*endpoint, error) {
	e := newLogin()
	if e.access = access; access.Domain != "" && !natswire.IsDomain(access.Domain) {
		return nil, fmt.Errorf("%.60q cannot be a JetStream domain, which is one word with no dot or wildcard", access.Domain)
	}
	var names []string
	for each := range strings.SplitSeq(urls, ",") {
		name, err := e.addURL(strings.TrimSpace(each))
		if err != nil {
			return e, err
		}
		names = append(names, name)
	}
	e.name = strings.Join(names, ",")
	return e, errors.Join(e.loadTLS(), e.loadCreds(cmp.Or(access.CredsFile, os.Getenv("NATS_CREDS"))))
}

func (e *endpoint) addURL(raw string) (name string, err error) {
	// The parser's error quotes the URL, password and all.
	parsed, err := url.Parse(raw)
	if err != nil || (parsed.Scheme != "nats" && parsed.Scheme != "tls") || parsed.Hostname() == "" ||
		strings.Trim(parsed.Path, "/")+parsed.RawQuery+parsed.Fragment != "" {
		return "", errors.New("a NATS URL has the form nats://[USER:PASSWORD@]HOST[:PORT], with %-escapes for any of ,/?#% in the password")
	}
	if password, hasPassword := parsed.User.Password(); hasPassword {
		e.user, e.password, e.token = parsed.User.Username(), password, ""
	} else if parsed.User != nil {
		e.user, e.password, e.token = "", "", parsed.User.Username()
	}
	e.wantsTLS = e.wantsTLS || parsed.Scheme == "tls"
	e.addresses = append(e.addresses, net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), "4222")))
	return parsed.Scheme + "://" + parsed.Host, nil
}

func (e *endpoint) loadTLS() (err error) {
	e.tls = &tls.Config{MinVersion: tls.VersionTLS12}
	if e.tls.RootCAs, err = trust.Load(e.access.CAFile); err != nil || e.access.CertFile+e.access.KeyFile == "" {
		return err
	}
	certificate, err := tls.LoadX509KeyPair(e.access.CertFile, cmp.Or(e.access.KeyFile, e.access.CertFile))
	if err != nil {
		return fmt.Errorf("the client certificate: %w", err)
	}
	e.tls.Certificates = []tls.Certificate{certificate}
	return nil
}

func (e *endpoint) loadCreds(file string) error {
	if file == "" {
		return nil
	}
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	if e.key, err = nkeys.ParseDecoratedUserNKey(data); err == nil {
		e.jwt, err = nkeys.ParseDecoratedJWT(data)
	}
	if err != nil {
		return fmt.Errorf("%s is not a NATS credentials file: %w", file, err)
	}
	// In a file with only a seed, the library takes that for the JWT.
	if !strings.HasPrefix(e.jwt, "ey") {
		e.jwt = ""
	}
	return nil
}

func (e *endpoint) dialAny(ctx context.Context) (conn net.Conn, err error) {
	for _, address := range e.addresses {
		if conn, err = e.dial(ctx, address); err == nil {
			return conn, nil
		}
	}
	return nil, fmt.Errorf("cannot connect: %w", err)
}

func (e *endpoint) logIn(ctx context.Context, conn net.Conn, greeting natswire.ServerInfo, options *natswire.ConnectOptions) (net.Conn, error) {
	options.User, options.Password, options.Token, options.JWT = e.user, e.password, e.token, e.jwt
	if e.key != nil {
		signature, err := e.key.Sign([]byte(greeting.Nonce))
		if err == nil && e.jwt == "" {
			options.NKey, err = e.key.PublicKey()
		}
		if err != nil {
			return nil, err
		}
		options.Signature = base64.RawURLEncoding.EncodeToString(signature)
	}
	options.TLSRequired = e.wantsTLS || greeting.TLSRequired
	plain, isPlain := conn.(namedConn)
	switch {
	case !isPlain || !options.TLSRequired:
	case !greeting.TLSRequired && !greeting.TLSAvailable:
		return nil, errors.New("the server does not offer TLS; use nats://")
	default:
		var err error
		if conn, err = e.secure(ctx, plain); err != nil {
			return nil, err
		}
	}
	return withoutEcho(conn, e.password, e.token, e.jwt), nil
}
