package couchbase

import (
	"fmt"
	"regexp"

	"github.com/conform/conform/internal/secret"
	"github.com/conform/conform/internal/text"
)

// mostDeathsInARow is how often a program that the kit has started may die,
// with no scenario lasting in between, before it counts as broken.
const mostDeathsInARow = 3

var settingSyntax = regexp.MustCompile(`^\s*(\w+)\s*[:=]\s*(\S.*?)\s*$`)

// parseSetting reads a --server-setting for such a program.
func parseSetting(line string) (name, value string, err error) {
	parts := settingSyntax.FindStringSubmatch(line)
	if parts == nil {
		return "", "", fmt.Errorf("the server setting %q is not of the form NAME=VALUE", text.Clip(secret.SettingName(line), 40))
	}
	return parts[1], parts[2], nil
}

// settingFlag gives a setting as a replay command may show it.
func settingFlag(name, value string) []string {
	shown, _ := secret.Setting(name, value)
	return []string{"--server-setting", name + "=" + shown}
}
