package kv

import (
	"bytes"
	"context"
	"errors"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"
	"github.com/xdg-go/scram"

	"github.com/conform/conform/internal/fake"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/must"
	"github.com/conform/conform/internal/wire"
)

type transcript struct{ bytes.Buffer }

func (t *transcript) Sent(_, _ string, frame []byte)     { t.Write(frame) }
func (t *transcript) Received(_, _ string, frame []byte) { t.Write(frame) }

func connect(session *fake.Session, recorder Recorder) *Client {
	sim := wire.NewSim()
	return New(sim.Dial(session), Options{Clock: sim, Timeout: 10 * time.Second, Recorder: recorder})
}

func reply(request *mcbp.Frame, status memd.StatusCode, key, value string) mcbp.Frame {
	frame := request.Reply(status)
	frame.Key, frame.Value = []byte(key), []byte(value)
	return frame
}

// inTurn answers with each status once, and then with the last for ever.
func inTurn(statuses ...memd.StatusCode) *fake.Session {
	return fake.Memcached(func(request *mcbp.Frame) []mcbp.Frame {
		status := statuses[0]
		statuses = statuses[min(1, len(statuses)-1):]
		return []mcbp.Frame{request.Reply(status)}
	})
}

func editing(edit func(*mcbp.Frame)) *fake.Session {
	return fake.Memcached(func(request *mcbp.Frame) []mcbp.Frame {
		response := request.Reply(memd.StatusSuccess)
		edit(&response)
		return []mcbp.Frame{response}
	})
}

func raw(act func(*fake.Session)) *fake.Session {
	session := &fake.Session{}
	session.Hear = func([]byte) { act(session) }
	return session
}

func TestABadAnswerHasAnErrorOfItsOwn(t *testing.T) {
	for name, test := range map[string]struct {
		server *fake.Session
		want   error
	}{
		"silence":        {raw(func(*fake.Session) {}), ErrTimeout},
		"a hang-up":      {raw((*fake.Session).Hangup), io.EOF},
		"no frame":       {raw(func(s *fake.Session) { s.Say([]byte("HTTP/1.1 400 Bad Request\r\n\r\n")) }), mcbp.ErrMalformed},
		"another opaque": {editing(func(f *mcbp.Frame) { f.Opaque++ }), ErrOutOfTurn},
		"another opcode": {editing(func(f *mcbp.Frame) { f.Opcode++ }), ErrOutOfTurn},
		"a request":      {editing(func(f *mcbp.Frame) { f.Magic = mcbp.Request }), ErrOutOfTurn},
	} {
		if _, err := connect(test.server, nil).Get(t.Context(), Address{Key: "k"}); !errors.Is(err, test.want) {
			t.Errorf("%s gave %v, want %v", name, err, test.want)
		}
	}
}

func TestOnlyWhatPassesIsTriedAgain(t *testing.T) {
	for name, test := range map[string]struct {
		statuses []memd.StatusCode
		want     memd.StatusCode
		refused  bool
	}{
		"not ready at first": {[]memd.StatusCode{memd.StatusTmpFail, memd.StatusOutOfMemory, memd.StatusBusy, memd.StatusNotMyVBucket, memd.StatusSuccess}, memd.StatusSuccess, false},
		"never ready":        {[]memd.StatusCode{memd.StatusTmpFail}, memd.StatusTmpFail, true},
		"an outcome":         {[]memd.StatusCode{memd.StatusKeyExists, memd.StatusSuccess}, memd.StatusKeyExists, false},
		"a refusal":          {[]memd.StatusCode{memd.StatusAccessError, memd.StatusSuccess}, memd.StatusAccessError, true},
	} {
		result, err := connect(inTurn(test.statuses...), nil).Set(t.Context(), Address{Key: "k"}, mcbp.Store{}, nil)
		refusal, refused := errors.AsType[*StatusError](err)
		if refused {
			result.Status = refusal.Status
		}
		if result.Status != test.want || refused != test.refused {
			t.Errorf("%s gave %+v and %v", name, result, err)
		}
	}
}

