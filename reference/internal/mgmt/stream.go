package mgmt

import (
	"bytes"
	"net/http"
	"slices"
	"time"

	"github.com/conform/conform/internal/wire"
)

const (
	streamPause      = 100 * time.Millisecond
	streamWriteLimit = time.Minute
	streamSeparator  = "\n\n\n\n"
)

// streamOf makes an unlocked route that sends another's reply whenever that
// changes, for as long as the bucket in the path lasts.
func streamOf(render func(*call) reply) func(*call) reply {
	return func(c *call) reply {
		controller := http.NewResponseController(c.writer)
		c.writer.Header().Set("Content-Type", "application/json")
		var (
			revision     uint64
			latest, sent []byte
		)
		for exists := true; exists; {
			c.API.Host.Peek(func() {
				exists = c.bucket == nil || c.Cluster.Bucket(c.bucket.Spec().Name) == c.bucket
				if exists && revision != c.Cluster.Revision() {
					revision, latest = c.Cluster.Revision(), render(c).body
				}
			})
			if !bytes.Equal(latest, sent) {
				sent = latest
				_ = controller.SetWriteDeadline(time.Now().Add(streamWriteLimit))
				if _, err := c.writer.Write(slices.Concat(latest, []byte(streamSeparator))); err != nil || controller.Flush() != nil {
					break
				}
			}
			if (wire.RealTime{}).Sleep(c.Context(), streamPause) != nil {
				break
			}
		}
		return reply{}
	}
}
