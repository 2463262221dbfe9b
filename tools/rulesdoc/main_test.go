package main

import (
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestThePageIsUpToDate(t *testing.T) {
	committed, err := os.ReadFile("../../" + pageFile)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(string(committed), page()); diff != "" {
		t.Errorf("%s is out of date; refresh it with: %s\n%s", pageFile, command, diff)
	}
}
