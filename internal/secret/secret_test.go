package secret

import "testing"

func TestASettingIsShownUnlessItMayHoldACredential(t *testing.T) {
	for setting, want := range map[[2]string]string{
		{"max_payload", "8MB"}:                                       "8MB",
		{"ping_interval", "2m"}:                                      "2m",
		{"limits", "{duplicate_window: 30s}"}:                        "{duplicate_window: 30s}",
		{"leafnodes", `{remotes: [{url: "nats://bob:Hunter2x@h"}]}`}: "REDACTED",
		{"leafnodes", `{remotes: [{url: "nats://Hunter2x@h"}]}`}:     "REDACTED",
		{"ek", "Hunter2x"}:                                           "REDACTED",
		{"prev_ek", "Hunter2x"}:                                      "REDACTED",
		{"websocket", "{Authorization {PASSWORD: Hunter2x}}"}:        "REDACTED",
		{"server_tags", "$Hunter2x"}:                                 "REDACTED",
	} {
		shown, hidden := Setting(setting[0], setting[1])
		echo := Hide("no variable 'Hunter2x'", hidden...)
		if shown != want || (want == "REDACTED") != (echo == "no variable '***'") {
			t.Errorf("%q is shown as %q, and its echo as %q", setting, shown, echo)
		}
	}
}

func TestHideLeavesOtherWordsWhole(t *testing.T) {
	got := Hide(`bad pass "a" in %22S3cretPw%22, S3cretPw2`, "", "a", "S3cretPw", "S3cretPw2")
	if want := `bad pass "***" in %22***%22, ***`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAddressesLoseTheirLogins(t *testing.T) {
	for text, want := range map[string]string{
		`open nats://bob:p@ss@h:1: no such file`: `open nats://h:1: no such file`,
		`unknown command "TOKEN@127.0.0.1:4222"`: `unknown command "127.0.0.1:4222"`,
		`stat bob:p/w@localhost: no such file`:   `stat localhost: no such file`,
		`stat TOKEN@[::1]:4222`:                  `stat [::1]:4222`,
		`nats@v2.8.4: nats@2.10.22: 3 failed`:    `nats@v2.8.4: nats@2.10.22: 3 failed`,
		`the form nats://[USER:PASSWORD@]HOST`:   `the form nats://[USER:PASSWORD@]HOST`,
	} {
		if got := WithoutLogins(text); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
