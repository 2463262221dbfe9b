package memcached

import (
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha512"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"

	"github.com/xdg-go/scram"
)

const (
	configFile   = "memcached.json"
	passwordFile = "passwords.json"
	accessFile   = "rbac.json"
	errorMapDir  = "error_maps"

	// The password is random and short-lived, and a campaign logs in all the time.
	scramIterations = 10
)

// Every release ignores the keys that it does not know. With no file named, the
// log goes to the output. With no threshold, every command is logged as slow.
const configTemplate = `{
"interfaces": [{"host": "127.0.0.1", "port": %d, %s, "maxconn": 4000}],
"max_connections": 4000, "system_connections": 1000, "connection_idle_time": 0,
"root": %s, "rbac_file": %s, "error_maps_dir": %s,
"breakpad": {"enabled": false}, "logger": {"console": true},
"opcode_attributes_override": {"version": 1, "default": {"slow": "30 s"}},
"xattr_enabled": true, "datatype_json": true, "datatype_snappy": true
}`

const rights = `{"buckets": {"*": ["all"]}, "privileges": ["all"], "domain": "local"}`

// The kit reads no error map. With one of its own, a memcached that has been
// moved or was never installed starts too.
const errorMapTemplate = `{"version": %d, "revision": 1, "errors": {"0": {"name": "SUCCESS", "desc": "Success", "attrs": ["success"]}}}`

func (n *Node) path(name string) string { return filepath.Join(n.dir, name) }

func (n *Node) writeConfig(d dialect) error {
	passwords, err := d.passwords(n.Password, rand.Text())
	if err != nil {
		return err
	}
	write := func(name, content string) error { return os.WriteFile(n.path(name), []byte(content), 0o600) }
	return errors.Join(
		write(configFile, fmt.Sprintf(configTemplate, n.kv.Number(), d.onlyIPv4, strconv.Quote(n.dir), strconv.Quote(n.path(accessFile)), strconv.Quote(n.path(errorMapDir)))),
		write(passwordFile, passwords),
		write(accessFile, fmt.Sprintf(`{%q: %[3]s, %[2]q: %[3]s}`, Username, ManagerName, rights)),
		os.MkdirAll(n.path(errorMapDir), 0o700),
		write(filepath.Join(errorMapDir, "error_map_v1.json"), fmt.Sprintf(errorMapTemplate, 1)),
		write(filepath.Join(errorMapDir, "error_map_v2.json"), fmt.Sprintf(errorMapTemplate, 2)),
	)
}

// dialect is what differs between releases in the files that they start from.
type dialect struct {
	onlyIPv4 string
	// passwords writes a file that admits both users by SCRAM.
	passwords func(password, salt string) (string, error)
}

// dialects are those up to 7.0, of 7.1 and 7.2, and from 7.6.
var dialects = []dialect{
	{`"ipv4": true, "ipv6": false`, oldPasswords},
	{`"ipv4": "required", "ipv6": "off"`, oldPasswords},
	{`"ipv4": "required", "ipv6": "off"`, newPasswords},
}

// tooOldADialect matches what a build says of one as it exits.
var tooOldADialect = regexp.MustCompile(`must be (a )?string|@@version@@`)

var encode = base64.StdEncoding.EncodeToString

func oldPasswords(password, salt string) (string, error) {
	salted, err := pbkdf2.Key(sha512.New, password, []byte(salt), scramIterations, sha512.Size)
	entry := fmt.Sprintf(`"sha512": {"h": %q, "s": %q, "i": %d}`, encode(salted), encode([]byte(salt)), scramIterations)
	return fmt.Sprintf(`{"users": [{"n": %q, %[3]s}, {"n": %[2]q, %[3]s}]}`, Username, ManagerName, entry), err
}

// The hash for PLAIN has to be there, and matches no password.
func newPasswords(password, salt string) (string, error) {
	client, err := scram.SHA512.NewClientUnprepped(Username, password, "")
	if err != nil {
		return "", err
	}
	keys, err := client.GetStoredCredentialsWithError(scram.KeyFactors{Salt: salt, Iters: scramIterations})
	entry := fmt.Sprintf(`{"hash": {"algorithm": "SHA-1", "salt": %[1]q, "hashes": [%[1]q]},
"scram-sha-512": {"salt": %[1]q, "iterations": %d, "hashes": [{"stored_key": %q, "server_key": %q}]}}`,
		encode([]byte(salt)), scramIterations, encode(keys.StoredKey), encode(keys.ServerKey))
	return fmt.Sprintf(`{"@@version@@": 2, %q: %[3]s, %[2]q: %[3]s}`, Username, ManagerName, entry), err
}
