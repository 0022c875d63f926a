package observe

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/cdproto/page"
	"github.com/chromedp/chromedp"
	"github.com/chromedp/chromedp/kb"

	"ringproxy/integration/testbed"
)

var screenshots = flag.String("screenshots", "", "`directory` in which to save pictures of the dashboard")

// adminHost is a name of loopback that only the browser knows. A proxy asks for
// a token when it is reached by such a name.
const adminHost = "proxy.test"

// The sizes of screens.
const wide, narrow, height = 1280, 375, 800

// browser is a tab of headless Chromium. It can reach nothing but loopback.
type browser struct {
	t   *testing.T
	ctx context.Context
}

// startBrowser fails the test if a page throws or breaks its security policy.
// Such a test is not parallel, since Chromium can starve the others for seconds.
func startBrowser(t *testing.T) *browser {
	program := testbed.Program(t, cmp.Or(os.Getenv("RINGPROXY_TEST_CHROMIUM"), "chromium"))
	ctx, cancel := context.WithTimeout(context.Background(), 8*time.Minute)
	ctx, stop := chromedp.NewExecAllocator(ctx, append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(program), chromedp.NoSandbox, chromedp.DisableGPU, chromedp.WSURLReadTimeout(2*testbed.Patience),
		chromedp.Flag("no-proxy-server", true), chromedp.Flag("disable-smooth-scrolling", true),
		chromedp.Flag("ignore-certificate-errors", true), // the tests' certificates have no authority that it knows
		chromedp.Flag("host-resolver-rules", "MAP "+adminHost+" 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"))...)
	ctx, closeTab := chromedp.NewContext(ctx)
	messages := chromedp.Console(ctx)
	var listening sync.WaitGroup
	listening.Go(func() {
		for m, err := range messages {
			if err != nil {
				return
			} else if m.Source != "network" && (m.IsException() || m.Type == "error" || m.Type == "warning") {
				t.Errorf("browser console: %s", m)
			}
		}
	})
	t.Cleanup(func() { closeTab(); stop(); cancel(); listening.Wait() })
	return &browser{t, ctx}
}

// hurry makes the timers of pages that are opened from now on run some times faster.
func (b *browser) hurry(times int) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, page.AddScriptToEvaluateOnNewDocument, page.AddScriptToEvaluateOnNewDocumentParams{
		Source: fmt.Sprintf("{ const slow = setTimeout; window.setTimeout = (f, ms) => slow(f, ms / %d) }", times),
	})
	testbed.Must(b.t, err)
}

// run runs a subtest in the same tab.
func (b *browser) run(name string, test func(*testing.T, *browser)) bool {
	return b.t.Run(name, func(t *testing.T) { test(t, &browser{t, b.ctx}) })
}

func (b *browser) do(steps ...chromedp.Action[chromedp.Void]) {
	b.t.Helper()
	testbed.Must(b.t, chromedp.Do(b.ctx, steps...))
}

// reloading does something that makes the page load again, and waits until it has.
func (b *browser) reloading(cause func()) {
	b.t.Helper()
	b.eval("window.beforeReload = true")
	cause()
	testbed.Eventually(b.t, "the page to load again", func() bool {
		loaded, err := chromedp.Run(b.ctx, chromedp.Evaluate[bool](`!window.beforeReload && document.readyState === "complete"`))
		return err == nil && loaded // it fails between the two pages
	})
}

// eval returns a JavaScript expression's value as text.
func (b *browser) eval(expression string, args ...any) string {
	b.t.Helper()
	text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string]("String("+fmt.Sprintf(expression, args...)+")"))
	testbed.Must(b.t, err)
	return text
}

// await waits until an element is on show with each of the texts. The page may load again meanwhile.
func (b *browser) await(selector string, texts ...string) {
	b.t.Helper()
	testbed.Retry(b.t, selector, func() error {
		text, err := chromedp.Run(b.ctx, chromedp.Evaluate[string](fmt.Sprintf(textOf, selector)))
		if err != nil {
			return err
		}
		return testbed.CheckText(text, append(texts, "shown: ")...)
	})
}

