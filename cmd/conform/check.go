package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/passive"
	"github.com/conform/conform/internal/pcap"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/results"
	"github.com/conform/conform/runner"
)

type checkFlags struct {
	trafficFlags
	known knownFlag
	ports []uint
}

func newCheckCommand() *cobra.Command {
	var f checkFlags
	command := &cobra.Command{
		Use:   "check CAPTURE|RECORD...",
		Short: "Judge a packet capture, or a saved record, with no server",
		Long: `Hold the DCP, XDCR and NATS connections of a pcap or pcapng file against the rules,
and say who is at fault. The file may be gzipped, and - is standard input.

A record, which run and fuzz keep under --out, is judged as if its target had just
done it all again.`,
		Example: `  tcpdump -i any -s 0 -w stuck.pcap port 11210
  conform check stuck.pcap
  conform check --known none --out again report/findings/*.record`,
		Args: cobra.MinimumNArgs(1),
		RunE: f.execute,
	}
	f.known.add(command)
	f.add(command)
	command.Flags().UintSliceVar(&f.ports, "port", nil, "judge only the connections to or from port `N`; repeatable (default: all)")
	return command
}

func (f *checkFlags) execute(command *cobra.Command, files []string) error {
	known, err := f.known.load()
	if err = errors.Join(err, f.prepare()); err != nil {
		return err
	}
	var records []string
	var captures []*results.Report
	for _, file := range files {
		switch report, err := f.checkCapture(command, file); {
		case errors.Is(err, pcap.ErrNotCapture):
			records = append(records, file)
		case err != nil:
			return err
		default:
			captures = append(captures, report)
		}
	}
	report, err := runner.Check(command.Context(), records, known)
	if err != nil && strings.HasSuffix(err.Error(), "not a record that conform wrote") {
		err = fmt.Errorf("%w, nor a pcap or pcapng capture", err)
	}
	if err != nil {
		return err
	}
	if report, err = results.Merge(append(captures, report)...); err != nil {
		return err
	}
	report.Parts = nil
	sortByConnection(report)
	newTerminal(command.OutOrStdout()).traffic(report, f.verbose)
	if err := finishReport(command, report, f.out); err != nil {
		return err
	}
	return exitFor(report, false)
}

// checkCapture leaves a file that it cannot take for a capture to the reader of records.
func (f *checkFlags) checkCapture(command *cobra.Command, path string) (*results.Report, error) {
	var ports []uint16
	for _, port := range f.ports {
		if ports = append(ports, uint16(port)); port == 0 || port > math.MaxUint16 {
			return nil, fmt.Errorf("--port is %d; expected 1 to 65535", port)
		}
	}
	ctx, source := command.Context(), command.InOrStdin()
	if path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return nil, err
		}
		defer func() { _ = file.Close() }()
		source = file
	}
	// The judge keeps well below this, and garbage must not take the process above it.
	if os.Getenv("GOMEMLIMIT") == "" {
		defer debug.SetMemoryLimit(debug.SetMemoryLimit(150 << 20))
	}
	started, judge := time.Now(), passive.New(f.options)
	summary, err := pcap.Read(ctx, interruptibly(ctx, source), ports, judge)
	if err != nil && ctx.Err() == nil {
		if path == "-" {
			return nil, errors.New("standard input: " + err.Error())
		}
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	report := trafficReport(path, started, judge.Outcomes())
	if report.Interrupted = ctx.Err() != nil; !report.Interrupted {
		report.Cases = append(report.Cases, aboutFile(path, summary, len(report.Cases) > 0)...)
	}
	return report, nil
}

// interruptibly lets a read from a pipe end with the context.
func interruptibly(ctx context.Context, source io.Reader) io.Reader {
	if file, ok := source.(*os.File); ok {
		if info, err := file.Stat(); err != nil || info.Mode().IsRegular() || info.IsDir() {
			return source
		}
	}
	reader, writer := io.Pipe()
	context.AfterFunc(ctx, func() { _ = writer.Close() })
	go func() {
		_, err := io.Copy(writer, source)
		writer.CloseWithError(err)
	}()
	return reader
}

// aboutFile gives a case to whatever kept a part of a capture from being judged.
func aboutFile(path string, summary pcap.Summary, anyFound bool) (cases []results.Case) {
	add := func(name string, verdict conformance.Verdict, format string, values ...any) {
		cases = append(cases, results.Case{Target: path, Name: "capture/" + name, Verdict: verdict, Reason: fmt.Sprintf(format, values...)})
	}
	switch {
	case summary.Damage != nil:
		add("rest", conformance.Inconclusive, "the file is damaged after packet %d (%v); only what came before was judged", summary.Packets, summary.Damage)
	case summary.CutOff:
		add("rest", conformance.Skipped, "the file is cut off after packet %d; what came before was judged", summary.Packets)
	}
	switch {
	case summary.Unreadable != "":
		add("link-type", conformance.Skipped, "packets of link type %s cannot be read; capture on an Ethernet or loopback interface, or on any", summary.Unreadable)
	case anyFound:
	case summary.Clipped > 0:
		add("snap-length", conformance.Inconclusive, "the snap length of %d bytes cut the packets short; capture whole packets, with tcpdump -s 0", summary.Clipped)
	default:
		add("no-connection", conformance.Skipped, "no DCP, XDCR or NATS connection was found in its %s", text.Count(summary.Packets, "packet"))
	}
	return cases
}
