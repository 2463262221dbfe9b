package xdcr

import (
	"encoding/json"
	"errors"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

const (
	transactionXattr = "txn"
	syncXattr        = "_sync"
)

var (
	keyTerm    = regexp.MustCompile(`^\s*REGEXP_CONTAINS\(\s*META\(\)\.id\s*,\s*(?:"([^"]*)"|'([^']*)')\s*\)\s*`)
	existsTerm = regexp.MustCompile(`^\s*EXISTS\(\s*(META\(\)\.xattrs\.)?(\w+)\s*\)\s*`)

	errExpression = errors.New(`the reference understands only REGEXP_CONTAINS(META().id, "pattern"), EXISTS(field) and EXISTS(META().xattrs.name), joined by AND`)
)

// expression has the terms that a document must all meet.
type expression []func(*document) bool

func parseExpression(text string) (terms expression, err error) {
	for text != "" {
		if len(terms) > 0 {
			rest, joined := strings.CutPrefix(text, "AND")
			if !joined {
				return nil, errExpression
			}
			text = rest
		}
		if match := keyTerm.FindStringSubmatch(text); match != nil {
			pattern, err := regexp.Compile(match[1] + match[2])
			if err != nil {
				return nil, err
			}
			terms, text = append(terms, func(doc *document) bool { return pattern.MatchString(doc.key) }), text[len(match[0]):]
		} else if match = existsTerm.FindStringSubmatch(text); match != nil {
			terms, text = append(terms, exists(match[2], match[1] != "")), text[len(match[0]):]
		} else {
			return nil, errExpression
		}
	}
	return terms, nil
}

// exists lets a tombstone pass, which has nothing to look at.
func exists(name string, isXattr bool) func(*document) bool {
	return func(doc *document) bool {
		if doc.deleted || isXattr {
			return doc.deleted || doc.xattr(name) != ""
		}
		return decodeOptional[map[string]json.RawMessage](doc.body)[name] != nil
	}
}

func (e expression) drops(doc *document) bool {
	return slices.ContainsFunc(e, func(meets func(*document) bool) bool { return !meets(doc) })
}

// misreads reports whether a sound body is taken for invalid JSON.
func (r *Replication) misreads(doc *document) bool {
	if r.Knobs.Has(trailingSpaceDropped) && doc.endsInSpace() {
		return doc.hasXattrs && doc.compressed || strings.Contains(r.settings.FilterExpression, "EXISTS(")
	}
	return r.Knobs.Has(scalarWithXattrsDropped) && doc.hasXattrs && doc.isScalar()
}

// filter reports whether a document is to be dropped, and the most exact of the
// counters that say why.
func (r *Replication) filter(doc *document) (why Stat, dropped bool) {
	s := &r.settings
	switch {
	case doc.expired && s.FilterExpiration:
		return ExpiryFiltered, true
	case doc.deleted && !doc.expired && s.FilterDeletion:
		return DeletionFiltered, true
	case s.FilterBinary && !doc.isJSON && (!doc.deleted || r.Knobs.Has(binaryFilterDropsDeletes)):
		return BinaryFiltered, true
	}
	return DocsFiltered, isTransactionRecord(doc.key) || s.Mobile && isSyncRecord(doc.key) || r.expression.drops(doc)
}

// isTransactionRecord is true of _txn:atr-VBUCKET-#HEX and the clients' record.
func isTransactionRecord(key string) bool {
	attempt, isAttempt := strings.CutPrefix(key, "_txn:atr-")
	if !isAttempt {
		return key == "_txn:client-record"
	}
	number, id, _ := strings.Cut(attempt, "-#")
	vbucket, err := strconv.ParseUint(number, 10, 10)
	return err == nil && strconv.FormatUint(vbucket, 10) == number && id != "" && strings.Trim(id, "0123456789abcdef") == ""
}

// isSyncRecord is true of Sync Gateway's own documents, but not of attachments.
func isSyncRecord(key string) bool {
	return strings.HasPrefix(key, "_sync:") && !strings.HasPrefix(key, "_sync:att")
}
