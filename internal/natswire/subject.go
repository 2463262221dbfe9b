package natswire

import "strings"

// ValidSubject reports whether a message can have the subject: it is a valid
// filter with no wildcard.
func ValidSubject(subject string) bool {
	valid, wild := inspect(subject)
	return valid && !wild
}

// ValidFilter reports whether no token is empty or holds a blank, and ">" is
// at most the last.
func ValidFilter(filter string) bool {
	valid, _ := inspect(filter)
	return valid
}

func inspect(filter string) (valid, wild bool) {
	start := 0
	for i := 0; i <= len(filter); i++ {
		if i < len(filter) && filter[i] != '.' {
			if isBlank(filter[i]) {
				return false, false
			}
			continue
		}
		token := filter[start:i]
		if token == "" || (token == ">" && i < len(filter)) {
			return false, false
		}
		wild, start = wild || token == "*" || token == ">", i+1
	}
	return true, wild
}

// Matches reports whether a filter covers a subject. An invalid filter covers
// no valid subject.
func Matches(filter, subject string) bool {
	for filter != ">" {
		want, filterRest, filterGoesOn := strings.Cut(filter, ".")
		token, subjectRest, subjectGoesOn := strings.Cut(subject, ".")
		if (want != token && want != "*") || filterGoesOn != subjectGoesOn {
			return false
		}
		if !filterGoesOn {
			return true
		}
		filter, subject = filterRest, subjectRest
	}
	return subject != ""
}

// Overlap reports whether some subject is covered by both of two valid filters.
func Overlap(a, b string) bool {
	for a != ">" && b != ">" {
		aToken, aRest, aGoesOn := strings.Cut(a, ".")
		bToken, bRest, bGoesOn := strings.Cut(b, ".")
		if (aToken != bToken && aToken != "*" && bToken != "*") || aGoesOn != bGoesOn {
			return false
		}
		if !aGoesOn {
			return true
		}
		a, b = aRest, bRest
	}
	return true
}

// IsDomain reports whether a name can be that of a JetStream domain, which is one
// token of a subject.
func IsDomain(name string) bool {
	return name != "" && !strings.ContainsFunc(name, func(r rune) bool { return r <= ' ' || strings.ContainsRune(".*>", r) })
}
