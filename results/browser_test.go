package results

import (
	"context"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/conform/conform/conformance"
	"github.com/conform/conform/internal/testtool"
)

// browser is a tab of headless Chromium, in use by one test.
type browser struct {
	*testing.T
	ctx context.Context
}

func startBrowser(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	t.Cleanup(cancel)
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testtool.Find(t, "chromium", "chromium-browser", "google-chrome")),
		chromedp.DisableGPU,
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-background-networking", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("disable-sync", true),
		chromedp.WSURLReadTimeout(time.Minute),
	)
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox)
	}
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	return ctx
}

func (b browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	must(b.T, chromedp.Do(b.ctx, steps...))
}

func (b browser) open(report *Report, fragment string) {
	b.Helper()
	server := httptest.NewServer(http.FileServer(http.Dir(written(b.T, report))))
	b.Cleanup(server.Close)
	b.Cleanup(server.CloseClientConnections)
	b.do(chromedp.EmulateViewport(1400, 900), chromedp.Navigate(server.URL+"/"+fragment))
}

func (b browser) holds(condition string) {
	b.Helper()
	holds, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](condition))
	must(b.T, err)
	if !holds {
		b.Errorf("false in the page: %s", condition)
	}
}

// shows checks the text of the visible elements that a selector matches.
func (b browser) shows(selector string, want ...string) {
	b.Helper()
	got, err := chromedp.Run(b.ctx, chromedp.Evaluate[[]string](
		"[...document.querySelectorAll(`"+selector+"`)].filter(e => e.checkVisibility()).map(e => e.textContent)"))
	must(b.T, err)
	if !slices.Equal(got, want) {
		b.Errorf("%s shows %q, want %q", selector, got, want)
	}
}

func TestThePageInChromium(t *testing.T) {
	ctx := startBrowser(t)
	for name, test := range map[string]func(browser){
		"opens on the matrix and the first failure": opensOnTheFailure,
		"filters":                 filters,
		"keeps hostile text text": keepsTextText,
		"fits a phone":            fitsAPhone,
		"follows the dark theme":  followsTheTheme,
	} {
		t.Run(name, func(t *testing.T) { test(browser{t, ctx}) })
	}
}

const caseNames, ruleNames = ".case > summary b", "#matrix th code"

func opensOnTheFailure(b browser) {
	b.open(sample(), "")
	b.shows("h1", "1 case failed")
	b.shows("#matrix thead b", "reference", "nats@v2.8.4")
	b.shows(ruleNames, "no-over-purge", "no-resurrection", "seqnos-rise")
	b.holds(`document.querySelector(".cell.fail").getBoundingClientRect().bottom < innerHeight`)
	b.shows("dd", "A purge removes only what it names.", "crash n2 by-subject.scn:8", "[2 3]", "[3]")
	b.shows(".marked", "crash n2")
	b.shows(".parties span", "client", "n1")
	b.shows(".note", "n2 killed")
	b.shows(".leftward", `MSG {"messages":1}`)
	b.holds(`document.querySelector(".replay code").innerText.startsWith("conform run --target nats@v2.8.4 ")`)
	b.holds(`performance.getEntriesByType("resource").length === 0`)
}

func filters(b browser) {
	b.open(sample(), "#verdict=known")
	b.shows(caseNames, "jetstream/bugs/delete")
	b.shows(ruleNames, "no-resurrection")

	b.do(chromedp.Click(chromedp.CSS(`[data-filter="pass"]`)))
	b.shows(caseNames, "dcp/basics/stream", "jetstream/purge/by-subject")
	b.holds(`location.hash === "#verdict=pass"`)

	b.do(chromedp.Click(chromedp.CSS(`[data-filter=""]`)), chromedp.Click(chromedp.CSS(".cell.known")))
	b.shows(".case[open] > summary b", "jetstream/bugs/delete")
	b.shows("#shown", "1 of 7")

	b.do(chromedp.Click(chromedp.CSS(`.case.known a[href^="#"]`)), chromedp.WaitVisible(chromedp.CSS(`.cell.known[aria-pressed="false"]`)))
	b.shows("#focus", "jetstream/bugs/delete on nats@v2.8.4 ✕")

	b.do(chromedp.Click(chromedp.CSS("#focus")), chromedp.SendKeys(chromedp.CSS("#search"), "NO LEADER"))
	b.shows(caseNames, "jetstream/slow")
	b.do(chromedp.SendKeys(chromedp.CSS("#search"), "!"))
	b.shows(".empty", "No rule to show.", "No case to show.")
}

func keepsTextText(b browser) {
	b.open(hostileSample(), "")
	b.do(chromedp.Click(chromedp.CSS(".changes button")), chromedp.Click(chromedp.CSS(".cell")))
	b.holds(`document.images.length === 0 && document.scripts.length === 1 && !("broken" in window)`)
	b.holds(`[...document.links].every(link => /^(findings\/|#case=)/.test(link.getAttribute("href")))`)
	b.holds(`document.querySelector(".actual").innerText.startsWith("</script></pre></code><img src=x")`)
}

func fitsAPhone(b browser) {
	long := sample()
	for _, node := range []string{"n2", "n3", "replicator source/n1", "replicator source/n2"} {
		long.Cases[2].Findings[0].Frames = append(long.Cases[2].Findings[0].Frames, conformance.Message{From: node, To: "n1", Text: "PING"})
	}
	long.Cases[2].Name, long.Cases[2].Findings[0].Actual = strings.Repeat("n", 300), strings.Repeat("a", 1000)
	for _, report := range []*Report{long, hostileSample()} {
		b.open(report, "")
		b.do(chromedp.EmulateViewport(360, 700))
		b.holds(`document.documentElement.scrollWidth <= 360`)
		b.holds(`[...document.querySelectorAll(".case[open], .case[open] .body")].every(e => e.scrollWidth <= e.clientWidth)`)
	}
}

func followsTheTheme(b browser) {
	b.open(sample(), "")
	const red = `((property) => parseInt(getComputedStyle(document.body)[property].slice(4)))`
	for theme, order := range map[string]string{"dark": " > 150 + ", "light": " < -150 + "} {
		_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
			Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: theme}},
		})
		must(b.T, err)
		b.holds(red + `("color")` + order + red + `("backgroundColor")`)
	}
}
