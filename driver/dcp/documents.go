package dcp

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/conform/conform/conformance/dcp"
	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
)

const (
	defaultValueBytes = 16
	// Beyond 30 days an expiry would be read as a date.
	distantTTL = 20 * 24 * time.Hour
	maxTTLs    = 100_000
)

// keyShape is how a key is made longer on the wire.
type keyShape struct {
	size   int
	prefix string
}

func (w *writer) shapeKey(key dcp.Key, step dcp.Set) {
	if step.KeyByte != nil {
		w.shapes[key] = keyShape{step.KeySize, string([]byte{*step.KeyByte, ':'})}
	} else if step.KeySize > 0 {
		w.shapes[key] = keyShape{size: step.KeySize}
	}
}

// address gives a key the first suffix with which the SDKs would put it in the
// scenario's vbucket.
func (w *writer) address(key dcp.Key) kv.Address {
	collection, name := key.Split()
	shape := w.shapes[key]
	padded := func(suffix string) string {
		return shape.prefix + name + strings.Repeat(".", max(0, shape.size-len(shape.prefix)-len(name)-len(suffix))) + suffix
	}
	at := kv.Address{VBucket: w.site.VBucket, Collection: w.collections[collection].id, Key: padded("")}
	for suffix := 0; w.site.VBuckets > 0 && mcbp.VBucketOf([]byte(at.Key), w.site.VBuckets) != at.VBucket; suffix++ {
		at.Key = padded("-" + strconv.Itoa(suffix))
	}
	return at
}

// A touch that left the expiry as it was would be no change, so each differs.
func (w *writer) ttl(expires bool) time.Duration {
	if !expires {
		return 0
	}
	w.ttls++
	return distantTTL + time.Duration(w.ttls%maxTTLs)*2*time.Second
}

// nextValue differs from the values before it, as far as its size allows.
func (w *writer) nextValue(step dcp.Set) []byte {
	if step.Empty {
		return nil
	}
	size := cmp.Or(step.Size, defaultValueBytes)
	value := append(strconv.AppendInt(w.value[:0], int64(w.writes), 10), '.')
	for len(value) < size {
		value = append(value, value[:min(len(value), size-len(value))]...)
	}
	w.value, value = value, value[:size]
	switch {
	case step.Binary:
		value[size-1] = 0xff
	case size > 1:
		copy(value[1:], value)
		value[0], value[size-1] = '"', '"'
	}
	return value
}

// nextXattrs returns a section that differs from those before it, and is worth
// compressing. With both kinds, the system's lies between two of the user's.
func (w *writer) nextXattrs(kinds string) []byte {
	keys := map[string][]string{"user": {"note"}, "system": {"_sync"}, "both": {"note", "_sync", "txn"}}[kinds]
	xattrs := make([]mcbp.Xattr, len(keys))
	for i, key := range keys {
		xattrs[i] = mcbp.Xattr{Key: key, Value: fmt.Sprintf(`{%q:"%0100d"}`, key, w.writes)}
	}
	return mcbp.AppendXattrs(nil, xattrs)
}
