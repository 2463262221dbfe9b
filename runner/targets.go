package runner

import (
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/reference/inprocess"
	"github.com/conform/conform/runner/couchbase"
	"github.com/conform/conform/runner/nats"
)

// TargetOptions holds the settings of every kind of target. Each kind reads
// those that concern it.
type TargetOptions struct {
	// Bugs are the reference's switches to turn on.
	Bugs []string
	// Freedoms, if not 0, seeds the reference's use of legal freedoms.
	Freedoms uint64
	// ServerSettings go into the configuration of each nats-server that the kit
	// starts, such as "sync_interval: always". For a goxdcr they are the defaults
	// of its replications, and for a memcached the parameters of its buckets.
	ServerSettings []string
	// ServerConfig is a configuration file for each nats-server that the kit starts.
	ServerConfig string
	// CAFile holds the certificates to trust for tls:// and couchbases://.
	CAFile string
	// CertFile and KeyFile hold a client certificate for a running NATS server.
	CertFile, KeyFile string
	// CredsFile holds a NATS user's JWT and seed.
	CredsFile string
	// JetStreamDomain is the domain to test on a running NATS server.
	JetStreamDomain string
	// Remote names the other side of XDCR. By default it is the same cluster.
	Remote string
	// AllowClusterChanges permits changes beyond the kit's own buckets.
	AllowClusterChanges bool
	// AllowMalformed permits hostile traffic on a server that the kit did not start.
	AllowMalformed bool
}

// TargetKind describes one way of naming a target.
type TargetKind struct {
	// Form is how it is written, with the variable part in capitals.
	Form    string
	Summary string

	create func(name string, options TargetOptions) (target.Target, error)
}

// TargetKinds lists the targets that NewTarget knows.
func TargetKinds() []TargetKind {
	return []TargetKind{
		{"reference", "The reference, in process; all protocols; --bug applies to it", newReference},
		{"nats", "The nats-server linked into this binary, one node or three", newLinkedNATS},
		{"nats@VERSION", "That release of nats-server, built once with the go command and cached; A..B is an upgrade", newNATSRelease},
		{"nats-bin:PATH", "Any nats-server binary, started, killed and restarted by the kit; OLD..NEW is an upgrade", newNATSBinary},
		{"nats://HOST", "A running NATS server or cluster; cases that restart a node are skipped", newRunningNATS},
		{"tls://HOST", "The same over TLS", newRunningNATS},
		{"memcached-bin:PATH", "A memcached built from Couchbase's kv_engine, with the kit as its cluster manager", newMemcached},
		{"goxdcr-bin:PATH", "A goxdcr binary, one process a node, between buckets of the reference", newGoxdcr},
		{"couchbase://HOST", "A running Couchbase cluster, as CB_USERNAME with CB_PASSWORD; a port is the KV port", newCouchbase},
		{"couchbases://HOST", "The same over TLS", newCouchbase},
	}
}

var (
	variablePart  = regexp.MustCompile(`[A-Z]+$`)
	releaseNumber = regexp.MustCompile(`^v?\d+(\.\d+){0,2}$`)
)

// NewTarget returns the target that a name such as "nats@v2.9.25" stands for.
// It starts nothing.
func NewTarget(name string, options TargetOptions) (target.Target, error) {
	var forms []string
	for _, kind := range TargetKinds() {
		prefix := variablePart.ReplaceAllString(kind.Form, "")
		if len(name) >= len(prefix) && strings.EqualFold(name[:len(prefix)], prefix) && (prefix != kind.Form || len(name) == len(prefix)) {
			return kind.create(prefix+name[len(prefix):], options)
		}
		forms = append(forms, kind.Form)
	}
	if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() {
		return nil, fmt.Errorf("unknown target %q; did you mean %q?", name, "nats-bin:"+name)
	}
	// A mistyped address may hold a password or a token.
	if scheme, _, isAddress := strings.Cut(name, "://"); isAddress {
		name = scheme + "://HOST"
	} else if at := strings.LastIndex(name, "@"); at >= 0 && !releaseNumber.MatchString(name[at+1:]) {
		name = name[at+1:]
	}
	return nil, text.Unknown("target", name, forms)
}

func newReference(_ string, options TargetOptions) (target.Target, error) {
	return inprocess.New(inprocess.Options{Bugs: options.Bugs, Seed: options.Freedoms})
}

// natsSettings puts the file first, so that single settings override it.
func (o TargetOptions) natsSettings() []string {
	if o.ServerConfig == "" {
		return o.ServerSettings
	}
	return append([]string{"include: " + o.ServerConfig}, o.ServerSettings...)
}

func newLinkedNATS(_ string, options TargetOptions) (target.Target, error) {
	return nats.Linked(options.natsSettings()...)
}

func newNATSRelease(name string, options TargetOptions) (target.Target, error) {
	return nats.Release(strings.TrimPrefix(name, "nats@"), options.natsSettings()...)
}

func newNATSBinary(name string, options TargetOptions) (target.Target, error) {
	return nats.Binary(strings.TrimPrefix(name, "nats-bin:"), options.natsSettings()...)
}

func newRunningNATS(url string, options TargetOptions) (target.Target, error) {
	return nats.Running(url, nats.Access{
		CredsFile: options.CredsFile, CAFile: options.CAFile, CertFile: options.CertFile, KeyFile: options.KeyFile,
		Domain: options.JetStreamDomain, AllowMalformed: options.AllowMalformed,
	})
}

func newMemcached(name string, options TargetOptions) (target.Target, error) {
	return couchbase.Memcached(strings.TrimPrefix(name, "memcached-bin:"), options.ServerSettings...)
}

func newGoxdcr(name string, options TargetOptions) (target.Target, error) {
	return couchbase.Goxdcr(strings.TrimPrefix(name, "goxdcr-bin:"), options.ServerSettings...)
}

func newCouchbase(url string, options TargetOptions) (target.Target, error) {
	return couchbase.New(couchbase.Options{
		URL: url, Username: os.Getenv("CB_USERNAME"), Password: os.Getenv("CB_PASSWORD"),
		Remote: options.Remote, RemoteUsername: os.Getenv("CB_REMOTE_USERNAME"), RemotePassword: os.Getenv("CB_REMOTE_PASSWORD"),
		CAFile: options.CAFile, AllowClusterChanges: options.AllowClusterChanges, AllowMalformed: options.AllowMalformed,
	})
}
