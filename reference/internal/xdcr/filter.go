package xdcr

import (
	"errors"
	"regexp"
	"strings"
)

const (
	transactionXattr = "txn"
	syncXattr        = "_sync"
)

var expressionForm = regexp.MustCompile(`^\s*REGEXP_CONTAINS\(\s*META\(\)\.id\s*,\s*(?:"([^"]*)"|'([^']*)')\s*\)\s*$`)

// parseExpression returns nil for an empty expression.
func parseExpression(expression string) (*regexp.Regexp, error) {
	if expression == "" {
		return nil, nil
	}
	match := expressionForm.FindStringSubmatch(expression)
	if match == nil {
		return nil, errors.New(`the reference understands only REGEXP_CONTAINS(META().id, "pattern")`)
	}
	return regexp.Compile(match[1] + match[2])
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
	return DocsFiltered, isTransactionRecord(doc.key) || s.Mobile && isSyncRecord(doc.key) ||
		r.keyFilter != nil && !r.keyFilter.MatchString(doc.key)
}

func isTransactionRecord(key string) bool {
	return strings.HasPrefix(key, "_txn:atr-") || key == "_txn:client-record"
}

// isSyncRecord is true of Sync Gateway's own documents, but not of attachments.
func isSyncRecord(key string) bool {
	return strings.HasPrefix(key, "_sync:") && !strings.HasPrefix(key, "_sync:att")
}
