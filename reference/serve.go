package reference

import (
	"cmp"
	"crypto/rand"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"math"
	"net"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/passive"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/bucket"
	"github.com/conform/conform/reference/internal/knobs"
	"github.com/conform/conform/reference/internal/mgmt"
	"github.com/conform/conform/reference/internal/switches"
	"github.com/conform/conform/reference/internal/xdcr"
)

const (
	loopback        = "127.0.0.1"
	natsNodes       = 3
	nodesWithPeers  = 3
	maxNodes        = 16
	maxVBuckets     = 1024
	defaultQuotaMB  = 8192
	maxQuotaMB      = 1 << 20
	firstBucketSize = 512 << 20
	// readerName can read but not write, stream or manage.
	readerName = "reader"
	// requestLimit is how long an HTTP client may take over a request's header.
	requestLimit = 30 * time.Second
)

// Options set up a Server. The zero value is a correct Couchbase node of the
// newest version and a correct NATS cluster, on free loopback ports.
type Options struct {
	// Bugs are the ids of the switches to turn on. Any implies LandRaces.
	Bugs []string
	// Freedoms, if not 0, is a seed from which the server uses the protocols'
	// legal freedoms at random.
	Freedoms uint64
	// LandRaces makes internal races come out the rarer way, which is legal
	// and is the way in which some bugs show.
	LandRaces bool
	// Password is random by default.
	Password string
	// Each port is the first node's; later nodes count up from it.
	KVPort, ManagementPort, NATSPort int

	// Nodes is the size of the Couchbase cluster: by default one, or three with
	// a bug in what nodes pass to their peers.
	Nodes int
	// VBuckets is the number in each bucket, by default 1024.
	VBuckets int
	// Version, such as "7.2", withholds the features that release lacked.
	Version string
	// Community withholds the features of the Enterprise edition.
	Community bool
	// QuotaMB is each node's memory quota, by default 8192.
	QuotaMB int
	// SlowStart is how long each new bucket refuses data commands.
	SlowStart time.Duration
	// TLS adds encrypted Couchbase ports, and makes CouchbaseURL name them.
	TLS bool
	// OneConsumer declares that all DCP connections to a bucket are one consumer's, whatever their names.
	OneConsumer bool
	// Deadline, unless it is 0, declares that consumers answer, acknowledge and ask again within that time.
	Deadline time.Duration
	// Found, if set, hears at once of each violation and warning about a client. The
	// server waits for it, so it must neither block nor call the server.
	Found func(connection string, finding conformance.Finding, warning bool)
	// Front, if set, returns what serves a node's management port in place of
	// its REST API. That is how another replicator takes the reference's place.
	Front func(node int, api http.Handler) http.Handler
}

// Server is the reference behind TCP. It starts with two empty buckets: the
// persistent "default", and "ephemeral".
type Server struct {
	// CouchbaseURL is a connection string for the SDKs.
	CouchbaseURL string
	// ManagementURL is the first node's REST API, without TLS.
	ManagementURL string
	// KVAddresses has each node's host:port, without TLS.
	KVAddresses []string
	NATSURL     string
	// Username and Password serve both Couchbase and NATS.
	Username, Password string
	// CACertificate is the PEM text to trust, if TLS is on.
	CACertificate []byte

	host      *wire.Host
	cluster   *bucket.Cluster
	judge     *passive.Judge
	xdcr      *mgmt.XDCR
	nats      *natsCluster
	listeners []net.Listener
	web       []*http.Server
	running   sync.WaitGroup
}

