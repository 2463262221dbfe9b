// Package secret keeps credentials out of what is printed and saved.
package secret

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

var (
	// An @ ends the login in a URL, and a $ starts a hash or a variable.
	telltale = regexp.MustCompile(`(?i)key|pass|pwd|token|secret|auth|account|user|cred|seed|jwt|operator|resolver|(\b|_)(ek|pin)\b|[@$]`)
	// word has the letters and digits in a row, and what makes them a key.
	word        = regexp.MustCompile(`([\pL\pN_]+)(\s*\{|:\s|\s+=)?`)
	settingName = regexp.MustCompile(`[\w.-]+`)
	stars       = regexp.MustCompile(`\*+`)
	// login is the start of a URL, or of an address whose scheme was forgotten.
	login = regexp.MustCompile(`(://)[^\s\[]\S*@|(^|[\s"])[^\s"/]+(?:/[^\s"/]+)*@(\[|localhost\b|[\w.-]+:\d|\d+\.\d+\.\d+\.\d)`)
)

// Setting returns a server setting's value as it may be shown, and the words of
// it to Hide wherever the server repeats them.
func Setting(name, value string) (shown string, hidden []string) {
	if !telltale.MatchString(name + " " + value) {
		return value, nil
	}
	for _, match := range word.FindAllStringSubmatch(value, -1) {
		if isKey := match[2] != "" && telltale.MatchString(match[1]); !isKey {
			hidden = append(hidden, match[1])
		}
	}
	return "REDACTED", hidden
}

// SettingName returns as much of a malformed setting as may be shown.
func SettingName(line string) string { return settingName.FindString(line) }

// Hide puts three stars for each secret.
func Hide(text string, secrets ...string) string {
	if hidden := Overwrite(text, secrets...); hidden != text {
		return stars.ReplaceAllString(hidden, "***")
	}
	return text
}

// Overwrite stars out secrets, and keeps the length. One that is a part of a longer
// word stays, or the password "a" would make everything illegible.
func Overwrite(text string, secrets ...string) string {
	inWord := func(r rune, _ int) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
	const unmistakable = 8
	hidden := []byte(text)
	for _, secret := range slices.DeleteFunc(slices.Clone(secrets), func(s string) bool { return s == "" }) {
		for from := 0; strings.Contains(text[from:], secret); {
			start := from + strings.Index(text[from:], secret)
			from = start + len(secret)
			if len(secret) >= unmistakable || !inWord(utf8.DecodeLastRuneInString(text[:start])) && !inWord(utf8.DecodeRuneInString(text[from:])) {
				copy(hidden[start:], strings.Repeat("*", len(secret)))
			}
		}
	}
	return string(hidden)
}

// WithoutLogins takes the user and password, or token, out of each address.
func WithoutLogins(text string) string { return login.ReplaceAllString(text, "$1$2$3") }
