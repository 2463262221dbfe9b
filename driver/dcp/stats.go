package dcp

import (
	"cmp"
	"context"
	"strconv"
	"strings"

	"github.com/conform/conform/internal/kv"
)

// seqnos are a vbucket's, from its stats.
type seqnos struct{ high, purge, persisted uint64 }

func (p *player) readSeqnos() (seqnos, error) {
	number := strconv.Itoa(int(p.site.VBucket))
	stats, err := p.writer.client.Stats(p.ctx, "vbucket-seqno "+number)
	if err != nil {
		return seqnos{}, err
	}
	prefix := "vb_" + number + ":"
	high, highErr := stats.Number(prefix + "high_seqno")
	purge, purgeErr := stats.Number(prefix + "purge_seqno")
	if p.bucket.Ephemeral() {
		return seqnos{high, purge, high}, cmp.Or(highErr, purgeErr)
	}
	persisted, err := stats.Number(prefix + "last_persisted_seqno")
	return seqnos{high, purge, persisted}, cmp.Or(highErr, purgeErr, err)
}

// readVBucket brings p.vbucket up to date. Only an active one can be asked.
func (p *player) readVBucket(state string) error {
	if p.vbucket.State = state; state != "active" {
		return nil
	}
	log, err := p.writer.client.FailoverLog(p.ctx, p.site.VBucket)
	if err != nil {
		return err
	}
	now, err := p.readSeqnos()
	p.vbucket.High, p.vbucket.Purge, p.vbucket.Log = now.high, now.purge, log.Append(nil)
	p.log = log
	return err
}

func (p *player) readPurge() uint64 {
	if p.vbucket.State == "active" && p.trouble == nil {
		var now seqnos
		if now, p.trouble = p.readSeqnos(); p.trouble == nil {
			p.vbucket.Purge = now.purge
		}
	}
	return p.vbucket.Purge
}

func (p *player) awaitPersistence() error {
	if p.vbucket.State != "active" {
		return nil
	}
	persisted, err := p.await("the vbucket was not persisted", func() (bool, error) {
		now, err := p.readSeqnos()
		return now.persisted >= now.high, err
	})
	if err == nil && !persisted {
		return errAbandoned
	}
	return err
}

// streamStats is what the server says of one of the consumer's streams.
type streamStats struct{ backfilling, hasCursor bool }

func (p *player) readStreams() ([]streamStats, error) {
	if p.consumer == nil {
		return nil, nil
	}
	read := p.site.StreamStats
	if read == nil {
		read = func(ctx context.Context) (kv.Stats, error) { return p.writer.client.Stats(ctx, "dcp") }
	}
	stats, err := read(p.ctx)
	var streams []streamStats
	prefix := "eq_dcpq:" + p.consumer.name
	if p.consumer.streamIDs {
		prefix += "sid"
	}
	for name, state := range stats {
		if stream, ok := strings.CutSuffix(name, "_state"); ok && strings.HasPrefix(name, prefix+":") && state != "dead" {
			streams = append(streams, streamStats{state == "backfilling", stats[stream+"_cursor_registered"] == "true"})
		}
	}
	return streams, err
}
