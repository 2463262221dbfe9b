package reference

import (
	"fmt"

	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/text"
	"github.com/conform/conform/reference/internal/bucket"
)

// VBucket is a handle by which a test makes things happen to one vbucket. Its
// methods fail if there is no such bucket or vbucket.
type VBucket struct {
	server *Server
	bucket string
	id     uint16
}

// VBucket returns a handle on a vbucket.
func (s *Server) VBucket(bucket string, id uint16) VBucket { return VBucket{s, bucket, id} }

// Purge erases the tombstones, of any age, except for the newest item.
func (v VBucket) Purge() error { return v.do((*bucket.Bucket).Purge) }

// DropCheckpoints frees the checkpoints that no cursor needs, so that reading
// those changes takes a backfill.
func (v VBucket) DropCheckpoints() error { return v.do((*bucket.Bucket).DropCheckpoints) }

// DropCursors takes the cursor from each stream, as lack of memory would.
func (v VBucket) DropCursors() error { return v.do((*bucket.Bucket).DropCursors) }

// HoldBackfills keeps backfills from completing, or lets them again.
func (v VBucket) HoldBackfills(held bool) error {
	stage := bucket.RunFreely
	if held {
		stage = bucket.BeforeCompletion
	}
	return v.do(func(b *bucket.Bucket, id uint16) { b.HoldBackfills(id, stage) })
}

// Failover adds an entry to the failover log and ends the streams, as when a
// replica takes over that lacks some of the latest writes. It loses at most
// 1024, and none from before the latest collection change or purged tombstone.
func (v VBucket) Failover(lostWrites int) error {
	return v.do(func(b *bucket.Bucket, id uint16) { b.Failover(id, lostWrites) })
}

func (v VBucket) do(act func(b *bucket.Bucket, id uint16)) error {
	return v.server.withBucket(v.bucket, func(b *bucket.Bucket) error {
		if count := b.Spec().VBuckets; int(v.id) >= count {
			return fmt.Errorf("there is no vbucket %d: bucket %q has %s", v.id, v.bucket, text.Count(count, "vbucket"))
		}
		act(b, v.id)
		return nil
	})
}

// CreateCollection adds a collection to a bucket's default scope, and returns
// the id by which a stream's filter names it.
func (s *Server) CreateCollection(bucketName, name string) (id uint32, err error) {
	if s.cluster.Version() < bucket.V70 {
		return 0, fmt.Errorf("version %s has no collections", s.cluster.Version())
	}
	err = s.withBucket(bucketName, func(b *bucket.Bucket) (err error) {
		id, err = b.CreateCollection(mcbp.DefaultName, name, 0)
		return err
	})
	return id, err
}

// SkipCollectionIDs has a bucket's next collection get at least an id, as if
// others had come and gone.
func (s *Server) SkipCollectionIDs(bucketName string, next uint32) error {
	return s.withBucket(bucketName, func(b *bucket.Bucket) error {
		b.SkipCollectionIDs(next)
		return nil
	})
}

func (s *Server) withBucket(name string, act func(*bucket.Bucket) error) (err error) {
	s.host.Do(func() {
		if b := s.cluster.Bucket(name); b != nil {
			err = act(b)
		} else {
			err = fmt.Errorf("there is no bucket %q", name)
		}
	})
	return err
}
