package fuzz

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/fuzz/internal/generate"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/reference/inprocess"
)

// largestCorpus is many times what a full pool takes.
const largestCorpus = 256 << 20

var errCorpus = errors.New("cannot use the corpus")

func (c *campaign) corpusFile(s *source) string {
	return filepath.Join(c.options.CorpusDir, s.generator.Protocol.Name+".corpus.json")
}

// loadCorpus also saves it, so that a folder that takes no files is told at once.
func (c *campaign) loadCorpus(ctx context.Context) error {
	if c.options.CorpusDir == "" {
		return nil
	}
	c.progress.doing("reading the corpus")
	for _, s := range c.sources {
		if err := s.load(ctx, c.corpusFile(s)); err != nil {
			return fmt.Errorf("%w: %s: %w", errCorpus, c.corpusFile(s), err)
		}
	}
	if err := c.saveCorpus(); err != nil {
		return fmt.Errorf("%w: %w", errCorpus, err)
	}
	return nil
}

func (s *source) load(ctx context.Context, path string) error {
	file, err := os.Open(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return errors.Unwrap(err)
	}
	defer func() { _ = file.Close() }()
	stale, err := s.pool.Load(io.LimitReader(file, largestCorpus))
	if err != nil {
		return fmt.Errorf("%w; remove the file to start anew", err)
	}
	reference := must.Get(inprocess.New(inprocess.Options{}))
	for _, recipe := range stale {
		var reached []string
		scenario := s.generator.Write(recipe)
		_ = reference.Play(ctx, []*target.Trial{{Scenario: scenario, History: conformance.NewHistory(scenario, nil), Reached: func(state string) {
			if !slices.Contains(reached, state) {
				reached = append(reached, state)
			}
		}}})
		s.pool.Learn(recipe, reached)
	}
	// A nightly job with a fixed seed would otherwise draw the same fresh scenarios.
	s.dice = generate.NewDice(generate.Mix(s.dice.NextUint64(), uint64(s.pool.Visits())))
	return ctx.Err()
}

// saveCorpus replaces each file whole, so that a kill leaves the old one.
func (c *campaign) saveCorpus() error {
	if c.options.CorpusDir == "" {
		return nil
	}
	if err := os.MkdirAll(c.options.CorpusDir, 0o777); err != nil {
		return err
	}
	for _, s := range c.sources {
		aside, err := os.CreateTemp(c.options.CorpusDir, ".corpus-")
		if err != nil {
			return err
		}
		if err = errors.Join(s.pool.Save(aside), aside.Close(), os.Chmod(aside.Name(), 0o644)); err == nil {
			err = os.Rename(aside.Name(), c.corpusFile(s))
		}
		if err != nil {
			return errors.Join(err, os.Remove(aside.Name()))
		}
	}
	return nil
}
