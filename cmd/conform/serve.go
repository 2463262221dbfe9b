package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/natefinch/atomic"
	"github.com/spf13/cobra"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/passive"
	"github.com/conform/conform/reference"
	"github.com/conform/conform/results"
)

type serveFlags struct {
	judging           trafficFlags
	gauntlet          bool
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
keeps nothing on disk.

It judges its DCP consumers and XDCR replicators, and prints what it finds. With
--out it then writes the reports, and exits 1 on a violation. With --gauntlet it takes
the first consumer through cuts, rollbacks and failovers, reports rule by rule, and exits.`,
		Example: `  conform serve --ready-file ready.json
  conform serve --gauntlet --kv-port 11210 --password password --out report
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
	f.judging.add(command)
	flags.BoolVar(&f.gauntlet, "gauntlet", false, "put the first DCP consumer through every provocation, then exit; implies --one-consumer, --deadline 10s and --vbuckets 4")
	completeFlag(command, "bug", "bugs")
	return command
}

func (f *serveFlags) serve(command *cobra.Command) error {
	// To the library, 0 means the default.
	if (f.options.Nodes == 0 && command.Flags().Changed("nodes")) || f.options.VBuckets == 0 || f.options.QuotaMB == 0 {
		return errors.New("--nodes, --vbuckets and --quota must be at least 1")
	}
	if f.gauntlet && !command.Flags().Changed("vbuckets") {
		f.options.VBuckets = 4
	}
	if err := f.judging.prepare(); err != nil {
		return err
	}
	started, live := time.Now(), newAnnouncer(command.OutOrStdout())
	f.options.TLS, f.options.Found = f.caFile != "", live.found
	f.options.OneConsumer, f.options.Deadline = f.judging.options.OneConsumer, f.judging.options.Deadline
	server, err := reference.Serve(f.options)
	var unfinished error
	if err == nil {
		unfinished, err = f.run(command, server, live)
		server.Close()
	}
	if live.close(); err != nil || f.judging.out == "" && !f.gauntlet {
		return err
	}
	report := trafficReport("serve", started, server.Verdict().Connections)
	if unfinished != nil {
		report.Cases = append(report.Cases, results.Case{Target: "serve", Name: "gauntlet", Verdict: conformance.Inconclusive, Reason: unfinished.Error()})
	}
	if f.gauntlet {
		defer newTerminal(command.OutOrStdout()).ruleByRule(report)
	}
	return f.judging.conclude(command, report)
}

// run returns when the server should stop. A gauntlet that did not reach its end is no error.
func (f *serveFlags) run(command *cobra.Command, server *reference.Server, live *announcer) (unfinished, err error) {
	if f.caFile != "" {
		if err := atomic.WriteFile(f.caFile, bytes.NewReader(server.CACertificate)); err != nil {
			return nil, fmt.Errorf("writing %s: %w", f.caFile, err)
		}
	}
	if f.readyFile != "" {
		if err := writeReadyFile(f.readyFile, server); err != nil {
			return nil, fmt.Errorf("writing %s: %w", f.readyFile, err)
		}
		// A file left behind would tell the next script that a server is ready.
		defer func() { _ = os.Remove(f.readyFile) }()
	}
	live.say(describeAccess(server))
	if !f.gauntlet {
		<-command.Context().Done()
		return nil, nil
	}
	live.say("Start your consumer now, with no end seqno.")
	return server.Gauntlet(command.Context(), func(step string) { live.say(live.out.faint(time.Now().UTC().Format(clockLayout) + " " + step)) }), nil
}

func (t terminal) ruleByRule(report *results.Report) {
	t.line("")
	for _, rule := range passive.Clients.Spec {
		breaks := func(finding conformance.Finding) bool { return finding.Rule == rule.ID }
		some := func(holds func(results.Case) bool) bool { return slices.ContainsFunc(report.Cases, holds) }
		label := t.faint("not judged")
		switch {
		case some(func(c results.Case) bool { return slices.ContainsFunc(c.Findings, breaks) }):
			label = t.red("FAIL      ")
		case some(func(c results.Case) bool { return slices.ContainsFunc(c.Warnings, breaks) }):
			label = t.yellow("warning   ")
		case some(func(c results.Case) bool { return slices.Contains(c.Rules, rule.ID) }):
			label = t.green("pass      ")
		}
		t.line(label + " " + rule.ID)
	}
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

func describeAccess(server *reference.Server) string {
	return fmt.Sprintf("couchbase   %s\nmanagement  %s\nnats        %s\nusername    %s\npassword    %s\nReady. Stop with Ctrl-C.",
		server.CouchbaseURL, server.ManagementURL, server.NATSURL, server.Username, server.Password)
}
