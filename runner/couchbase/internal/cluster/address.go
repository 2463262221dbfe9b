// Package cluster is a client of one Couchbase cluster: its management API,
// and its data service through gocbcore. It knows nothing of scenarios.
package cluster

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/couchbase/gocbcore/v10/connstr"

	"github.com/conform/conform/internal/text"
)

const (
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
