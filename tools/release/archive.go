package main

import (
	"archive/tar"
	"archive/zip"
	"bytes"
	"compress/gzip"
	"errors"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"
	"time"
)

type member struct {
	name    string
	content []byte
	mode    fs.FileMode
}

// Every member has one date, so that one commit always gives the same archives.
var modified = time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)

// documents returns the manual, and the licences of the linked modules, which
// must travel with a binary.
func documents(environment []string) ([]member, error) {
	members, err := collect(".", "", "README.md", "LICENSE*", "docs/*.*", "results/*.md", "results/findings/*.md", "results/*.json")
	if err != nil {
		return nil, err
	}
	modules, err := output(environment, "go", "list", "-deps", "-f", "{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}", mainPackage)
	if err != nil {
		return nil, err
	}
	for _, line := range slices.Compact(slices.Sorted(strings.SplitSeq(modules, "\n"))) {
		module, dir, isModule := strings.Cut(line, " ")
		if !isModule {
			continue
		}
		licences, err := collect(dir, path.Join("licenses", module), "[Ll][Ii][Cc][Ee][Nn][CcSs][Ee]*", "COPYING*", "NOTICE*")
		if err != nil {
			return nil, err
		}
		members = append(members, licences...)
	}
	return members, nil
}

func collect(dir, under string, globs ...string) ([]member, error) {
	var members []member
	files := os.DirFS(dir)
	for _, glob := range globs {
		names, err := fs.Glob(files, glob)
		if err != nil {
			return nil, err
		}
		for _, name := range names {
			if info, err := fs.Stat(files, name); err == nil && info.IsDir() {
				continue
			}
			content, err := fs.ReadFile(files, name)
			if err != nil {
				return nil, err
			}
			members = append(members, member{path.Join(under, name), content, 0o644})
		}
	}
	return members, nil
}

func packTar(folder string, members []member) ([]byte, error) {
	var packed bytes.Buffer
	compressor := gzip.NewWriter(&packed)
	archive := tar.NewWriter(compressor)
	for _, m := range members {
		header := &tar.Header{Name: path.Join(folder, m.name), Size: int64(len(m.content)), Mode: int64(m.mode), ModTime: modified}
		if err := archive.WriteHeader(header); err != nil {
			return nil, err
		}
		if _, err := archive.Write(m.content); err != nil {
			return nil, err
		}
	}
	err := errors.Join(archive.Close(), compressor.Close())
	return packed.Bytes(), err
}

func packZip(folder string, members []member) ([]byte, error) {
	var packed bytes.Buffer
	archive := zip.NewWriter(&packed)
	for _, m := range members {
		header := &zip.FileHeader{Name: path.Join(folder, m.name), Method: zip.Deflate, Modified: modified}
		header.SetMode(m.mode)
		file, err := archive.CreateHeader(header)
		if err != nil {
			return nil, err
		}
		if _, err := file.Write(m.content); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return packed.Bytes(), err
}
