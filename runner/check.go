package runner

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/all"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/results"
)

// Check judges saved records again, with no server, and reports a case for
// each. An error names a file that is no record, is damaged, or is too new.
func Check(ctx context.Context, files []string, known conformance.KnownFailures) (*results.Report, error) {
	var reports []*results.Report
	for _, file := range files {
		err := withRecord(ctx, file, all.Protocols, func(record *conformance.Record) error {
			// A generated scenario has no name.
			record.Scenario.Name = cmp.Or(record.Scenario.Name, strings.TrimSuffix(filepath.Base(file), filepath.Ext(file)))
			past := &recorded{record: record}
			report := Run(ctx, []target.Target{past}, []*conformance.Scenario{record.Scenario}, Options{Known: known})
			for i := range report.Cases {
				report.Cases[i].RecordSource, report.Cases[i].Replay = file, checkCommand(file, report.Cases[i].Verdict)
			}
			reports = append(reports, report)
			return past.err
		})
		if ctx.Err() != nil {
			reports = append(reports, &results.Report{Interrupted: true})
			break
		}
		if err != nil {
			return nil, err
		}
	}
	report, err := results.Merge(reports...)
	if err == nil {
		report.Parts = nil
	}
	return report, err
}

func checkCommand(file string, verdict conformance.Verdict) string {
	if strings.HasPrefix(file, "-") {
		file = "./" + file
	}
	if verdict == conformance.Known {
		return text.Command("conform", "check", "--known", "none", file)
	}
	return text.Command("conform", "check", file)
}

// withRecord reads the file twice, so that no damaged byte reaches a judge.
func withRecord(ctx context.Context, path string, protocols []*conformance.Protocol, use func(*conformance.Record) error) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	defer context.AfterFunc(ctx, func() { _ = file.Close() })()
	unpacked, err := verified(file)
	var record *conformance.Record
	if err == nil {
		record, err = conformance.ReadRecord(path, unpacked, protocols...)
	}
	if err == nil {
		err = use(record)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	return nil
}

// verified also takes a record that someone has unpacked, which has no checksum.
func verified(file *os.File) (io.Reader, error) {
	const mostUnpacked = 2 << 30
	if info, err := file.Stat(); err != nil || !info.Mode().IsRegular() {
		return nil, cmp.Or(err, errors.New("this is not a file"))
	}
	unpacker, err := gzip.NewReader(file)
	packed := err == nil
	if packed {
		if _, err := io.CopyN(io.Discard, unpacker, mostUnpacked); !errors.Is(err, io.EOF) {
			return nil, fmt.Errorf("the record is damaged: %w", cmp.Or(err, errors.New("it unpacks to more than any record holds")))
		}
	}
	if _, err := file.Seek(0, io.SeekStart); err != nil || !packed {
		return bufio.NewReader(file), err
	}
	return unpacker, unpacker.Reset(file)
}

// recorded is a target that does what its record says it once did.
type recorded struct {
	record *conformance.Record
	err    error
}

func (r *recorded) Name() string                         { return r.record.Origin.Target }
func (*recorded) Plan(*conformance.Scenario) target.Plan { return target.Plan{} }
func (*recorded) Close() error                           { return nil }

func (r *recorded) Open(context.Context) (target.Info, error) {
	origin := r.record.Origin
	return target.Info{
		Product: origin.Product, Version: origin.Version, Seed: origin.Seed, Flags: origin.Flags, IsReference: origin.IsReference,
		Protocols: []string{r.record.Scenario.Protocol.Name}, Deterministic: true,
	}, nil
}

func (r *recorded) Play(_ context.Context, trials []*target.Trial) error {
	trials[0].Err, r.err = r.record.Replay(trials[0].History)
	return r.err
}
