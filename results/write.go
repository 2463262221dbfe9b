package results

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/natefinch/atomic"
)

const jsonFile = "report.json"

// formats lists the files of a report. JSON comes last, so that whoever sees
// it finds the rest in place.
var formats = []struct {
	file   string
	render func(io.Writer, *Report) error
}{
	{"index.html", renderHTML},
	{"summary.md", renderMarkdown},
	{"junit.xml", renderJUnit},
	{"badge.svg", renderBadge},
	{jsonFile, renderJSON},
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
		if err := replaceable(filepath.Join(dir, format.file)); err != nil {
			return err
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
// been edited since or the new report replays one of them.
func Write(dir string, report *Report) error {
	return cannotWrite("the report", dir, write(dir, report))
}

func write(dir string, report *Report) error {
	if err := prepare(dir); err != nil {
		return err
	}
	replaced, _ := Read(filepath.Join(dir, jsonFile)) // without one, nothing is ours to remove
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
	if replaced == nil {
		return nil
	}
	return removeStale(dir, replaced, report)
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
