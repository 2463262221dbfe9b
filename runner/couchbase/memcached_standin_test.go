//go:build unix

package couchbase_test

import (
	"bytes"
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/sha512"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/couchbase/gocbcore/v10/memd"
	"github.com/xdg-go/scram"

	"github.com/conform/conform/internal/kv"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference"
)

// Under a name such as memcached_7.0_dcp-missed-stream-end, the test binary
// stands in for that release of memcached with those bugs. It does what a
// cluster manager asks for itself, and passes all else to the reference.
func init() {
	name := strings.Split(filepath.Base(os.Args[0]), "_")
	if name[0] != "memcached" {
		return
	}
	fmt.Println("starting")
	fmt.Println("CRITICAL", standInForMemcached(name[1], name[2:]))
	os.Exit(1)
}

// When these are written the stand-in crashes, is killed, or deletes no more buckets.
const fatalKey, killedKey, clingingKey = "fatal", "killed", "clinging"

// The first process to which this is written dies of an exception.
const onceKey = "once"

// When this is written, the stand-in counts no used memory and feels no pressure
// until it has been sent that many more bytes.
const driftingKey, driftBytes = "drifting", 3 << 20

type memcachedStandIn struct {
	*reference.Server
	scram *scram.Server
	// configs has each bucket's map, and created each of its collections.
	configs, created sync.Map
	clings           atomic.Bool
	drift            atomic.Int64
}

func standInForMemcached(version string, bugs []string) (err error) {
	var config struct {
		Interfaces []struct {
			Host string
			Port int
			IPv4 json.RawMessage
		}
	}
	if err := cmp.Or(notePID(), readJSON(os.Args[2], &config)); err != nil {
		return err
	}
	listen, isNew := config.Interfaces[0], version >= "7.6"
	if isNew && listen.IPv4[0] != '"' {
		return errors.New("type must be string, but is boolean")
	}
	s := &memcachedStandIn{}
	if s.scram, err = readPasswords(isNew); err != nil {
		return err
	}
	if s.Server, err = reference.Serve(reference.Options{Version: version, Bugs: bugs, VBuckets: 64}); err != nil {
		return err
	}
	listener, err := net.Listen("tcp", fmt.Sprint(listen.Host, ":", listen.Port))
	for err == nil {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			go s.serve(conn)
		}
	}
	return err
}

// notePID tells the test, beside the program, what has to be gone at the end.
func notePID() error {
	dir, err := os.Getwd()
	return cmp.Or(err, os.WriteFile(fmt.Sprint(os.Args[0], ".", os.Getpid()), []byte(dir), 0o600))
}

func readJSON(path string, into any) error {
	data, err := os.ReadFile(path)
	return cmp.Or(err, json.Unmarshal(data, into))
}

func readPasswords(isNew bool) (*scram.Server, error) {
	var file struct {
		Users []struct {
			SHA512 struct {
				H, S []byte
				I    int
			}
		}
		Conform struct {
			SHA512 struct {
				Salt       []byte
				Iterations int
				Hashes     []struct {
					Stored []byte `json:"stored_key"`
					Server []byte `json:"server_key"`
				}
			} `json:"scram-sha-512"`
		}
	}
	var keys scram.StoredCredentials
	switch err := readJSON(os.Getenv("CBSASL_PWFILE"), &file); {
	case err != nil:
		return nil, err
	case isNew && file.Users != nil:
		return nil, errors.New("@@version@@ attribute not found")
	case isNew:
		user := file.Conform.SHA512
		keys = scram.StoredCredentials{KeyFactors: scram.KeyFactors{Salt: string(user.Salt), Iters: user.Iterations}, StoredKey: user.Hashes[0].Stored, ServerKey: user.Hashes[0].Server}
	default:
		user := file.Users[0].SHA512
		sign := func(text string) []byte {
			mac := hmac.New(sha512.New, user.H)
			mac.Write([]byte(text))
			return mac.Sum(nil)
		}
		stored := sha512.Sum512(sign("Client Key"))
		keys = scram.StoredCredentials{KeyFactors: scram.KeyFactors{Salt: string(user.S), Iters: user.I}, StoredKey: stored[:], ServerKey: sign("Server Key")}
	}
	return scram.SHA512.NewServer(func(string) (scram.StoredCredentials, error) { return keys, nil })
}

type standInSession struct {
	*memcachedStandIn
	login  *scram.ServerConversation
	bucket string
}

func (s *memcachedStandIn) serve(client net.Conn) {
	defer func() { _ = client.Close() }()
	server, err := net.Dial("tcp", s.KVAddresses[0])
	if err != nil {
		return
	}
	upstream := kv.New(server, kv.Options{Clock: wire.RealTime{}, Timeout: patience})
	defer upstream.Close()
	if _, err := upstream.Do(context.Background(), mcbp.PlainLogin(s.Username, s.Password)); err != nil {
		return
	}
	_ = server.SetDeadline(time.Time{})
	// Each write is of whole frames, so the two writers cannot spoil each other's.
	go func() {
		defer func() { _ = client.Close() }()
		relayFrames(server, func(frame *mcbp.Frame) (io.Writer, []byte) { return client, frame.Raw })
	}()
	session := &standInSession{memcachedStandIn: s, login: s.scram.NewConversation()}
	relayFrames(client, func(request *mcbp.Frame) (io.Writer, []byte) {
		if reply := session.answer(request); reply != nil {
			return client, reply
		}
		return server, request.Raw
	})
}

