package jetstream

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/nats-io/nats.go"

	js "github.com/conform/conform/conformance/jetstream"
	"github.com/conform/conform/internal/natswire"
)

// libraryLimit bounds each of nats.go's own waits, in real time.
const libraryLimit = 20 * time.Second

// The older of nats.go's two JetStream APIs is the one that works on every
// release.

func (p *player) callKV(step js.KV) error {
	if p.loose != nil {
		return p.overlapKV(step)
	}
	bucket, value := p.stream.bucket, []byte(p.nextBody())
	// It has room for the one result, since nats.go may be left to itself.
	view := make(chan []js.KVEntry, 1)
	err := p.throughLibrary(func(api nats.JetStreamContext) error {
		store, err := api.KeyValue(bucket)
		if err != nil {
			return err
		}
		if step.Call != "history" && step.Call != "watch" {
			return writeKV(store, step, value)
		}
		entries, err := readKV(store, step, value)
		if err == nil {
			view <- entries
		}
		return err
	})
	if err == nil && len(view) > 0 {
		p.judge.Tick(p.now())
		p.judge.Viewed(step, <-view)
	}
	return err
}

func writeKV(store nats.KeyValue, step js.KV, value []byte) (err error) {
	switch step.Call {
	case "put":
		_, err = store.Put(step.Key, value)
	case "create":
		_, err = store.Create(step.Key, value)
	case "update":
		_, err = store.Update(step.Key, value, step.Revision)
	case "delete":
		err = store.Delete(step.Key)
	case "purge":
		err = store.Purge(step.Key)
	default:
		// Both ages are extreme, so that no clock has a say.
		age := time.Duration(-1)
		if step.KeepMarkers {
			age = 100 * 365 * 24 * time.Hour
		}
		err = store.PurgeDeletes(nats.DeleteMarkersOlderThan(age))
	}
	// Whether a write is rightly refused has been judged on the wire.
	if errors.Is(err, nats.ErrKeyExists) {
		return nil
	}
	return err
}

func readKV(store nats.KeyValue, step js.KV, value []byte) (entries []js.KVEntry, err error) {
	note := func(entry nats.KeyValueEntry) {
		entries = append(entries, js.KVEntry{Key: entry.Key(), Value: bodyDigest(entry.Value()), Revision: entry.Revision()})
	}
	if step.Call == "history" {
		history, err := store.History(step.Key)
		for _, entry := range history {
			note(entry)
		}
		if errors.Is(err, nats.ErrKeyNotFound) {
			err = nil
		}
		return entries, err
	}
	watcher, err := store.WatchAll()
	if err != nil {
		return nil, err
	}
	defer func() { _ = watcher.Stop() }()
	for limit, hasPut := time.After(libraryLimit), false; ; {
		select {
		case <-limit:
			return nil, nats.ErrTimeout
		case entry, isOpen := <-watcher.Updates():
			switch {
			case !isOpen:
				return nil, nats.ErrConnectionClosed
			case entry != nil:
				if note(entry); hasPut {
					return entries, nil
				}
			default:
				entries, hasPut = append(entries, js.KVEntry{}), true
				if _, err := store.Put(step.Key, value); err != nil {
					return nil, err
				}
			}
		}
	}
}

func (p *player) callObject(step js.Object) error {
	bucket, content := p.stream.bucket, []byte(p.nextBody())
	return p.throughLibrary(func(api nats.JetStreamContext) error {
		store, err := api.ObjectStore(bucket)
		if err != nil {
			return err
		}
		if step.Call == "put" {
			_, err = store.PutBytes(step.Name, content)
		} else if err = store.Delete(step.Name); errors.Is(err, nats.ErrObjectNotFound) {
			return nil
		}
		return err
	})
}

// throughLibrary runs calls of unmodified nats.go, and has the publishes and
// purges that they come to judged like any others.
func (p *player) throughLibrary(use func(nats.JetStreamContext) error) error {
	// Its watchers read from any replica, so none may lag.
	if err := p.verify(); err != nil {
		return err
	}
	server, err := p.dialPatiently(p.servers.servingNode(p.node), "nats.go", false)
	if err != nil {
		return unavailable(err)
	}
	defer server.close()
	ours, theirs := net.Pipe()
	result := make(chan error, 1)
	go func() {
		defer func() { _ = theirs.Close() }()
		result <- useLibrary(theirs, use)
	}()
	p.reading = nil
	r := &relay{player: p, server: server, library: ours, open: map[string]openRequest{}}
	err = r.run()
	_ = ours.Close()
	if err == nil {
		err = p.awaitLibrary(result)
	}
	for _, request := range r.open {
		request.returned()
		p.unanswered(request.Request)
	}
	return err
}

// awaitLibrary is for a relay that ended well. After any other nats.go is left
// to itself, since some of its calls wait out their time even with no connection.
func (p *player) awaitLibrary(result <-chan error) error {
	select {
	case <-p.ctx.Done():
		return context.Cause(p.ctx)
	case err := <-result:
		if errors.Is(err, nats.ErrMaxPayload) {
			return roomError{natswire.Forbidden, err}
		}
		if err != nil {
			p.history.Doubt(fmt.Sprintf("nats.go gave up: %v", err))
		}
		return nil
	}
}

type pipeDialer struct{ conn net.Conn }

func (d pipeDialer) InProcessConn() (net.Conn, error) { return d.conn, nil }

func useLibrary(conn net.Conn, use func(nats.JetStreamContext) error) error {
	connection, err := nats.Connect("", nats.InProcessServer(pipeDialer{conn}), nats.NoReconnect(), nats.Timeout(libraryLimit),
		nats.ErrorHandler(func(*nats.Conn, *nats.Subscription, error) {}))
	if err != nil {
		return err
	}
	defer connection.Close()
	api, err := connection.JetStream(nats.MaxWait(libraryLimit))
	if err != nil {
		return err
	}
	return use(api)
}
