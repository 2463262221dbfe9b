package nats

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/nats-io/nats-server/v2/conf"

	"github.com/conform/conform/internal/lines"
)

// configFile is an operator's own configuration of nats-server.
type configFile struct {
	path string
	// user, password and token are a way in that the file shows.
	user, password, token string
	secrets               []string
}

// block is a part of such a file. The parser gives its values as they are written:
// strings, numbers, booleans, times, lists and blocks.
type block map[string]any

var (
	// outsideKeys would have the kit's servers use the operator's ports and files,
	// or join the operator's other servers.
	outsideKeys = []string{
		"listen", "host", "net", "port", "server_name", "client_advertise", "cluster", "gateway", "leafnodes", "leaf", "websocket", "ws", "mqtt",
		"http", "https", "http_port", "monitor_port", "https_port", "http_base_path", "prof_port",
		"log_file", "logfile", "pid_file", "pidfile", "ports_file_dir", "syslog", "remote_syslog", "store_dir", "storedir", "ocsp", "ocsp_cache",
	}
	// With a unique_tag, nodes that share one file could hold no replicated stream.
	outsideJetStreamKeys = []string{"store_dir", "storedir", "store", "enable", "enabled", "unique_tag", "extension_hint"}
	// The kit has no client certificate for its own servers.
	outsideTLSKeys = []string{"verify", "ocsp_peer", "pinned_certs"}
	secretKey      = regexp.MustCompile(`(?i)^(pass|password|token|key|ek|encryption_key|prev_key|prev_ek|prev_encryption_key|seed|pin|default_sentinel)$`)
	// parserQuote is where an error of the parser may repeat a piece of the file.
	parserQuote = regexp.MustCompile(`(Unexpected|Expected|Invalid|but got)\b.*`)
)

// readConfig turns a file, with its includes and variables, into settings.
func readConfig(path string) (settings, error) {
	parsed, err := parseConfig(path)
	if err != nil {
		return nil, err
	}
	file := &configFile{path: path}
	top := block{}
	for key, value := range file.plain(parsed, "").(block) {
		top[strings.ToLower(key)] = value
	}
	if err := top.vet(); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	file.findLogin(top)
	if tls, ok := top["tls"].(block); ok {
		top["tls"] = tls.without(outsideTLSKeys)
	}
	// The first makes the file known even if it sets nothing.
	all := settings{{key: "logtime", value: "true", file: file}}
	add := func(b block, inJetStream bool) {
		for _, key := range slices.Sorted(maps.Keys(b)) {
			all = append(all, setting{key: strings.ToLower(key), value: written(b[key]), inJetStream: inJetStream, file: file})
		}
	}
	add(top.without(append(slices.Clip(outsideKeys), "jetstream", "logtime")), false)
	add(top.block("jetstream").without(outsideJetStreamKeys), true)
	return all, nil
}

func parseConfig(path string) (map[string]any, error) {
	data, err := lines.ReadFile(path)
	if err != nil {
		return nil, err
	}
	if strings.HasPrefix(string(data), "\xef\xbb\xbf") || slices.Contains(data, 0) {
		return nil, fmt.Errorf("%s: nats-server reads only UTF-8 with no byte order mark; save the file so", path)
	}
	parsed, err := conf.ParseFileWithChecks(path)
	if err != nil {
		return nil, fmt.Errorf("%s: %s", path, parserQuote.ReplaceAllString(err.Error(), "not valid configuration"))
	}
	return parsed, nil
}

// token is what the parser wraps each value in.
type token interface {
	Value() any
	IsUsedVariable() bool
}

// plain unwraps a value, makes its paths absolute and notes its secrets. It leaves
// out the variables, which the server takes only where they are used.
func (f *configFile) plain(value any, key string) any {
	switch value := value.(type) {
	case token:
		return f.plain(value.Value(), key)
	case map[string]any:
		b := block{}
		for key, each := range value {
			unwrapped := f.plain(each, key)
			if t, ok := each.(token); !ok || !t.IsUsedVariable() {
				b[key] = unwrapped
			}
		}
		return b
	case []any:
		list := make([]any, len(value))
		for i, each := range value {
			list[i] = f.plain(each, key)
		}
		return list
	case string:
		if key = strings.ToLower(key); secretKey.MatchString(key) {
			f.secrets = append(f.secrets, value)
		} else if strings.HasSuffix(key, "_file") || key == "operator" || key == "operators" {
			return f.locate(value)
		}
	}
	return value
}