const textOf = `(e => e?.checkVisibility() ? "shown: " + e.innerText : "hidden")(document.querySelector(%q))`

// text returns "hidden", or "shown: " and an element's text.
func (b *browser) text(selector string) string {
	b.t.Helper()
	return b.eval(textOf, selector)
}

// awaitGone waits until no element that matches is on show.
func (b *browser) awaitGone(selector string) {
	b.t.Helper()
	b.awaitValue("0", `[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).length`, selector)
}

// awaitValue waits until a JavaScript expression has a value.
func (b *browser) awaitValue(want, expression string, args ...any) {
	b.t.Helper()
	testbed.Retry(b.t, fmt.Sprintf(expression, args...), func() error {
		if got := b.eval(expression, args...); got != want {
			return fmt.Errorf("got %q, want %q", got, want)
		}
		return nil
	})
}

// expectNone checks that an element shows none of the texts.
func (b *browser) expectNone(selector string, texts ...string) {
	b.t.Helper()
	shown := b.text(selector)
	for _, text := range texts {
		if strings.Contains(shown, text) {
			b.t.Errorf("%s has %q: %s", selector, text, shown)
		}
	}
}

// click waits until a control is on show and enabled, and clicks it.
func (b *browser) click(selector string) {
	b.t.Helper()
	b.awaitValue("true", `(e => !!e?.checkVisibility() && !e.disabled && (e.click(), true))(document.querySelector(%q))`, selector)
}

// enter gives a field a value, as typing or choosing it would.
func (b *browser) enter(selector, value string) {
	b.t.Helper()
	b.eval(`(e => { e.value = %q; e.dispatchEvent(new Event("input", {bubbles: true})) })(document.querySelector(%q))`, value, selector)
}

func (b *browser) press(keys string) {
	b.t.Helper()
	b.do(chromedp.KeyEvent(keys))
}

// tabTo presses Tab, or Shift+Tab if that is the way, until an element has the focus.
func (b *browser) tabTo(selector string) {
	b.t.Helper()
	for range 60 {
		switch b.eval(`(e => e.matches(%[1]q) ? "here" :
			e.compareDocumentPosition(document.querySelector(%[1]q) ?? e) & Node.DOCUMENT_POSITION_PRECEDING ? "back" : "on")(document.activeElement)`, selector) {
		case "here":
			return
		case "back":
			b.do(chromedp.KeyEvent(kb.Tab, chromedp.KeyModifiers(chromedp.ModifierShift)))
		default:
			b.press(kb.Tab)
		}
	}
	b.t.Fatalf("Tab never reaches %s", selector)
}

// activate presses a button or follows a link, by keyboard.
func (b *browser) activate(selector string) {
	b.t.Helper()
	b.tabTo(selector)
	b.press(kb.Enter)
}

// look checks that the page fits a screen's width, and may save its picture.
func (b *browser) look(name string, width int64, scheme string) {
	b.t.Helper()
	_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{
		Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}},
	})
	testbed.Must(b.t, err)
	b.do(chromedp.EmulateViewport(width, height))
	defer b.do(chromedp.EmulateViewport(wide, height))
	if b.eval("document.documentElement.scrollWidth <= innerWidth") != "true" {
		b.t.Errorf("%s: the page is wider than a screen of %d pixels", name, width)
	}
	if ids := b.eval(`[...document.querySelectorAll("[hidden]")].filter(e => e.checkVisibility()).map(e => e.id)`); ids != "" {
		b.t.Errorf("%s: these should be hidden: %s", name, ids)
	}
	if *screenshots != "" {
		picture, err := chromedp.Run(b.ctx, chromedp.FullScreenshot(100))
		testbed.Must(b.t, err)
		testbed.Must(b.t, os.WriteFile(filepath.Join(*screenshots, name+".png"), picture, 0o644))
	}
}
