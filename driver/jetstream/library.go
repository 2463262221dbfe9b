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
	bucket, value := p.stream.bucket, []byte(p.nextBody())
	return p.throughLibrary(func(api nats.JetStreamContext) error {
		store, err := api.KeyValue(bucket)
		if err != nil {
			return err
		}
		switch step.Call {
		case "put":
			_, err = store.Put(step.Key, value)
			return err
		case "delete":
			return store.Delete(step.Key)
		case "purge":
			return store.Purge(step.Key)
		}
		// Both ages are extreme, so that no clock has a say.
		age := time.Duration(-1)
		if step.KeepMarkers {
			age = 100 * 365 * 24 * time.Hour
		}
		return store.PurgeDeletes(nats.DeleteMarkersOlderThan(age))
	})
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
	server, err := p.dialPatiently("nats.go", false)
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
		p.judge.Unanswered(request.Request)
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
