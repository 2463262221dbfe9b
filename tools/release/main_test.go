package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"io/fs"
	"strings"
	"testing"
)

var program = []member{{"conform", []byte("binary"), 0o755}}

func TestATarKeepsTheProgramExecutable(t *testing.T) {
	packed, err := packTar("folder", program)
	if err != nil {
		t.Fatal(err)
	}
	unpacked, err := gzip.NewReader(bytes.NewReader(packed))
	if err != nil {
		t.Fatal(err)
	}
	header, err := tar.NewReader(unpacked).Next()
	if err != nil || header.Name != "folder/conform" || header.Mode != 0o755 || header.Size != 6 {
		t.Errorf("got %+v, error %v", header, err)
	}
}

func TestAZipHoldsTheProgram(t *testing.T) {
	packed, err := packZip("folder", program)
	if err != nil {
		t.Fatal(err)
	}
	archive, err := zip.NewReader(bytes.NewReader(packed), int64(len(packed)))
	if err != nil {
		t.Fatal(err)
	}
	if content, err := fs.ReadFile(archive, "folder/conform"); string(content) != "binary" {
		t.Errorf("got %q, error %v", content, err)
	}
}

func TestAnOddVersionIsRefused(t *testing.T) {
	if err := release("../v1 -X a=b", nil, t.TempDir()); err == nil || !strings.Contains(err.Error(), "not a version") {
		t.Errorf("got %v", err)
	}
}
