package nats

import (
	"crypto/tls"
	"fmt"
	"regexp"
	"slices"
	"strings"

	driver "github.com/conform/conform/driver/jetstream"
	"github.com/conform/conform/internal/secret"
	"github.com/conform/conform/internal/text"
)

// setting is one line of a server's configuration.
type setting struct {
	key, value  string
	inJetStream bool
	// file is nil for a setting that was given by itself.
	file *configFile
}

type settings []setting

var (
	settingSyntax = regexp.MustCompile(`^\s*((?i:jetstream\.)?)([\w-]+)\s*(?:[:=]\s*(\S[^\n\r]*)|(\{[^\n\r]*))$`)
	// jetStreamKeys go into the jetstream block with no prefix.
	jetStreamKeys = []string{"sync_interval", "sync", "max_file_store", "max_file", "max_memory_store", "max_mem_store", "max_mem", "limits", "domain", "max_outstanding_catchup", "cipher", "key", "strict"}
	// listenerKeys are the blocks that open a port, which no scenario uses.
	listenerKeys = []string{"leafnodes", "leaf", "websocket", "ws", "mqtt"}
	listenerPort = regexp.MustCompile(`(?i)\b(port|listen)(\s*[:=]\s*|\s+)("[^"]*"|'[^']*'|[^\s,;}]+)`)
	storageLimit = regexp.MustCompile(`(?i)mem|file|store|disk|max_bytes|resolver`)
	// kitKeys keep the servers on loopback and in the kit's own folder.
	kitKeys = []string{"listen", "host", "net", "port", "server_name", "cluster", "jetstream", "store_dir", "storedir", "store"}
)

func parseSettings(given []string) (parsed settings, err error) {
	for _, line := range given {
		parts := settingSyntax.FindStringSubmatch(line)
		if parts == nil {
			return nil, fmt.Errorf("the server setting %q is not one line of the form KEY: VALUE", text.Clip(secret.SettingName(line), 40))
		}
		key := strings.ReplaceAll(strings.ToLower(parts[2]), "-", "_")
		if key == "include" {
			included, err := readConfig(parts[3])
			if err != nil {
				return nil, err
			}
			parsed = append(parsed, included...)
			continue
		}
		if slices.Contains(kitKeys, key) {
			return nil, fmt.Errorf("the server setting %s is one that the kit makes itself", key)
		}
		parsed = append(parsed, setting{key: key, value: parts[3] + parts[4], inJetStream: parts[1] != "" || slices.Contains(jetStreamKeys, key)})
	}
	return parsed, nil
}

// with adds what a scenario asks for, in place of what the user did.
func (s settings) with(setup driver.Setup) settings {
	if !setup.SyncAlways {
		return s
	}
	others := slices.DeleteFunc(slices.Clone(s), func(s setting) bool { return s.key == "sync_interval" || s.key == "sync" })
	return append(others, setting{key: "sync_interval", value: "always", inJetStream: true})
}

func (s settings) syncAlways() bool {
	return slices.ContainsFunc(s, func(s setting) bool {
		return (s.key == "sync_interval" || s.key == "sync") && strings.Contains(strings.ToLower(s.value), "always")
	})
}

func (s settings) block(inJetStream bool) string {
	var lines strings.Builder
	for _, each := range s {
		if each.inJetStream == inJetStream {
			lines.WriteString(each.key + ": " + each.onFreePort() + "\n")
		}
	}
	return lines.String()
}

// onFreePort lets many servers with one setting run side by side.
func (s setting) onFreePort() string {
	if !slices.Contains(listenerKeys, s.key) {
		return s.value
	}
	return listenerPort.ReplaceAllString(s.value, `listen: "127.0.0.1:-1"`)
}

func (s settings) limitStorage() bool {
	return slices.ContainsFunc(s, func(s setting) bool { return storageLimit.MatchString(s.key + " " + s.value) })
}

// gate sends the environment's credentials only to servers that are set to want
// some, since they may be meant for another target.
func (s settings) gate() (*endpoint, error) {
	has := func(keys ...string) bool {
		return slices.ContainsFunc(s, func(s setting) bool { return slices.Contains(keys, s.key) })
	}
	gate := &endpoint{}
	var err error
	if has("authorization", "accounts", "operator", "operators") && !has("no_auth_user") {
		if gate = newLogin(); s[0].file != nil {
			err = s[0].file.logIn(gate)
		}
	}
	if !has("tls") {
		gate.order.Store(greetsFirst)
	}
	gate.tls = &tls.Config{InsecureSkipVerify: true} //nolint:gosec // The server is the kit's own child, on loopback.
	return gate, err
}

// flags leaves secrets out, since they end up in reports.
func (s settings) flags() (words []string) {
	for _, each := range s {
		if each.file != nil {
			if !slices.Contains(words, each.file.path) {
				words = append(words, "--server-config", each.file.path)
			}
			continue
		}
		each.value, _ = secret.Setting(each.key, each.value)
		if each.inJetStream && !slices.Contains(jetStreamKeys, each.key) {
			each.key = "jetstream." + each.key
		}
		words = append(words, "--server-setting", each.key+": "+each.value)
	}
	return words
}

// secrets are the words that a server must not be quoted on.
func (s settings) secrets() (words []string) {
	for _, each := range s {
		_, hidden := secret.Setting(each.key, each.value)
		if each.file != nil {
			hidden = each.file.secrets
		}
		words = append(words, hidden...)
	}
	return slices.Compact(slices.Sorted(slices.Values(words)))
}
