package results

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"
	"github.com/natefinch/atomic"
)

const (
	jsonFile = "report.json"
	// retiredFile is an earlier run's report, whose successor could not be written.
	retiredFile = "previous.json"
	// turnLimit is how long a run waits for another to finish writing its report.
	turnLimit = time.Minute
)

// formats lists the files of a report. JSON comes last, so that whoever sees
// it finds the rest in place.
var formats = []struct {
	file string
	// mark tells it from another program's file of that name.
	mark   string
	render func(io.Writer, *Report) error
}{
	{"index.html", "<title>conform: ", renderHTML},
	{"summary.md", " conform: ", renderMarkdown},
	{"junit.xml", `<testsuites name="conform"`, renderJUnit},
	{"badge.svg", "<title>conform: ", renderBadge},
	{jsonFile, `"schema"`, renderJSON},
}

// Prepare creates dir and checks that Write could fill it, so that a bad
// folder is found before a run and not after.
func Prepare(dir string) error {
	return cannotWrite("the report", dir, prepare(dir))
}

func prepare(dir string) error {
	for _, folder := range []string{dir, filepath.Join(dir, findingsFolder)} {
		if err := probe(folder); err != nil {
			return err
		}
	}
	for _, format := range formats {
		path := filepath.Join(dir, format.file)
		if err := replaceable(path); err != nil {
			return err
		}
		if content, _ := readText(path); len(content) > 0 && !bytes.Contains(content, []byte(format.mark)) {
			return fmt.Errorf("it has a %s that conform did not write; remove that, or name another folder", format.file)
		}
	}
	return nil
}

// Writing replaces what is at a path, which must never happen to a device or
// to a link such as /dev/stdout.
func replaceable(path string) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file", filepath.Base(path))
	}
	return nil
}

func probe(folder string) error {
	if err := os.MkdirAll(folder, 0o777); err != nil {
		return err
	}
	file, err := os.CreateTemp(folder, ".probe")
	if err != nil {
		return err
	}
	return errors.Join(file.Close(), os.Remove(file.Name()))
}

// Write saves a report in dir in every format, and under findings/ the
// scenario, record and capture of each case that has findings. It sets those
// cases' File, Record and Capture. Each file appears whole or not at all.
//
// The findings of the report that it replaces are removed, unless they have
// been edited since or the new report replays one of them. If the new one cannot
// be written, that report is kept only as previous.json.
func Write(dir string, report *Report) error {
	return cannotWrite("the report", dir, write(dir, report))
}

func write(dir string, report *Report) error {
	if err := prepare(dir); err != nil {
		return err
	}
	release, err := takeTurn(dir)
	if err != nil {
		return err
	}
	defer release()
	replaced, _ := Read(filepath.Join(dir, jsonFile)) // without one, nothing is ours to remove
	if err := writeAll(dir, report); err != nil {
		return errors.Join(err, retire(dir))
	}
	if replaced == nil {
		return nil
	}
	return removeStale(dir, replaced, report)
}

// takeTurn keeps two runs from mixing their files. The lock is on the folder, so
// that it leaves no file to be published; some systems cannot lock one.
func takeTurn(dir string) (release func(), err error) {
	ctx, cancel := context.WithTimeout(context.Background(), turnLimit)
	defer cancel()
	lock := flock.New(dir, flock.SetFlag(os.O_RDONLY))
	if _, err := lock.TryLockContext(ctx, 20*time.Millisecond); errors.Is(err, context.DeadlineExceeded) {
		return nil, errors.New("another run is still writing there")
	}
	return func() { _ = lock.Close() }, nil
}

// retire keeps an earlier report, or half of this one, from being taken for the
// result of this run. It needs no room on the disk.
func retire(dir string) error {
	renamed := os.Rename(filepath.Join(dir, jsonFile), filepath.Join(dir, retiredFile))
	for _, format := range formats {
		if format.file != jsonFile {
			_ = os.Remove(filepath.Join(dir, format.file))
		}
	}
	if renamed != nil {
		return nil
	}
	return fmt.Errorf("the earlier report there is now %s", retiredFile)
}

func writeAll(dir string, report *Report) error {
	if err := saveFindings(dir, report); err != nil {
		return err
	}
	for _, format := range formats {
		var content bytes.Buffer
		if err := format.render(&content, report); err != nil {
			return fmt.Errorf("%s: %w", format.file, err)
		}
		if err := writeFile(filepath.Join(dir, format.file), &content); err != nil {
			return err
		}
	}
	return nil
}

func cannotWrite(what, path string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot write %s to %s: %w", what, path, err)
}

func writeFile(path string, content io.Reader) error {
	_, missing := os.Stat(path)
	if err := atomic.WriteFile(path, content); err != nil {
		return err
	}
	if errors.Is(missing, fs.ErrNotExist) {
		// A new file starts out private, which a web server could not publish.
		return os.Chmod(path, 0o644)
	}
	return nil
}
