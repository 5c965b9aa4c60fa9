//go:build unix

package browser

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"
)

// This file has what a user does with a page, and sees of it.

// Open goes to an address.
func (b *Tab) Open(url string) {
	b.t.Helper()
	b.load("Page.navigate", Fields{"url": url})
}

// Reload loads the page again.
func (b *Tab) Reload() {
	b.t.Helper()
	b.load("Page.reload", nil)
}

func (b *Tab) load(method string, params Fields) {
	b.t.Helper()
	Evaluate[any](b, "window.leaving = true")
	b.Call(method, params, nil)
	b.Await("!window.leaving && document.readyState === 'complete'")
}

// Evaluate returns the value of a JavaScript expression.
func Evaluate[T any](b *Tab, expression string) T {
	b.t.Helper()
	var answer struct {
		Result           struct{ Value T }
		ExceptionDetails json.RawMessage
	}
	b.Call("Runtime.evaluate", Fields{"expression": expression, "returnByValue": true}, &answer)
	if answer.ExceptionDetails != nil {
		b.t.Fatalf("%s: %s", expression, answer.ExceptionDetails)
	}
	return answer.Result.Value
}

// Text returns what the first element that a selector finds shows, on one line.
func (b *Tab) Text(selector string) string {
	b.t.Helper()
	shown := Evaluate[string](b, fmt.Sprintf("(e => e?.checkVisibility() ? e.innerText : '')(document.querySelector(%q))", selector))
	return strings.Join(strings.Fields(shown), " ")
}

func (b *Tab) await(what string, done func() bool) {
	b.t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(100 * time.Millisecond) {
		if time.Now().After(deadline) {
			b.t.Fatalf("gave up waiting for %s; the page shows\n%s\n%s", what, b.Text("body"), b.Logged)
		}
	}
}

// Await waits until a JavaScript expression is true.
func (b *Tab) Await(expression string) {
	b.t.Helper()
	b.await(expression, func() bool { return Evaluate[bool](b, "Boolean("+expression+")") })
}

// Shows waits until the element that a selector finds shows all the texts.
func (b *Tab) Shows(selector string, texts ...string) {
	b.t.Helper()
	b.await(fmt.Sprintf("%s to show %q", selector, texts), func() bool {
		shown := b.Text(selector)
		return !slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(shown, text) })
	})
}

// A Point is a place in the window.
type Point struct{ X, Y float64 }

// Add moves a point right and down.
func (p Point) Add(x, y float64) Point { return Point{p.X + x, p.Y + y} }

func (b *Tab) box(selector string) (corner Point, width, height float64) {
	b.t.Helper()
	box := Evaluate[struct{ X, Y, Width, Height float64 }](b,
		fmt.Sprintf("(e => (e.scrollIntoView({block: 'nearest'}), e.getBoundingClientRect().toJSON()))(document.querySelector(%q))", selector))
	return Point{box.X, box.Y}, box.Width, box.Height
}

// Corner brings an element into sight, and returns its top left corner.
func (b *Tab) Corner(selector string) Point {
	b.t.Helper()
	corner, _, _ := b.box(selector)
	return corner
}

// Middle brings an element into sight, and returns its middle.
func (b *Tab) Middle(selector string) Point {
	b.t.Helper()
	corner, width, height := b.box(selector)
	return corner.Add(width/2, height/2)
}

func (b *Tab) mouse(kind, button string, at Point) {
	b.t.Helper()
	b.Call("Input.dispatchMouseEvent", Fields{"type": kind, "x": at.X, "y": at.Y, "button": button, "clickCount": 1}, nil)
}

// Hover moves the mouse.
func (b *Tab) Hover(at Point) { b.mouse("mouseMoved", "none", at) }

// Drag presses the mouse's button at one place, calls meanwhile, and lets go at another.
func (b *Tab) Drag(from, to Point, meanwhile func()) {
	b.t.Helper()
	b.Hover(from)
	b.mouse("mousePressed", "left", from)
	meanwhile()
	b.mouse("mouseMoved", "left", to)
	b.mouse("mouseReleased", "left", to)
}

// Click clicks with the mouse.
func (b *Tab) Click(at Point) { b.Drag(at, at, func() {}) }

// Tap touches the screen.
func (b *Tab) Tap(at Point) {
	b.t.Helper()
	b.Call("Emulation.setTouchEmulationEnabled", Fields{"enabled": true}, nil)
	// To wait for a slow page between the two would make a long press.
	if _, err := b.process.send(b.session, "Input.dispatchTouchEvent", Fields{"type": "touchStart", "touchPoints": []Fields{{"x": at.X, "y": at.Y}}}); err != nil {
		b.t.Fatal(err)
	}
	b.Call("Input.dispatchTouchEvent", Fields{"type": "touchEnd", "touchPoints": []Fields{}}, nil)
}

// Press presses keys in turn. Each is a character, or has a name such as "Tab" or "ArrowDown".
func (b *Tab) Press(keys ...string) {
	b.t.Helper()
	for _, key := range keys {
		event := Fields{"type": "keyDown", "key": key, "windowsVirtualKeyCode": map[string]int{"Tab": 9, "Enter": 13}[key]}
		if len(key) == 1 {
			event["text"] = key
		} else if key == "Enter" {
			event["text"] = "\r"
		}
		b.Call("Input.dispatchKeyEvent", event, nil)
		event["type"] = "keyUp"
		b.Call("Input.dispatchKeyEvent", event, nil)
	}
}

// TabTo presses Tab until the focus is on an element that a selector finds.
func (b *Tab) TabTo(selector string) {
	b.t.Helper()
	for range 100 {
		if b.Press("Tab"); Evaluate[bool](b, fmt.Sprintf("document.activeElement.matches(%q)", selector)) {
			return
		}
	}
	b.t.Fatalf("the focus does not reach %s", selector)
}

// Emulate sets the window's size, and its colour scheme: "light" or "dark".
func (b *Tab) Emulate(width, height int, scheme string) {
	b.t.Helper()
	b.Call("Emulation.setDeviceMetricsOverride", Fields{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false}, nil)
	b.Call("Emulation.setEmulatedMedia", Fields{"features": []Fields{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
}

// Screenshot saves the whole page.
func (b *Tab) Screenshot(file string, width int, scheme string) {
	b.t.Helper()
	b.Emulate(width, 100, scheme)
	for range 2 { // the page has been told of the first size by the second time
		height := Evaluate[int](b, "dispatchEvent(new Event('resize')), Math.ceil(document.body.getBoundingClientRect().height)")
		b.Call("Emulation.setDeviceMetricsOverride", Fields{"width": width, "height": height, "deviceScaleFactor": 1.5, "mobile": false}, nil)
	}
	var picture struct{ Data []byte }
	b.Call("Page.captureScreenshot", nil, &picture)
	if err := os.WriteFile(file, picture.Data, 0o644); err != nil {
		b.t.Fatal(err)
	}
}