// locate looks where the server would, in the current folder, and then beside the file.
func (f *configFile) locate(name string) string {
	for _, candidate := range []string{name, filepath.Join(filepath.Dir(f.path), name)} {
		if _, err := os.Stat(candidate); err == nil {
			absolute, _ := filepath.Abs(candidate)
			return cmp.Or(absolute, name)
		}
	}
	return name
}

func (b block) get(keys ...string) any {
	for _, key := range slices.Sorted(maps.Keys(b)) {
		if slices.Contains(keys, strings.ToLower(key)) {
			return b[key]
		}
	}
	return nil
}

func (b block) block(keys ...string) block {
	inner, _ := b.get(keys...).(block)
	return inner
}

func (b block) text(keys ...string) string {
	text, _ := b.get(keys...).(string)
	return text
}

func (b block) without(keys []string) block {
	rest := maps.Clone(b)
	maps.DeleteFunc(rest, func(key string, _ any) bool { return slices.Contains(keys, strings.ToLower(key)) })
	return rest
}

func (b block) vet() error {
	const running = "; test a running server, with --target nats://HOST"
	resolver := b.get("resolver", "account_resolver", "accounts_resolver")
	switch name, _ := resolver.(string); {
	case resolver != nil && !strings.EqualFold(name, "memory") && !strings.EqualFold(name, "mem"):
		return errors.New("its resolver would have the kit's servers use your folder or your account server; use MEMORY with resolver_preload, or" + running[1:])
	case b.block("jetstream").get("tpm") != nil:
		return errors.New("its tpm block would have the kit's servers use your key file" + running)
	case b.block("tls").get("verify_and_map") == true:
		return errors.New("with verify_and_map, a user is a client certificate, which the kit does not present to its own servers" + running)
	}
	return nil
}

// findLogin prefers a user with no limits on its permissions. With accounts, it must
// be of one that has JetStream.
func (f *configFile) findLogin(top block) {
	var users []block
	collect := func(holder block) {
		list, _ := holder.get("users").([]any)
		for _, each := range list {
			if user, ok := each.(block); ok {
				users = append(users, user)
			}
		}
	}
	accounts, authorization := top.block("accounts"), top.block("authorization")
	for _, name := range slices.Sorted(maps.Keys(accounts)) {
		account, _ := accounts[name].(block)
		if on := account.get("jetstream"); on != nil && on != false && !strings.HasPrefix(strings.ToLower(account.text("jetstream")), "disable") {
			collect(account)
		}
	}
	users = append(users, authorization)
	collect(authorization)
	isPlain := func(secret string) bool { return secret != "" && !strings.HasPrefix(secret, "$2") }
	if token := authorization.text("token"); isPlain(token) {
		f.token = token
	}
	for _, limited := range []bool{false, true} {
		for _, user := range users {
			if password := user.text("pass", "password"); isPlain(password) && (user.get("permission", "permissions", "authorization") != nil) == limited {
				f.user, f.password = user.text("user", "username"), password
				return
			}
		}
	}
}

var escapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`, "\r", `\r`, "\t", `\t`)

// written puts a value on one line, as the server reads it.
func written(value any) string {
	var parts []string
	switch value := value.(type) {
	case string:
		return `"` + escapes.Replace(value) + `"`
	case time.Time:
		return value.UTC().Format(time.RFC3339)
	case []any:
		for _, each := range value {
			parts = append(parts, written(each))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case block:
		for _, key := range slices.Sorted(maps.Keys(value)) {
			parts = append(parts, written(key)+": "+written(value[key]))
		}
		return "{" + strings.Join(parts, ", ") + "}"
	}
	return fmt.Sprint(value)
}

// logIn fills in the file's own login, unless the environment has given one.
func (f *configFile) logIn(gate *endpoint) error {
	if gate.user+gate.token != "" {
		return nil
	}
	if creds := os.Getenv("NATS_CREDS"); creds != "" {
		return gate.loadCreds(creds)
	}
	gate.user, gate.password, gate.token = f.user, f.password, f.token
	return nil
}
