package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/natefinch/atomic"
	"github.com/spf13/cobra"

	"github.com/conform/conform/reference"
)

type serveFlags struct {
	options           reference.Options
	readyFile, caFile string
}

func newServeCommand() *cobra.Command {
	var f serveFlags
	command := &cobra.Command{
		Use:   "serve",
		Short: "Offer the reference over TCP, for testing your own client",
		Long: `Offer the reference as a Couchbase cluster and a NATS cluster on loopback, until
interrupted. It starts with the empty buckets "default" and "ephemeral", and
keeps nothing on disk.`,
		Example: `  conform serve --ready-file ready.json
  conform serve --bug dcp-ephemeral-rollback-loop --imitate 7.2
  conform serve --nodes 3 --kv-port 11210 --management-port 8091 --password password`,
		Args: cobra.NoArgs,
		RunE: func(command *cobra.Command, _ []string) error { return f.serve(command) },
	}
	flags, options := command.Flags(), &f.options
	flags.StringSliceVar(&options.Bugs, "bug", nil, "turn on the switch `NAME`, and --land-races; repeatable")
	flags.Uint64Var(&options.Freedoms, "freedoms", 0, "use the protocols' legal freedoms at random from `SEED`")
	flags.BoolVar(&options.LandRaces, "land-races", false, "make internal races come out the rarer legal way")
	flags.StringVar(&f.readyFile, "ready-file", "", "write the URLs and credentials to `FILE`, as JSON, once ready")
	flags.StringVar(&options.Password, "password", "", "the `PASSWORD` for logging in (default: a random one)")
	flags.IntVar(&options.KVPort, "kv-port", 0, "the first Couchbase node's KV `PORT` (default: a free one)")
	flags.IntVar(&options.ManagementPort, "management-port", 0, "the first Couchbase node's REST `PORT` (default: a free one)")
	flags.IntVar(&options.NATSPort, "nats-port", 0, "the first NATS node's `PORT` (default: a free one)")
	flags.IntVar(&options.Nodes, "nodes", 0, "run `N` Couchbase nodes (default: 1, or 3 with a --bug that needs peers)")
	flags.IntVar(&options.VBuckets, "vbuckets", 1024, "give each bucket `N` vbuckets")
	flags.StringVar(&options.Version, "imitate", "8.0", "offer only the features of Couchbase Server `VERSION`")
	flags.BoolVar(&options.Community, "community", false, "offer only the features of the Community edition")
	flags.IntVar(&options.QuotaMB, "quota", 8192, "each Couchbase node's memory quota in `MB`")
	flags.DurationVar(&options.SlowStart, "slow-start", 0, "make each new bucket refuse data commands for `TIME`")
	flags.StringVar(&f.caFile, "tls", "", "add Couchbase's TLS ports, and write the certificate to trust to `FILE`")
	completeFlag(command, "bug", "bugs")
	return command
}

func (f *serveFlags) serve(command *cobra.Command) error {
	// To the library, 0 means the default.
	if (f.options.Nodes == 0 && command.Flags().Changed("nodes")) || f.options.VBuckets == 0 || f.options.QuotaMB == 0 {
		return errors.New("--nodes, --vbuckets and --quota must be at least 1")
	}
	f.options.TLS = f.caFile != ""
	server, err := reference.Serve(f.options)
	if err != nil {
		return err
	}
	defer server.Close()
	if f.caFile != "" {
		if err := atomic.WriteFile(f.caFile, bytes.NewReader(server.CACertificate)); err != nil {
			return fmt.Errorf("writing %s: %w", f.caFile, err)
		}
	}
	if f.readyFile != "" {
		if err := writeReadyFile(f.readyFile, server); err != nil {
			return fmt.Errorf("writing %s: %w", f.readyFile, err)
		}
		// A file left behind would tell the next script that a server is ready.
		defer func() { _ = os.Remove(f.readyFile) }()
	}
	printAccess(command.OutOrStdout(), server)
	<-command.Context().Done()
	return nil
}

func writeReadyFile(path string, server *reference.Server) error {
	content, err := json.Marshal(struct {
		Couchbase  string `json:"couchbase"`
		Management string `json:"management"`
		NATS       string `json:"nats"`
		Username   string `json:"username"`
		Password   string `json:"password"`
	}{server.CouchbaseURL, server.ManagementURL, server.NATSURL, server.Username, server.Password})
	if err != nil {
		return err
	}
	return atomic.WriteFile(path, bytes.NewReader(append(content, '\n')))
}

func printAccess(to io.Writer, server *reference.Server) {
	fmt.Fprintf(to, "couchbase   %s\nmanagement  %s\nnats        %s\nusername    %s\npassword    %s\n",
		server.CouchbaseURL, server.ManagementURL, server.NATSURL, server.Username, server.Password)
	fmt.Fprintln(to, "Ready. Stop with Ctrl-C.")
}