// Serve starts a server, which accepts connections by the time it returns.
func Serve(options Options) (*Server, error) {
	bugs, err := switches.Find(options.Bugs)
	if err != nil {
		return nil, err
	}
	if err := options.check(); err != nil {
		return nil, err
	}
	options.LandRaces = options.LandRaces || len(bugs) > 0
	if options.Nodes == 0 && slices.ContainsFunc(bugs, xdcr.NeedsPeers) {
		options.Nodes = nodesWithPeers
	}
	s := &Server{Username: bucket.Administrator, Password: cmp.Or(options.Password, rand.Text()), host: wire.NewHost()}
	k := knobs.New(bugs, options.Freedoms, nil)
	if err = s.startNATS(k, options); err == nil {
		err = s.startCouchbase(k, options)
	}
	if err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

func (o Options) check() error {
	for _, limit := range []struct {
		what        string
		value, most int
	}{
		{"the number of nodes", o.Nodes, maxNodes},
		{"the number of vbuckets", o.VBuckets, maxVBuckets},
		{"the quota in MB", o.QuotaMB, maxQuotaMB},
		{"the KV port", o.KVPort, math.MaxUint16},
		{"the management port", o.ManagementPort, math.MaxUint16},
		{"the NATS port", o.NATSPort, math.MaxUint16},
	} {
		if limit.value < 0 || limit.value > limit.most {
			return fmt.Errorf("%s is %d; expected 1 to %d", limit.what, limit.value, limit.most)
		}
	}
	if o.Deadline < 0 {
		return fmt.Errorf("the deadline is %s; expected 0 or more", o.Deadline)
	}
	if o.SlowStart < 0 {
		return fmt.Errorf("the slow start is %s; expected 0 or more", o.SlowStart)
	}
	return nil
}

// peerOrder decides the race between XDCR's nodes after a change of mapping.
func (o Options) peerOrder() xdcr.PeerOrder {
	switch {
	case o.LandRaces:
		return xdcr.PullFirst
	case o.Freedoms != 0:
		return xdcr.AnyOrder
	}
	return xdcr.PushFirst
}

// Close hangs up on every client, and returns once the server has stopped.
func (s *Server) Close() {
	for _, web := range s.web {
		_ = web.Close()
	}
	for _, listener := range s.listeners {
		_ = listener.Close()
	}
	s.host.Close()
	if s.xdcr != nil {
		s.xdcr.Close()
	}
	s.running.Wait()
}

// listen opens a port for a node, counting up from the first node's unless
// that is 0.
func (s *Server) listen(firstPort, node int) (net.Listener, int, error) {
	port := 0
	if firstPort != 0 {
		port = firstPort + node
	}
	listener, err := net.Listen("tcp", loopbackAddress(port))
	if err != nil {
		return nil, 0, err
	}
	s.listeners = append(s.listeners, listener)
	return listener, listener.Addr().(*net.TCPAddr).Port, nil
}

func loopbackAddress(port int) string { return net.JoinHostPort(loopback, strconv.Itoa(port)) }

func (s *Server) startNATS(k *knobs.Knobs, options Options) error {
	var listeners []net.Listener
	for node := range natsNodes {
		listener, _, err := s.listen(options.NATSPort, node)
		if err != nil {
			return err
		}
		listeners = append(listeners, listener)
	}
	s.nats = serveNATS(s.host, k, listeners, s.Username, s.Password)
	s.NATSURL = s.nats.url()
	return nil
}

func (s *Server) startCouchbase(k *knobs.Knobs, options Options) (err error) {
	var encryption *tls.Config
	if options.TLS {
		if encryption, s.CACertificate, err = generateCertificates(); err != nil {
			return fmt.Errorf("generating certificates: %w", err)
		}
	}
	if err := s.buildCluster(k, options); err != nil {
		return err
	}
	api := &mgmt.API{
		Host: s.host, Cluster: s.cluster, Community: options.Community,
		QuotaMB: cmp.Or(options.QuotaMB, defaultQuotaMB), VBuckets: options.VBuckets,
	}
	s.xdcr = mgmt.StartXDCR(api, k, options.peerOrder())
	for _, node := range s.cluster.Nodes() {
		var ports bucket.Ports
		handler := s.withFaultRoutes(api.Handler(node))
		if options.Front != nil {
			handler = options.Front(node.Index(), handler)
		}
		ports.KV, ports.Management, err = s.serveNode(node, handler, options, nil)
		if err == nil && options.TLS {
			ports.KVTLS, ports.ManagementTLS, err = s.serveNode(node, handler, Options{}, encryption)
		}
		if err != nil {
			return err
		}
		s.host.Do(func() { node.SetAddress(bucket.Address{Host: loopback, Ports: ports}) })
		s.KVAddresses = append(s.KVAddresses, loopbackAddress(ports.KV))
		if node.Index() == 0 {
			s.setURLs(ports)
		}
	}
	return nil
}

func (s *Server) buildCluster(k *knobs.Knobs, options Options) (err error) {
	setup := bucket.Options{
		Name: rand.Text(), Nodes: options.Nodes, Warmup: options.SlowStart, LandRaces: options.LandRaces, SystemScope: true,
		Users: []bucket.User{
			{Name: s.Username, Password: s.Password, Privileges: bucket.AllPrivileges},
			{Name: readerName, Password: s.Password, Privileges: bucket.MayRead},
		},
	}
	if options.Version != "" {
		if setup.Version, err = bucket.ParseVersion(options.Version); err != nil {
			return err
		}
	}
	s.cluster = bucket.NewCluster(time.Now, k, setup)
	for _, spec := range []bucket.Spec{{Name: "default"}, {Name: "ephemeral", Ephemeral: true}} {
		spec.VBuckets, spec.QuotaBytes, spec.Replicas = options.VBuckets, firstBucketSize, min(1, len(s.cluster.Nodes())-1)
		if _, err := s.cluster.CreateBucket(spec); err != nil {
			return err
		}
	}
	s.host.Add(s.cluster)
	s.startJudge(options)
	return nil
}

// serveNode opens a pair of ports for a node, encrypted if a config is given.
func (s *Server) serveNode(node *bucket.Node, handler http.Handler, ports Options, encryption *tls.Config) (kvPort, webPort int, err error) {
	kvListener, kvPort, err := s.listen(ports.KVPort, node.Index())
	if err != nil {
		return 0, 0, err
	}
	webListener, webPort, err := s.listen(ports.ManagementPort, node.Index())
	if err != nil {
		return 0, 0, err
	}
	if encryption != nil {
		kvListener, webListener = tls.NewListener(kvListener, encryption), tls.NewListener(webListener, encryption)
	}
	s.host.ServeObserved(kvListener, node.Accept, s.judge)
	// A client's failed handshake is not for the log of the program around us.
	web := &http.Server{Handler: handler, ReadHeaderTimeout: requestLimit, ErrorLog: log.New(io.Discard, "", 0)}
	s.web = append(s.web, web)
	s.running.Go(func() { _ = web.Serve(webListener) })
	return kvPort, webPort, nil
}

func (s *Server) setURLs(ports bucket.Ports) {
	scheme, kvPort, webPort := "couchbase", ports.KV, ports.Management
	if ports.KVTLS != 0 {
		scheme, kvPort, webPort = "couchbases", ports.KVTLS, ports.ManagementTLS
	}
	s.ManagementURL = "http://" + loopbackAddress(ports.Management)
	s.CouchbaseURL = scheme + "://" + loopbackAddress(kvPort)
	if s.cluster.Version() < bucket.V65 {
		// Such a server gives no config, and so no ports, without a bucket.
		s.CouchbaseURL += "?management_port=" + strconv.Itoa(webPort)
	}
}
