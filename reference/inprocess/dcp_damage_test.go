package inprocess

import (
	"slices"
	"testing"

	"github.com/couchbase/gocbcore/v10/memd"

	"github.com/conform/conform/conformance"
	driver "github.com/conform/conform/driver/dcp"
	"github.com/conform/conform/internal/mcbp"
	"github.com/conform/conform/internal/wire"
	"github.com/conform/conform/reference/internal/bucket"
)

// everyMessage has the producer send each kind of message.
const everyMessage = `create-collection a
set a/k size=40
set a/gone
delete a/gone
expire a/old
set other
evict
connect stream-ids=true expirations=true snappy=true xattrs=true oso=advanced purge-markers=true end-on-close=true buffer=150
stream some filter=a
stream all to=high
read
set a/late
read
close some`

// damaged is a session whose frames pass through a function.
type damaged struct {
	wire.Session
	damage func(*mcbp.Frame) (sent []byte, hangUp bool)
	split  mcbp.Splitter
	out    []byte
	hungUp bool
}

func (d *damaged) Ended() bool { return d.hungUp || d.Session.Ended() }

func (d *damaged) Drain(p []byte) int {
	for len(d.out) == 0 && !d.hungUp {
		if frame, _ := d.split.Next(); frame != nil {
			d.out, d.hungUp = d.damage(frame)
			continue
		}
		n := d.Session.Drain(p)
		if n == 0 {
			return 0
		}
		d.split.Feed(p[:n])
	}
	n := copy(p, d.out)
	d.out = d.out[n:]
	return n
}

// damageNth plays a scenario and damages the nth of the server's frames that
// match. It returns that frame as it was, or nil if there were fewer.
func damageNth(t *testing.T, scenario *conformance.Scenario, n int, matches func(*mcbp.Frame) bool, damage func([]byte) ([]byte, bool)) (victim []byte, _ conformance.Judgement, _ error) {
	t.Helper()
	pass := func(frame *mcbp.Frame) ([]byte, bool) {
		if matches(frame) {
			if n--; n == -1 {
				victim = slices.Clone(frame.Raw)
				return damage(slices.Clone(frame.Raw))
			}
		}
		return slices.Clone(frame.Raw), false
	}
	history, err := dcpTrial{version: bucket.Newest, alter: func(site *driver.Site, vbucket soleVBucket) {
		site.Target = redialed{vbucket, func() wire.Session { return &damaged{Session: vbucket.node.Trusted(), damage: pass} }}
	}}.play(t, scenario)
	return victim, history.Judge(nil), err
}

func isDocument(frame *mcbp.Frame) bool {
	return mcbp.IsEvent(frame.Opcode) && frame.Opcode != memd.CmdDcpSeqNoAdvanced && frame.Opcode != memd.CmdDcpEvent
}

func isStreamTraffic(frame *mcbp.Frame) bool {
	return !frame.Magic.IsResponse() || frame.Opcode == memd.CmdDcpStreamReq || frame.Opcode == memd.CmdDcpCloseStream
}

func TestDamagedFramesAreFindings(t *testing.T) {
	everyFrame := func(*mcbp.Frame) bool { return true }
	for name, test := range map[string]struct {
		matches func(*mcbp.Frame) bool
		damage  func([]byte) ([]byte, bool)
	}{
		"nonsense":    {everyFrame, func([]byte) ([]byte, bool) { return []byte("HTTP/1.1 400 Bad Request\r\n\r\n"), false }},
		"oversized":   {everyFrame, func(raw []byte) ([]byte, bool) { raw[8] = 0xff; return raw, false }},
		"misdirected": {everyFrame, func(raw []byte) ([]byte, bool) { raw[12] = 0xff; return raw, false }},
		"truncated":   {isStreamTraffic, func(raw []byte) ([]byte, bool) { return raw[:len(raw)-1], true }},
		"hung up":     {isStreamTraffic, func([]byte) ([]byte, bool) { return nil, true }},
		"lost":        {isDocument, func([]byte) ([]byte, bool) { return nil, false }},
		"repeated":    {isDocument, func(raw []byte) ([]byte, bool) { return append(raw, raw...), false }},
	} {
		t.Run(name, func(t *testing.T) {
			scenario, findings := parseDCP(t, everyMessage), 0
			for n := 0; ; n++ {
				victim, judgement, err := damageNth(t, scenario, n, test.matches, test.damage)
				switch {
				case victim == nil && findings == 0:
					t.Fatal("nothing was found")
				case victim == nil:
					return
				case judgement.Verdict == conformance.Fail && err == nil:
					findings++
				case findings == 0 && err != nil:
					// Before the first step, the server is just not one that can be tested.
				default:
					t.Errorf("frame %d, %s: %v %+v", n, mcbp.Describe(victim), err, judgement)
				}
			}
		})
	}
}
