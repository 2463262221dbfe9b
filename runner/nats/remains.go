package nats

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/driver/target"
	"github.com/conform/conform/internal/secret"
)

// mostStoreBytes bounds the store files of one archive, before it is packed.
const mostStoreBytes = 16 << 20

type trialsKey struct{}

// withTrials lets the clusters of a batch know whom they serve.
func withTrials(ctx context.Context, trials []*target.Trial) context.Context {
	return context.WithValue(ctx, trialsKey{}, trials)
}

func trialsOf(ctx context.Context) []*target.Trial {
	trials, _ := ctx.Value(trialsKey{}).([]*target.Trial)
	return trials
}

// offerRemains needs every node to have ended.
func (c *cluster) offerRemains() {
	for _, trial := range c.trials {
		if trial.Remains != nil {
			trial.Remains(func(to io.Writer) error { return c.archive(to, idOf(trial)) })
		}
	}
}

var (
	inboxID  = regexp.MustCompile(`_INBOX\.(S\d+)_`)
	streamID = regexp.MustCompile(`/streams/(?:KV_|OBJ_)?(S\d+)[^/]*$`)
)

// idOf returns what the names of a trial's streams start with, or "".
func idOf(trial *target.Trial) (id string) {
	trial.History.LatestFrames(1, func(frame conformance.Frame) bool {
		if match := inboxID.FindSubmatch(frame.Bytes); match != nil {
			id = string(match[1])
		}
		return id != ""
	})
	return id
}

// archive writes each node's log and store as a .tar.gz, less the streams of the
// batch's other scenarios.
func (c *cluster) archive(to io.Writer, id string) error {
	packer, _ := gzip.NewWriterLevel(to, gzip.BestSpeed)
	archive := tar.NewWriter(packer)
	add := func(name, content string) error {
		content = secret.Overwrite(content, c.gate.password, c.gate.token, c.gate.jwt)
		err := archive.WriteHeader(&tar.Header{Name: name, Mode: 0o644, Size: int64(len(content)), ModTime: time.Now()})
		if err == nil {
			_, err = io.WriteString(archive, content)
		}
		return err
	}
	var errs []error
	for _, n := range c.nodes {
		var lives []string
		for _, output := range n.outputs {
			lives = append(lives, output.Log())
		}
		errs = append(errs, add(n.name+".log", strings.Join(lives, "-- ended, and started again --\n")))
	}
	folder, room, leftOut := os.DirFS(c.dir), int64(mostStoreBytes), ""
	for _, file := range storeFiles(folder, id) {
		if info, err := fs.Stat(folder, file); err != nil || info.Size() > room {
			leftOut += file + "\n"
			continue
		}
		content, err := fs.ReadFile(folder, file)
		room -= int64(len(content))
		errs = append(errs, err, add(file, string(content)))
	}
	if leftOut != "" {
		errs = append(errs, add("left-out.txt", leftOut))
	}
	return errors.Join(errors.Join(errs...), archive.Close(), packer.Close())
}

// storeFiles puts the scenario's streams before the Raft logs, which are of all.
func storeFiles(folder fs.FS, id string) []string {
	var streams, others []string
	_ = fs.WalkDir(folder, ".", func(name string, entry fs.DirEntry, err error) error {
		switch owner := streamID.FindStringSubmatch(name); {
		case err != nil:
		case name == syncedFolder, entry.IsDir() && owner != nil && id != "" && owner[1] != id:
			return fs.SkipDir
		// The configuration, at the top, may hold credentials.
		case !entry.Type().IsRegular() || path.Dir(name) == ".":
		case strings.Contains(name, "/streams/"):
			streams = append(streams, name)
		default:
			others = append(others, name)
		}
		return nil
	})
	return slices.Concat(streams, others)
}
