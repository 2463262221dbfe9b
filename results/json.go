package results

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/lines"
)

const (
	maxReportBytes = 256 << 20
	// An item takes hundreds of bytes once decoded, however few it has in the file.
	leastItemBytes = 12
	fewItems       = 100_000
)

func renderJSON(out io.Writer, report *Report) error {
	// Scripts loop over cases and findings, so neither is ever null.
	complete := *report
	complete.Schema = Schema
	complete.Cases = append([]Case{}, report.Cases...)
	for i := range complete.Cases {
		if complete.Cases[i].Findings == nil {
			complete.Cases[i].Findings = []conformance.Finding{}
		}
	}
	encoder := json.NewEncoder(out)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	return encoder.Encode(complete)
}

// Read loads a report.json, given its path or its folder. It sets the
// CaptureSource and RecordSource of each case whose files lie beside it.
func Read(path string) (*Report, error) {
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		path = filepath.Join(path, jsonFile)
	}
	data, err := readText(path)
	if err != nil {
		return nil, err
	}
	if items := countItems(data); items > max(fewItems, len(data)/leastItemBytes) {
		return nil, lines.At(path, 0, fmt.Errorf("not a conform report: its %d items are all but empty", items))
	}
	var report Report
	if err := json.Unmarshal(data, &report); err != nil {
		line, cause := explainJSON(data, err)
		return nil, lines.At(path, line, fmt.Errorf("not a conform report: %w", cause))
	}
	if err := report.validate(); err != nil {
		return nil, lines.At(path, 0, err)
	}
	for i := range report.Cases {
		c, dir := &report.Cases[i], filepath.Dir(path)
		c.CaptureSource, c.RecordSource, c.ServersSource = findAttached(dir, c.Capture), findAttached(dir, c.Record), findAttached(dir, c.Servers)
	}
	return &report, nil
}

// readText also takes what PowerShell makes of a file: a BOM, or UTF-16.
func readText(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := io.ReadAll(io.LimitReader(transform.NewReader(file, unicode.BOMOverride(transform.Nop)), maxReportBytes+1))
	if len(data) > maxReportBytes {
		return nil, lines.At(path, 0, fmt.Errorf("larger than the limit of %d MiB", maxReportBytes>>20))
	}
	return data, err
}

// countItems counts the commas outside strings.
func countItems(data []byte) (items int) {
	for at, quoted := 0, false; at < len(data); at++ {
		switch data[at] {
		case '\\':
			at++
		case '"':
			quoted = !quoted
		case ',':
			if !quoted {
				items++
			}
		}
	}
	return items
}

func explainJSON(data []byte, err error) (line int, cause error) {
	lineAt := func(offset int64) int { return 1 + bytes.Count(data[:min(int(offset), len(data))], []byte("\n")) }
	if syntax, ok := errors.AsType[*json.SyntaxError](err); ok {
		return lineAt(syntax.Offset), err
	}
	if mistyped, ok := errors.AsType[*json.UnmarshalTypeError](err); ok {
		if mistyped.Field == "" {
			return lineAt(mistyped.Offset), errors.New("it is not a JSON object")
		}
		return lineAt(mistyped.Offset), fmt.Errorf("%s cannot be a JSON %s", mistyped.Field, mistyped.Value)
	}
	return 0, err
}

func (r *Report) validate() error {
	switch {
	case r.Schema == 0:
		return errors.New(`not a conform report: it has no "schema"`)
	case r.Schema != Schema:
		return fmt.Errorf("the report has schema %d, and this version of conform reads schema %d", r.Schema, Schema)
	case r.Cases == nil:
		return errors.New(`not a conform report: it has no "cases"`)
	}
	for _, part := range r.parts() {
		if _, _, ok := parseShard(part.Shard); !ok && part.Shard != "" {
			return fmt.Errorf("the shard %q is not of the form I/N", part.Shard)
		}
	}
	for i, c := range r.Cases {
		if c.Target == "" || c.Name == "" {
			return fmt.Errorf("case %d lacks a target or a name", i+1)
		}
		if !slices.Contains(verdicts, c.Verdict) {
			return fmt.Errorf("case %q has the unknown verdict %q", c.Name, c.Verdict)
		}
	}
	return nil
}

// A report may come from anywhere, so it cannot name a file outside its own
// findings folder, by path or by link.
func findAttached(dir, file string) string {
	if !findingPath.MatchString(file) {
		return ""
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return ""
	}
	defer func() { _ = root.Close() }()
	if info, err := root.Stat(file); err != nil || !info.Mode().IsRegular() {
		return ""
	}
	return filepath.Join(dir, file)
}
