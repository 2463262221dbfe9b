package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/conform/conform/conformance/passive"
	"github.com/conform/conform/internal/watch"
)

type watchFlags struct {
	trafficFlags
	listen, target string
}

var watchedSchemes = map[string]struct {
	service watch.Service
	port    string
}{
	"couchbase": {watch.KV, "11210"}, "http": {watch.Management, "8091"}, "nats": {watch.NATS, "4222"},
}

func newWatchCommand() *cobra.Command {
	var f watchFlags
	command := &cobra.Command{
		Use:   "watch --listen ADDRESS --target URL",
		Short: "Judge live traffic, as a proxy between a client and its server",
		Long: `Pass a client's connections on to a Couchbase or NATS server, and print each broken
rule as it comes. No byte is changed but the addresses that the server advertises,
which become the proxy's. Ctrl-C gives the verdict.`,
		Example: `  conform watch --listen 127.0.0.1:12000 --target couchbase://db1 --out report
  conform watch --listen 127.0.0.1:4300 --target nats://localhost:4222`,
		Args: cobra.NoArgs,
		RunE: f.execute,
	}
	f.add(command)
	command.Flags().StringVar(&f.listen, "listen", "", "take clients at `ADDRESS`; a bare port means on loopback")
	command.Flags().StringVarP(&f.target, "target", "t", "", "pass them on to the couchbase://, http:// or nats:// `URL`")
	return command
}

func (f *watchFlags) execute(command *cobra.Command, _ []string) error {
	if f.listen == "" || f.target == "" {
		return errors.New("watch needs --listen and --target")
	}
	scheme, address, err := watchedAddress(f.target)
	if err = errors.Join(err, f.prepare()); err != nil {
		return err
	}
	if _, err := strconv.Atoi(f.listen); err == nil {
		f.listen = "127.0.0.1:" + f.listen
	}
	listener, err := new(net.ListenConfig).Listen(command.Context(), "tcp", f.listen)
	if err != nil {
		return err
	}
	if own := listener.Addr().(*net.TCPAddr); isOwn(address, own) {
		return errors.Join(errors.New("--listen and --target are the same address"), listener.Close())
	}
	started, live, name := time.Now(), newAnnouncer(command.OutOrStdout()), scheme+"://"+address
	f.options.Found = live.found
	judge := passive.New(f.options)
	live.say(live.out.plain(fmt.Sprintf("Watching %s. Point your client at %s://%s", name, scheme, listener.Addr())) + "\nReady. Stop with Ctrl-C.")
	proxy := watch.Start(listener, watchedSchemes[scheme].service, address, judge, judge.Tick, func(trouble error) { live.say(live.out.yellow(trouble.Error())) })
	<-command.Context().Done()
	proxy.Close()
	live.close()
	return f.conclude(command, trafficReport(name, started, judge.Outcomes()))
}

// watchedAddress takes the first host of a connection string. The client brings its own login.
func watchedAddress(target string) (scheme, address string, _ error) {
	scheme, rest, _ := strings.Cut(target, "://")
	kind, known := watchedSchemes[strings.ToLower(scheme)]
	hosts, _, _ := strings.Cut(rest[strings.LastIndexByte(rest, '@')+1:], ",")
	parsed, err := url.Parse("//" + hosts)
	switch scheme = strings.ToLower(scheme); {
	case scheme == "couchbases" || scheme == "tls" || scheme == "https":
		return "", "", errors.New("TLS hides every frame from a proxy; give --target a port without it")
	case !known || err != nil || parsed.Hostname() == "":
		return "", "", errors.New("--target takes couchbase://HOST[:PORT], http://HOST[:PORT] or nats://HOST[:PORT]")
	}
	return scheme, net.JoinHostPort(parsed.Hostname(), cmp.Or(parsed.Port(), kind.port)), nil
}

// isOwn keeps the proxy from dialling itself without end.
func isOwn(address string, own *net.TCPAddr) bool {
	host, port, _ := net.SplitHostPort(address)
	ip := net.ParseIP(host)
	local := host == "localhost" || ip.IsLoopback() || ip.IsUnspecified()
	return port == strconv.Itoa(own.Port) && (ip.Equal(own.IP) || local && own.IP.IsUnspecified() || host == "localhost" && own.IP.IsLoopback())
}
