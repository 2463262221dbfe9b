package xdcr

import (
	"errors"
	"regexp"
	"strconv"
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
