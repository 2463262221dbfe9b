package remote

import (
	"encoding/json"
	"slices"
	"testing"
)

func TestOnlyLoopbackIsAnAddress(t *testing.T) {
	for address, allowed := range map[string]bool{
		"127.0.0.1:1": true, "localhost:1": true, "[::1]:1": true,
		"127.0.0.1": false, ":1": false, "0.0.0.0:1": false, "192.0.2.1:1": false, "localhost.invalid:1": false,
	} {
		if _, err := loopback(address); (err == nil) != allowed {
			t.Errorf("%s: got %v", address, err)
		}
	}
}

func TestWhichAddressOfANodeIsChosen(t *testing.T) {
	const own = `"services":{"kv":1,"mgmt":2}`
	alternate := func(text string) string { return own + `,"alternateAddresses":{"external":` + text + `}` }
	proxied := alternate(`{"hostname":"127.0.0.2","ports":{"kv":3,"mgmt":4}}`)
	var bucket bucketReply
	bucket.VBucketServerMap.ServerList = []string{"127.0.0.1:1"}
	for name, c := range map[string]struct {
		node      string
		reference Reference
		want      []string
	}{
		"its own":               {proxied, Reference{Address: "127.0.0.1:2"}, []string{"127.0.0.1:1"}},
		"the alternate":         {proxied, Reference{Address: "127.0.0.1:2", Network: External}, []string{"127.0.0.2:3"}},
		"one with no ports":     {alternate(`{"hostname":"127.0.0.2"}`), Reference{Address: "127.0.0.1:2", Network: External}, []string{"127.0.0.2:1"}},
		"none, for want of one": {own, Reference{Address: "127.0.0.1:2", Network: External}, nil},
		"none beyond loopback":  {alternate(`{"hostname":"192.0.2.1"}`), Reference{Address: "127.0.0.1:2", Network: External}, nil},
	} {
		var nodes []nodeReply
		if err := json.Unmarshal([]byte("[{"+c.node+"}]"), &nodes); err != nil {
			t.Fatal(err)
		}
		var v view
		if err := v.readAddresses(&bucket, nodes, &c.reference); !slices.Equal(v.addresses, c.want) || (err == nil) != (c.want != nil) {
			t.Errorf("%s: got %v and %v, want %v", name, v.addresses, err, c.want)
		}
	}
}
