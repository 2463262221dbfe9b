package main

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fixtures"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/runner"
)

// targetFlags are those by which a command names and sets up targets.
type targetFlags struct {
	names   []string
	options runner.TargetOptions
}

// addAccess adds the flags that reach a running server.
func (f *targetFlags) addAccess(command *cobra.Command, targetUsage string) {
	flags := command.Flags()
	flags.StringArrayVarP(&f.names, "target", "t", nil, targetUsage)
	flags.StringVar(&f.options.CAFile, "ca-file", "", "trust the certificates in `FILE` for tls:// and couchbases://")
	flags.StringVar(&f.options.CertFile, "cert-file", "", "present the client certificate in `FILE` to a NATS server")
	flags.StringVar(&f.options.KeyFile, "key-file", "", "the `FILE` with the key of --cert-file")
	flags.StringVar(&f.options.CredsFile, "creds", "", "log in to a NATS server with the credentials `FILE`")
	flags.StringVar(&f.options.JetStreamDomain, "js-domain", "", "address the JetStream domain `NAME` through a running NATS server")
	flags.StringVar(&f.options.Remote, "remote", "", "the `URL` of XDCR's other side (default: the same cluster)")
	completeFlag(command, "target", "targets")
}

// add adds every flag of a command that plays scenarios.
func (f *targetFlags) add(command *cobra.Command, targetUsage string) {
	f.addAccess(command, targetUsage)
	flags := command.Flags()
	flags.StringSliceVar(&f.options.Bugs, "bug", nil, "turn on the reference's switch `NAME`; repeatable")
	flags.Uint64Var(&f.options.Freedoms, "freedoms", 0, "let the reference use its legal freedoms at random from `SEED`")
	flags.StringArrayVar(&f.options.ServerSettings, "server-setting", nil, "start the servers with `SETTING`, such as 'sync_interval: always'; repeatable")
	flags.StringVar(&f.options.ServerConfig, "server-config", "", "start each nats-server with the configuration `FILE`, less its addresses, folders and peers")
	flags.BoolVar(&f.options.AllowClusterChanges, "allow-cluster-changes", false, "permit Couchbase cases that set alternate addresses, which are restored afterwards")
	flags.BoolVar(&f.options.AllowMalformed, "allow-malformed", false, "permit malformed traffic, which may crash it, on a server that the kit did not start")
	completeFlag(command, "bug", "bugs")
}

// targets returns those that the flags name, or else the defaults.
func (f *targetFlags) targets(defaults ...string) ([]target.Target, error) {
	names := f.names
	if len(names) == 0 {
		names = defaults
	}
	var targets []target.Target
	var seen []string
	for _, name := range names {
		t, err := runner.NewTarget(name, f.options)
		if err != nil {
			return nil, err
		}
		if slices.Contains(seen, t.Name()) {
			return nil, fmt.Errorf("the target %s is named twice", t.Name())
		}
		targets, seen = append(targets, t), append(seen, t.Name())
	}
	return targets, f.checkAllUsed(seen)
}

// A flag that no target reads would leave the user believing in its effect.
func (f *targetFlags) checkAllUsed(names []string) error {
	none := func(pattern string) bool { return !slices.ContainsFunc(names, regexp.MustCompile(pattern).MatchString) }
	switch o := f.options; {
	case (len(o.Bugs) > 0 || o.Freedoms != 0) && none(`^reference$`):
		return errors.New("--bug and --freedoms apply only to --target reference; to test over TCP, give --bug to conform serve")
	case len(o.ServerSettings) > 0 && none(`^nats($|@)|^\w+-bin:`):
		return errors.New("--server-setting applies only to servers that the kit starts: nats, nats@VERSION, and any PROGRAM-bin:PATH")
	case o.ServerConfig != "" && none(`^nats($|@|-bin:)`):
		return errors.New("--server-config applies only to a nats-server that the kit starts: nats, nats@VERSION and nats-bin:PATH")
	case o.JetStreamDomain != "" && none(`^(nats|tls)://`):
		return errors.New("--js-domain applies only to a running NATS server")
	case o.Remote != "" && none(`^couchbases?://`):
		return errors.New("--remote applies only to a Couchbase target")
	}
	return nil
}

// knownFlag is --known.
type knownFlag []string

const (
	knownBuiltIn = "builtin"
	knownNone    = "none"
)

func (f *knownFlag) add(command *cobra.Command) {
	command.Flags().StringArrayVar((*[]string)(f), "known", []string{knownBuiltIn}, "expect the failures in `FILE`, or in 'builtin' or 'none'; repeatable")
}

func (f knownFlag) load() (conformance.KnownFailures, error) {
	var all conformance.KnownFailures
	for _, name := range f {
		var list conformance.KnownFailures
		var err error
		switch name {
		case knownNone:
		case knownBuiltIn:
			list, err = fixtures.Known()
		default:
			list, err = runner.LoadKnown(name)
		}
		if err != nil {
			return nil, err
		}
		all = append(all, list...)
	}
	return all, checkKnownTargets(all)
}

var leadingWord = regexp.MustCompile(`^[a-z]*`)

// An entry for a mistyped target would never apply, and never say so.
func checkKnownTargets(list conformance.KnownFailures) error {
	var products []string
	for _, kind := range runner.TargetKinds() {
		products = append(products, leadingWord.FindString(kind.Form))
	}
	for _, entry := range list {
		if product := leadingWord.FindString(strings.ToLower(entry.Target)); !slices.Contains(products, product) {
			return fmt.Errorf("%s: %w", entry.Source, text.Unknown("target", product, slices.Compact(products)))
		}
	}
	return nil
}