func TestAWaitEndsWithItsContext(t *testing.T) {
	ctx, interrupt := context.WithCancel(t.Context())
	if _, err := connect(raw(func(*fake.Session) { interrupt() }), nil).Get(ctx, Address{}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestKeysNameTheirCollectionOnlyIfThatWasGranted(t *testing.T) {
	for want, granted := range map[string][]memd.HelloFeature{"k": nil, "\x08k": {memd.FeatureCollections}} {
		client := connect(editing(func(f *mcbp.Frame) { f.Value = mcbp.AppendFeatures(nil, granted...) }), nil)
		must.Do(client.Open(t.Context(), Login{Features: []memd.HelloFeature{memd.FeatureCollections}}))
		if got := client.Request(memd.CmdGet, Address{Collection: 8, Key: "k"}).Key; string(got) != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestStatsAreReadUpToTheEmptyKey(t *testing.T) {
	server := fake.Memcached(func(r *mcbp.Frame) []mcbp.Frame {
		return []mcbp.Frame{reply(r, 0, "high", "7"), reply(r, 0, "state", "active"), reply(r, 0, "", "")}
	})
	stats := must.Get(connect(server, nil).Stats(t.Context(), "group"))
	if _, err := stats.Number("state"); err == nil || must.Get(stats.Number("high")) != 7 || !maps.Equal(stats, Stats{"high": "7", "state": "active"}) {
		t.Errorf("got %v and %v", stats, err)
	}
}

func TestAnEmptyFailoverLogIsAnError(t *testing.T) {
	if log, err := connect(inTurn(memd.StatusSuccess), nil).FailoverLog(t.Context(), 0); err == nil {
		t.Errorf("got %v", log)
	}
}

const password = "correct-horse"

// authenticating knows the password, and lists the mechanisms that it was asked to use.
func authenticating(offered string, used *[]string) *fake.Session {
	stored := must.Get(must.Get(scram.SHA256.NewClient("user", password, "")).GetStoredCredentialsWithError(scram.KeyFactors{Salt: "salt", Iters: 10}))
	conversation := must.Get(scram.SHA256.NewServer(func(string) (scram.StoredCredentials, error) { return stored, nil })).NewConversation()
	return fake.Memcached(func(request *mcbp.Frame) []mcbp.Frame {
		status, value := memd.StatusSuccess, ""
		switch request.Opcode {
		case memd.CmdSASLListMechs:
			value = offered
		case memd.CmdSASLAuth, memd.CmdSASLStep:
			if *used = slices.Compact(append(*used, string(request.Key))); string(request.Key) == "PLAIN" {
				break
			}
			var err error
			if value, err = conversation.Step(string(request.Value)); err != nil {
				status = memd.StatusAuthError
			} else if !conversation.Done() {
				status = memd.StatusAuthContinue
			}
		default:
		}
		return []mcbp.Frame{reply(request, status, "", value)}
	})
}

func TestALoginShowsItsPasswordOnlyWhereItWasToldTo(t *testing.T) {
	for name, test := range map[string]struct {
		login              Login
		offered, mechanism string
		fails              bool
	}{
		"the strongest SCRAM": {Login{Password: password}, "PLAIN SCRAM-SHA1 SCRAM-SHA256", "SCRAM-SHA256", false},
		"a wrong password":    {Login{Password: password + "!"}, "PLAIN SCRAM-SHA256", "SCRAM-SHA256", true},
		"no SCRAM":            {Login{Password: password}, "PLAIN", "", true},
		"plain on request":    {Login{Password: password, Plain: true}, "PLAIN", "PLAIN", false},
	} {
		var used []string
		var recorded transcript
		test.login.Username = "user"
		err := connect(authenticating(test.offered, &used), &recorded).Open(t.Context(), test.login)
		if (err != nil) != test.fails || strings.Join(used, " ") != test.mechanism {
			t.Errorf("%s used %v and gave %v", name, used, err)
		}
		if text := recorded.String(); !strings.Contains(text, test.mechanism) || strings.Contains(text, password) || strings.Contains(text, "n=user") {
			t.Errorf("%s was recorded as %q", name, text)
		}
	}
}
