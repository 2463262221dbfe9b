package memcached

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/runner/couchbase/internal/cluster"
)

// parameterPrefix starts the name of each parameter in the stats.
const parameterPrefix = "ep_"

// hurried only shorten the sleep of two tasks, for which every case would wait.
var hurried = []Setting{{"chk_remover_stime", "1"}, {"ephemeral_metadata_purge_interval", "1"}}

// settingError is the user's mistake, not the program's.
type settingError struct{ error }

// examine learns from a bucket that it makes for the purpose which release the
// program is, and which parameters it has.
func (n *Node) examine(ctx context.Context, wanted []Setting) error {
	config, err := n.probe(ctx, nil)
	if err != nil {
		return err
	}
	var names []string
	for name := range maps.Keys(config) {
		names = append(names, strings.TrimPrefix(name, parameterPrefix))
	}
	slices.Sort(names)
	for _, setting := range wanted {
		if !slices.Contains(names, setting.Name) {
			return settingError{text.Unknown("server setting", setting.Name, names)}
		}
		if slices.ContainsFunc(n.ownSettings(&bucket{}), func(own Setting) bool { return own.Name == setting.Name }) {
			return settingError{errors.New("the server setting " + setting.Name + " is one that the kit makes itself")}
		}
	}
	n.settings = slices.Concat(slices.DeleteFunc(slices.Clone(hurried), func(s Setting) bool { return !slices.Contains(names, s.Name) }), wanted)
	if len(wanted) == 0 {
		return nil
	}
	if _, err := n.probe(ctx, wanted); err != nil {
		return settingError{errors.Join(errors.New("it makes no bucket with these server settings"), err)}
	}
	return nil
}

// probe returns the parameters of a new bucket, and sets the node's version.
func (n *Node) probe(ctx context.Context, settings []Setting) (kv.Stats, error) {
	b := newBucket("probe", true, cluster.BucketMegabytes)
	b.settings = settings
	if err := n.createEngine(ctx, b); err != nil {
		return nil, err
	}
	client, err := n.connect(ctx, b.name)
	if err != nil {
		return nil, err
	}
	general, generalErr := client.Stats(ctx, "")
	config, err := client.Stats(ctx, "config")
	client.Close()
	n.Version = releaseOf(general, config)
	return config, errors.Join(generalErr, err, n.deleteEngine(ctx, b))
}
