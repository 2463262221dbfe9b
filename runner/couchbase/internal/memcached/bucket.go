package memcached

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
)

// VBuckets is how many each bucket has.
const VBuckets = 64

// bucket is what the cluster manager knows of one. The node's lock guards what
// changes.
type bucket struct {
	name, uuid string
	ephemeral  bool
	megabytes  int
	settings   []Setting

	manifest   manifest
	compacting bool
}

func newBucket(name string, ephemeral bool, megabytes int) *bucket {
	var uuid [16]byte
	_, _ = rand.Read(uuid[:]) // It never fails.
	return &bucket{name: name, uuid: hex.EncodeToString(uuid[:]), ephemeral: ephemeral, megabytes: megabytes, manifest: newManifest()}
}

// ownSettings keep a bucket in the kit's folder, and as the kit asked for it.
func (n *Node) ownSettings(b *bucket) []Setting {
	kind := "persistent"
	if b.ephemeral {
		kind = "ephemeral"
	}
	return []Setting{
		{"couch_bucket", b.name}, {"uuid", b.uuid}, {"bucket_type", kind}, {"dbname", n.dataPath(b)}, {"alog_path", ""},
		{"max_size", strconv.Itoa(b.megabytes << 20)}, {"max_vbuckets", strconv.Itoa(VBuckets)},
	}
}

// managersDefaults are those of a cluster that differ from the engine's own.
var managersDefaults = []Setting{
	{"compression_mode", "passive"}, {"failpartialwarmup", "false"},
	{"ephemeral_full_policy", "fail_new_data"}, {"ephemeral_metadata_purge_age", "259200"},
}

func (n *Node) dataPath(b *bucket) string { return n.path("data-" + b.uuid) }

// engineConfig lets a later setting replace an earlier one of its name.
func (n *Node) engineConfig(b *bucket) string {
	var words []string
	seen := map[string]bool{}
	for _, setting := range slices.Backward(slices.Concat(managersDefaults, n.settings, b.settings, n.ownSettings(b))) {
		if !seen[setting.Name] && setting.Value != "" && (b.ephemeral || !strings.HasPrefix(setting.Name, "ephemeral_")) {
			words = append(words, setting.Name+"="+configEscapes.Replace(setting.Value))
		}
		seen[setting.Name] = true
	}
	return strings.Join(words, ";")
}

var configEscapes = strings.NewReplacer(`\`, `\\`, `;`, `\;`)

func (n *Node) createEngine(ctx context.Context, b *bucket) error {
	if err := os.MkdirAll(n.dataPath(b), 0o700); err != nil {
		return err
	}
	return n.send(ctx, "", mcbp.Frame{Opcode: mcbp.CmdCreateBucket, Key: []byte(b.name), Value: []byte("ep.so\x00" + n.engineConfig(b))})
}

func (n *Node) deleteEngine(ctx context.Context, b *bucket) error {
	force := "force=true"
	if n.Version.AtLeast("7.6") {
		force = `{"force": true}`
	}
	err := n.send(ctx, "", mcbp.Frame{Opcode: mcbp.CmdDeleteBucket, Key: []byte(b.name), Value: []byte(force)})
	return errors.Join(err, os.RemoveAll(n.dataPath(b)))
}

// create returns when the bucket serves all its vbuckets.
func (n *Node) create(ctx context.Context, b *bucket) error {
	if err := n.createEngine(ctx, b); err != nil {
		return err
	}
	if err := n.awaitWarmUp(ctx, b); err != nil {
		return err
	}
	requests := make([]mcbp.Frame, VBuckets)
	for vbucket := range requests {
		requests[vbucket] = mcbp.SetVBucket(uint16(vbucket), mcbp.VBucketActive)
	}
	return n.send(ctx, b.name, append(requests, n.setConfig(b))...)
}

func (n *Node) awaitWarmUp(ctx context.Context, b *bucket) error {
	if b.ephemeral {
		return nil
	}
	client, err := n.connect(ctx, b.name)
	if err != nil {
		return err
	}
	defer client.Close()
	warm, err := wire.Poll(ctx, wire.RealTime{}, replyLimit, func() (bool, error) {
		stats, err := client.Stats(ctx, "warmup")
		return stats["ep_warmup_thread"] == "complete", err
	})
	if err == nil && !warm {
		return fmt.Errorf("the bucket did not warm up within %v", replyLimit)
	}
	return err
}

const bucketConfigTemplate = `{"rev": 1, "name": %q, "uuid": %q, "nodeLocator": "vbucket",
"bucketCapabilities": ["xattr", "dcp", "cbhello", "touch", "cccp", "nodesExt"],
"nodes": [{"hostname": %q, "ports": {"direct": %d}}], "nodesExt": %s,
"vBucketServerMap": {"hashAlgorithm": "CRC", "numReplicas": 0, "serverList": [%q], "vBucketMap": [%s[0]]}}`

// setConfig gives memcached the map that it hands to clients.
func (n *Node) setConfig(b *bucket) mcbp.Frame {
	request := mcbp.Frame{Opcode: mcbp.CmdSetClusterConfig, Value: fmt.Appendf(nil, bucketConfigTemplate,
		b.name, b.uuid, n.management.Address, n.kv.Number(), n.services(), n.kv.Address, strings.Repeat("[0], ", VBuckets-1))}
	if n.Version.AtLeast("7.0.2") {
		const epoch, revision = 1, 1
		request.Key, request.Extras = []byte(b.name), binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(nil, epoch), revision)
	}
	return request
}

func (n *Node) services() string {
	return fmt.Sprintf(`[{"thisNode": true, "services": {"kv": %d, "mgmt": %d}}]`, n.kv.Number(), n.management.Number())
}

// purge compacts each vbucket, and drops tombstones of any age.
func (n *Node) purge(ctx context.Context, b *bucket) error {
	requests := make([]mcbp.Frame, VBuckets)
	for vbucket := range uint16(VBuckets) {
		const dropDeletes, file = 16, 18
		extras := make([]byte, 24)
		extras[dropDeletes] = 1
		binary.BigEndian.PutUint16(extras[file:], vbucket)
		requests[vbucket] = mcbp.Frame{Opcode: mcbp.CmdCompact, VBucket: vbucket, Extras: extras}
	}
	return n.send(ctx, b.name, requests...)
}
