package runner

import (
	"bytes"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/pcap"
)

// A batch has hundreds of trials, most of them short, and only a longer one
// needs a file.
const spillBytes = 128 << 10

// Recording is the record of a trial that broke a rule.
type Recording struct {
	dir string
	end func(trouble error) error
	// The file, if there is one, holds the start of the record, and tail the rest.
	file string
	tail []byte
	err  error
	// remains is the file with the servers' logs and stores, if there is one.
	remains string
}

// KeepRecords gives each later outcome with findings its Recording, which may
// have files in a folder. The folder is the caller's to remove.
func (s *Session) KeepRecords(dir string) { s.recordDir = dir }

// record returns nil if no records are kept.
func (s *Session) record(trial *target.Trial) *Recording {
	if s.recordDir == "" {
		return nil
	}
	r := &Recording{dir: s.recordDir}
	r.end = trial.History.Record((*spiller)(r), conformance.Origin{
		Target: s.target.Name(), Product: s.info.Product, Version: s.info.Version, Seed: s.info.Seed, Flags: s.info.Flags,
		IsReference: s.info.IsReference, Started: time.Now().UTC(),
	}, time.Now)
	return r
}

// takeRemains keeps those of the first servers on which a trial fails.
func (r *Recording) takeRemains(trial *target.Trial, failed func() bool) {
	if r == nil {
		return
	}
	trial.Remains = func(archive func(io.Writer) error) {
		if r.remains != "" || !failed() {
			return
		}
		// A finding stands without them.
		if file, err := createIn(r.dir, "*.remains", archive); err == nil {
			r.remains = file
		} else {
			_ = os.Remove(file)
		}
	}
}

// SaveServers leaves the servers' logs and stores, as a .tar.gz, in a file of the
// session's folder, and returns its path. That is empty if the target gave none.
func (r *Recording) SaveServers() (string, error) {
	defer runtime.KeepAlive(r)
	if r.remains == "" {
		return "", nil
	}
	saved := r.remains + ".tar.gz"
	return saved, os.Rename(r.remains, saved)
}

// finish returns nil unless the record is worth keeping.
func (r *Recording) finish(trial *target.Trial, keep bool) *Recording {
	if r == nil {
		return nil
	}
	r.err, r.end = r.end(trial.Err), nil
	remove := func(file string) { _ = os.Remove(file) }
	for _, file := range []string{r.file, r.remains} {
		switch {
		case file != "" && keep:
			// A campaign drops most of its failures without a word.
			runtime.AddCleanup(r, remove, file)
		case file != "":
			remove(file)
		}
	}
	if !keep {
		return nil
	}
	return r
}

// spiller opens its file anew each time, so that trials hold no descriptors.
type spiller Recording

func (s *spiller) Write(data []byte) (n int, err error) {
	if s.tail = append(s.tail, data...); len(s.tail) < spillBytes {
		return len(data), nil
	}
	var file *os.File
	if s.file == "" {
		file, err = os.CreateTemp(s.dir, "*.spill")
	} else {
		file, err = os.OpenFile(s.file, os.O_WRONLY|os.O_APPEND, 0)
	}
	if err != nil {
		return 0, err
	}
	_, err = file.Write(s.tail)
	s.file, s.tail = file.Name(), s.tail[:0]
	return len(data), errors.Join(err, file.Close())
}

// Save writes the record as Check reads it, to a new file in the session's
// folder, and returns the path.
func (r *Recording) Save() (string, error) {
	defer runtime.KeepAlive(r)
	path, err := createIn(r.dir, "*.record", func(file io.Writer) error {
		var whole io.Reader = bytes.NewReader(r.tail)
		if r.file != "" {
			start, err := os.Open(r.file)
			if err != nil {
				return err
			}
			defer func() { _ = start.Close() }()
			whole = io.MultiReader(start, whole)
		}
		packer := gzip.NewWriter(file)
		_, err := io.Copy(packer, whole)
		return errors.Join(r.err, err, packer.Close())
	})
	if err != nil {
		return "", fmt.Errorf("saving a record: %w", err)
	}
	return path, nil
}

func createIn(dir, pattern string, fill func(io.Writer) error) (string, error) {
	file, err := os.CreateTemp(dir, pattern)
	if err != nil {
		return "", err
	}
	return file.Name(), errors.Join(fill(file), file.Close())
}

// saveCapture writes the frames of a saved record as a pcap file.
func saveCapture(dir, record string, protocol *conformance.Protocol) (string, error) {
	return createIn(dir, "*.pcap", func(file io.Writer) error {
		return withRecord(context.Background(), record, []*conformance.Protocol{protocol}, func(record *conformance.Record) error {
			capture := pcap.NewWriter(file, protocol.Port)
			// A record that was cut at its limit has more frames than a capture takes.
			_, _ = record.Replay(conformance.NewHistory(record.Scenario, func(frame conformance.Frame) {
				capture.Record(pcap.Frame(frame), record.Now())
			}))
			return capture.Flush()
		})
	})
}
