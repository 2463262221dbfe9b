package results

import (
	"slices"
	"strings"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/conformance/jetstream"
)

// effects says what it means to a user that a rule is broken, the worst first.
var effects = []struct{ words, rules string }{
	{"loses messages", "no-lost-message no-over-purge no-early-removal"},
	{"loses changes", "latest-version-arrives winner-survives restart-loses-nothing backfill-delivers transient-failure-retried " +
		"resumes-from-a-true-position no-silent-purge consistent-snapshot"},
	{"crashes the server", "stays-alive"},
	{"stops a stream", "replicas-catch-up copies-catch-up keeps-serving stream-end-arrives snapshot-end-reached no-rollback-loop every-event-settles"},
	{"lets replicas differ", "replicas-agree"},
	{"revives messages", "no-resurrection"},
	{"gives messages the wrong sequence, or takes them for duplicates", "sequences-advance"},
	{"copies the wrong messages", "copies-match excluded-not-written no-needless-backfill arrives-unchanged"},
	{"holds deliveries back", "deliveries-arrive"},
	{"delivers the wrong messages", "deliveries-right consumer-limits-hold collection-filter"},
	{"delivers messages again", "acks-hold redelivery-waits key-once-per-snapshot"},
	{"keeps messages that should go", "limits-hold removals-happen"},
	{"leaves a request unanswered", "requests-answered one-response"},
	{"refuses a right request, or answers one wrongly", "correct-reply request-decision"},
	{"sends malformed data", "well-formed negotiated-format well-formed-exchange"},
	{"reports wrong counters", "counters-agree consumer-counters-agree changes-left-is-true counters-are-true"},
	{"reports wrong settings, times or markers", "settings-hold timestamps-hold markers-placed"},
}

// severity is lower for a worse effect.
func severity(rule string) int {
	_, name, _ := strings.Cut(rule, "/")
	for i, effect := range effects {
		if slices.Contains(strings.Fields(effect.rules), name) {
			return i
		}
	}
	return len(effects)
}

// Effect says in a few words what a server does that breaks a rule, such as
// "loses messages".
func Effect(rule string) string {
	if at := severity(rule); at < len(effects) {
		return effects[at].words
	}
	return "breaks " + rule
}

// conditions word the features of JetStream that decide whom a bug concerns.
var conditions = []struct{ feature, words string }{
	{"stream.replicas:3|stream.replicas:5|update.replicas:3|update.replicas:5|server.nodes:3|server.nodes:5", "a cluster"},
	{"server.sync-interval", "sync_interval: always"},
	{"stream.storage:memory", "memory storage"},
	{"stream.retention:interest|update.retention:interest", "interest retention"},
	{"stream.retention:workqueue", "a work queue"},
	{"stream.mirror", "a mirror"},
	{"stream.sources", "sources"},
	{"stream.kind:kv", "a key-value bucket"},
	{"stream.kind:object", "an object store"},
	{"stream.max-msgs|stream.max-msgs-per-subject|stream.max-bytes|update.max-msgs|update.max-msgs-per-subject|update.max-bytes", "limits"},
	{"stream.max-age|update.max-age|publish.ttl", "expiry"},
	{"stream.compression", "compression"},
	{"consumer", "a consumer"},
	{"update", "an update"},
	{"purge|publish.rollup", "a purge or rollup"},
	{"delete", "a delete"},
	{"stepdown", "a new leader"},
}

var faultWords = map[string]string{
	"crash": "a kill", "restart": "a restart", "stop": "a node that is down", "power-loss": "a power loss", "damage": "a damaged file",
	"start": "", "heal": "", "resume": "", "upgrade": "an upgrade",
}

// Trigger says what a scenario takes, such as "a cluster, a delete, a kill".
func Trigger(scenario *conformance.Scenario) string {
	if scenario.Protocol != jetstream.Protocol {
		return strings.Join(scenario.Shape(), ", ")
	}
	var words, faults []string
	for _, condition := range conditions {
		if scenario.Has(conformance.Shape{condition.feature}) {
			words = append(words, condition.words)
		}
	}
	for _, step := range scenario.Steps {
		fault, worded := faultWords[step.Verb()]
		if !worded && scenario.Protocol.RoleOf(step) == conformance.Fault {
			fault = "a " + step.Verb()
		}
		if fault != "" && !slices.Contains(faults, fault) {
			faults = append(faults, fault)
		}
	}
	if faults == nil {
		faults = []string{"no fault"}
	}
	return strings.Join(append(words, faults...), ", ")
}