func relayFrames(from io.Reader, route func(*mcbp.Frame) (io.Writer, []byte)) {
	for reader := mcbp.NewReader(from); ; {
		frame, err := reader.Next()
		if err != nil {
			return
		}
		to, data := route(frame)
		_, _ = to.Write(data)
	}
}

// answer returns nil for a request that is the reference's to answer.
func (s *standInSession) answer(request *mcbp.Frame) []byte {
	reply, key := request.Reply(memd.StatusSuccess), string(request.Key)
	var err error
	switch request.Opcode {
	case memd.CmdSASLAuth, memd.CmdSASLStep:
		var message string
		if message, err = s.login.Step(string(request.Value)); !s.login.Done() {
			reply.Status = memd.StatusAuthContinue
		}
		reply.Value = []byte(message)
	case mcbp.CmdCreateBucket:
		kind := "couchbase"
		if bytes.Contains(request.Value, []byte("bucket_type=ephemeral")) {
			kind = "ephemeral"
		}
		err = s.manage(http.MethodPost, "?ramQuotaMB=100&bucketType="+kind+"&name="+key)
	case mcbp.CmdDeleteBucket:
		if s.clings.Load() {
			return []byte{}
		}
		err = s.manage(http.MethodDelete, "/"+key)
	case mcbp.CmdSetVBucket:
		if bytes.Equal(request.Extras, mcbp.Uint32(mcbp.VBucketReplica)) {
			err = s.VBucket(s.bucket, request.VBucket).Failover(0)
		}
	case mcbp.CmdCompact:
		err = s.VBucket(s.bucket, request.VBucket).Purge()
	case mcbp.CmdSetManifest:
		err = s.createCollections(request.Value)
	case mcbp.CmdSetClusterConfig:
		s.configs.Store(s.bucket, bytes.Clone(request.Value))
	case memd.CmdGetClusterConfig:
		config, _ := s.configs.Load(s.bucket)
		reply.Value, _ = config.([]byte)
	default:
		return s.watch(request, key)
	}
	if err != nil {
		reply.Status = memd.StatusInvalidArgs
	}
	return reply.Append(nil)
}

func (s *standInSession) watch(request *mcbp.Frame, key string) []byte {
	stats := map[string][2]string{"warmup": {"ep_warmup_thread", "complete"}, "config": {"ep_chk_remover_stime", "5"}}
	drifted := s.drift.Load() > 0
	if drifted {
		stats[""] = [2]string{"mem_used", "0"}
	}
	switch stat, ours := stats[key]; {
	case request.Opcode == memd.CmdSelectBucket:
		s.bucket = key
	case request.Opcode == memd.CmdSet && strings.Contains(key, fatalKey):
		fmt.Println("CRITICAL caught an exception")
		os.Exit(134)
	case request.Opcode == memd.CmdSet && strings.Contains(key, onceKey) && os.Mkdir(os.Args[0]+"-died", 0o700) == nil:
		fmt.Println("terminate called after throwing\n  what():  the seqno did not rise")
		os.Exit(134)
	case request.Opcode == memd.CmdSet && strings.Contains(key, killedKey):
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	case request.Opcode == memd.CmdSet && strings.Contains(key, clingingKey):
		s.clings.Store(true)
	case request.Opcode == memd.CmdSet && strings.Contains(key, driftingKey):
		s.drift.Store(driftBytes)
	case request.Opcode == memd.CmdSet && drifted && strings.Contains(key, "weight"):
		s.drift.Add(-int64(len(request.Value)))
	case request.Opcode == mcbp.CmdSetParam && drifted:
		return new(request.Reply(memd.StatusSuccess)).Append(nil)
	case request.Opcode == memd.CmdDcpOpenConnection && strings.HasPrefix(key, "replica-"):
		return new(request.Reply(memd.StatusNotSupported)).Append(nil)
	case request.Opcode == memd.CmdStat && ours:
		entry, end := request.Reply(memd.StatusSuccess), request.Reply(memd.StatusSuccess)
		entry.Key, entry.Value = []byte(stat[0]), []byte(stat[1])
		return end.Append(entry.Append(nil))
	}
	return nil
}

func (s *standInSession) createCollections(manifest []byte) error {
	var wanted struct {
		Scopes []struct{ Collections []struct{ Name string } }
	}
	err := json.Unmarshal(manifest, &wanted)
	for _, collection := range wanted.Scopes[0].Collections[1:] {
		if _, exists := s.created.LoadOrStore(s.bucket+"."+collection.Name, true); !exists && err == nil {
			_, err = s.CreateCollection(s.bucket, collection.Name)
		}
	}
	return err
}

func (s *memcachedStandIn) manage(method, path string) error {
	request, err := http.NewRequest(method, s.ManagementURL+"/pools/default/buckets"+path, nil)
	if err != nil {
		return err
	}
	request.SetBasicAuth(s.Username, s.Password)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	if err := response.Body.Close(); err != nil || response.StatusCode < http.StatusMultipleChoices {
		return err
	}
	return errors.New(response.Status)
}
