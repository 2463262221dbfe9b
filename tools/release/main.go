// Command release builds the release archives and their checksums. Run it from
// the root of the repository:
//
//	go run ./tools/release -version v1.0.0
package main

import (
	"bytes"
	"crypto/sha256"
	"flag"
	"fmt"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
)

const (
	mainPackage     = "./cmd/conform"
	versionVariable = "github.com/conform/conform/internal/version.release"
	allPlatforms    = "linux/amd64,linux/arm64,darwin/amd64,darwin/arm64,windows/amd64,windows/arm64"
)

// A version becomes part of file names and of the linker's arguments.
var plainVersion = regexp.MustCompile(`^[\w.+-]+$`)

func main() {
	version := flag.String("version", "", "the version to stamp (default: from git describe)")
	platforms := flag.String("platforms", allPlatforms, "what to build for")
	out := flag.String("out", "dist", "the folder for the archives")
	flag.Parse()
	log.SetFlags(0)
	if err := release(*version, strings.Split(*platforms, ","), *out); err != nil {
		log.Fatal("release: ", err)
	}
}

func release(version string, platforms []string, out string) (err error) {
	if version == "" {
		if version, err = output(nil, "git", "describe", "--tags", "--always", "--dirty"); err != nil {
			return err
		}
	}
	if !plainVersion.MatchString(version) {
		return fmt.Errorf("%q is not a version such as v1.0.0", version)
	}
	if err := os.MkdirAll(out, 0o777); err != nil {
		return err
	}
	var sums bytes.Buffer
	for _, platform := range platforms {
		name, archive, err := build(version, platform)
		if err != nil {
			return fmt.Errorf("%s: %w", platform, err)
		}
		if err := os.WriteFile(filepath.Join(out, name), archive, 0o644); err != nil {
			return err
		}
		fmt.Fprintf(&sums, "%x  %s\n", sha256.Sum256(archive), name)
		log.Print(filepath.Join(out, name))
	}
	return os.WriteFile(filepath.Join(out, "SHA256SUMS"), sums.Bytes(), 0o644)
}

func build(version, platform string) (name string, archive []byte, err error) {
	system, processor, ok := strings.Cut(platform, "/")
	if !ok {
		return "", nil, fmt.Errorf("expected a platform among %s", allPlatforms)
	}
	environment := []string{"GOOS=" + system, "GOARCH=" + processor, "CGO_ENABLED=0"}
	program, extension, pack := "conform", ".tar.gz", packTar
	if system == "windows" {
		program, extension, pack = "conform.exe", ".zip", packZip
	}
	binary, err := compile(version, environment)
	if err != nil {
		return "", nil, err
	}
	papers, err := documents(environment)
	if err != nil {
		return "", nil, err
	}
	folder := strings.Join([]string{"conform", version, system, processor}, "_")
	archive, err = pack(folder, append([]member{{program, binary, 0o755}}, papers...))
	return folder + extension, archive, err
}

func compile(version string, environment []string) ([]byte, error) {
	scratch, err := os.MkdirTemp("", "conform-release-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	binary := filepath.Join(scratch, "conform")
	flags := "-s -w -X " + versionVariable + "=" + version
	if _, err := output(environment, "go", "build", "-trimpath", "-ldflags", flags, "-o", binary, mainPackage); err != nil {
		return nil, err
	}
	return os.ReadFile(binary)
}

func output(environment []string, program string, args ...string) (string, error) {
	command := exec.Command(program, args...)
	command.Env, command.Stderr = append(os.Environ(), environment...), os.Stderr
	printed, err := command.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w", program, args[0], err)
	}
	return strings.TrimSpace(string(printed)), nil
}
