package natswire

import (
	"regexp"
	"strings"
	"time"

	"github.com/conform/conform/internal/shortage"
)

// Limit says how a refusal comes from a server's limits, and not from its rules.
type Limit int

// The kinds of Limit.
const (
	NoLimit Limit = iota
	// Forbidden is a request that this server would never take.
	Forbidden
	// Unavailable is a request for more than there is beside what others have reserved.
	Unavailable
	// Exhausted is a quota or a machine that is used up.
	Exhausted
)

// Refusals that only limits give.
const (
	codeAccountExceeded    ErrCode = 10002
	codeMemoryExceeded     ErrCode = 10028
	codeStorageExceeded    ErrCode = 10047
	CodeMaxBytesRequired   ErrCode = 10113
	codeNoTier             ErrCode = 10120
	codeAckPendingExceeded ErrCode = 10121
	codeMaxBytesExceeded   ErrCode = 10122
	codeTooManyRequests    ErrCode = 10167
)

// Descriptions count too, since a server wraps these causes in general codes.
var (
	noStorage   = regexp.MustCompile(`insufficient (memory|storage)`)
	exhausted   = regexp.MustCompile(`insufficient resources|resource limits exceeded|maximum number of streams`)
	windowLimit = regexp.MustCompile(`duplicates window .* server limit of (\S+)`)
)

// Limit classifies a refusal by JetStream.
func (e *APIError) Limit() Limit {
	switch code := e.Code; {
	case code == CodeMaxBytesRequired || code == codeNoTier || code == codeMaxBytesExceeded || code == codeAckPendingExceeded || code == CodeTooManyConsumers || e.LongestWindow() > 0:
		return Forbidden
	// A placement has a "miscellaneous issue" when it meets max_ha_assets.
	case e.LacksStorage() || strings.Contains(e.Description, "miscellaneous issue"):
		return Unavailable
	case code == codeAccountExceeded || code == CodeInsufficientResources || code == CodeTooManyStreams || code == codeTooManyRequests,
		exhausted.MatchString(e.Description) || e.IsOfTheMachine():
		return Exhausted
	}
	return NoLimit
}

// LacksStorage reports whether a stream was refused the memory or file storage it asked for.
func (e *APIError) LacksStorage() bool {
	return e.Code == codeMemoryExceeded || e.Code == codeStorageExceeded || noStorage.MatchString(e.Description)
}

// IsOfTheMachine reports whether the server could not write, or ran out of
// something that it does not ration. It hides why a store cannot be made.
func (e *APIError) IsOfTheMachine() bool {
	return shortage.Named(e.Description) || strings.Contains(e.Description, "error creating store")
}

// LongestWindow is the server's limit on the duplicate window, if the refusal is
// for that. No other reply to an account shows it.
func (e *APIError) LongestWindow() (limit time.Duration) {
	if parts := windowLimit.FindStringSubmatch(e.Description); parts != nil {
		limit, _ = time.ParseDuration(parts[1])
	}
	return limit
}

// LimitInErr classifies the reason in an -ERR.
func LimitInErr(reason string) Limit {
	switch reason = strings.ToLower(reason); {
	case strings.Contains(reason, "connections exceeded") || strings.Contains(reason, "connection throttling"):
		return Exhausted
	case strings.Contains(reason, "maximum payload") || strings.Contains(reason, "maximum subscriptions") || strings.Contains(reason, "maximum control line"):
		return Forbidden
	}
	return NoLimit
}
