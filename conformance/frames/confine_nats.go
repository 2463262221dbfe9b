package frames

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/conform/conform/internal/natswire"
	"github.com/conform/conform/internal/text"
)

const longestEcho = 60

var (
	// These endpoints act on the stream that their subject names, and no other.
	plainEndpoints = []string{
		natswire.APIStreamInfo, natswire.APIStreamPurge, natswire.APIStreamDelete, natswire.APIStepDown, natswire.APIMessageGet,
		natswire.APIMessageDelete, natswire.APIDirectGet, natswire.APIConsumerInfo, natswire.APIConsumerNext, natswire.APIConsumerDelete,
	}
	// The bodies of these can name subjects and streams to read from or write to.
	configEndpoints = []string{natswire.APIStreamCreate, natswire.APIStreamUpdate, natswire.APIConsumerCreate}
	// keywordFields hold a word that names no subject or stream.
	keywordFields = []string{"storage", "discard", "deliver_policy", "ack_policy"}
	// These headers send a report to any subject, or speak for another client.
	farReachingHeaders = []string{"nats-trace", "nats-request-info"}
)

// confinedNATS does not rely on lengths, which a server may read otherwise than
// the kit does. Every operation starts a line, so it takes each line for one.
func confinedNATS(data []byte) error {
	lowered := string(bytes.ToLower(data))
	if slices.ContainsFunc(farReachingHeaders, func(name string) bool { return strings.Contains(lowered, name) }) {
		return errors.New("a header that traces or impersonates")
	}
	configures := false
	for line := range strings.Lines(string(data)) {
		words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' || r == '\t' || r == '\r' || r == '\n' })
		// The kit hangs up after an unfinished line, so that one never counts.
		if len(words) < 2 || !strings.HasSuffix(line, "\n") {
			continue
		}
		if err := confinedLine(strings.ToUpper(words[0]), words[1], words[2:]); err != nil {
			return err
		}
		configures = configures || isEndpoint(configEndpoints, words[1])
	}
	for at, c := range data {
		if configures && c == '{' {
			if err := confinedJSON(json.NewDecoder(bytes.NewReader(data[at:])), ""); err != nil && !errors.Is(err, errNotJSON) {
				return err
			}
		}
	}
	return nil
}

func confinedLine(verb, subject string, rest []string) error {
	sizes, publishes := map[string]int{"PUB": 1, "HPUB": 2}[verb]
	switch {
	case verb == "SUB" && !isUnder(Inbox, subject) && !isUnder(Stream, subject):
		return foreign(subject)
	case publishes && !isUnder(Stream, subject) && !isEndpoint(plainEndpoints, subject) && !isEndpoint(configEndpoints, subject):
		return foreign(subject)
	case publishes && len(rest) > sizes && !isUnder(Inbox, rest[0]):
		return foreign(rest[0])
	}
	return nil
}

func foreign(name string) error { return fmt.Errorf("%q is not its own", text.Clip(name, longestEcho)) }

func isUnder(root, subject string) bool {
	return subject == root || strings.HasPrefix(subject, root+".")
}

func isEndpoint(endpoints []string, subject string) bool {
	return slices.ContainsFunc(endpoints, func(endpoint string) bool { return isUnder(endpoint+Stream, subject) })
}

var errNotJSON = errors.New("not JSON")

// confinedJSON reads the value of a field, and refuses any string in it that
// could name someone else's subject or stream.
func confinedJSON(decoder *json.Decoder, field string) error {
	decoder.UseNumber()
	token, err := decoder.Token()
	if err != nil {
		return errNotJSON
	}
	if name, ok := token.(string); ok && name != "" && !isUnder(Stream, name) && !isUnder(Inbox, name) && !slices.Contains(keywordFields, field) {
		return foreign(name)
	}
	if token != json.Delim('{') && token != json.Delim('[') {
		return nil
	}
	for decoder.More() {
		if token == json.Delim('{') {
			key, err := decoder.Token()
			if err != nil {
				return errNotJSON
			}
			field, _ = key.(string)
		}
		if err := confinedJSON(decoder, field); err != nil {
			return err
		}
	}
	if _, err := decoder.Token(); err != nil {
		return errNotJSON
	}
	return nil
}
