//go:build unix

// Package browser drives headless Chromium for tests. It imports nothing of troupe.
package browser

import (
	"encoding/json"
	"testing"
	"time"
)

// patience bounds every wait. Only a test that is about to fail uses it up.
const patience = 60 * time.Second

// A Tab is one test's window. It is for the test's own goroutine.
type Tab struct {
	t       *testing.T
	process *process
	session string

	Requests []string // that the page has made
	Logged   []string // warnings and errors on the console
}

// New opens a window that closes with the test, or skips the test if there is no browser. A dialog
// or a script's exception fails the test.
func New(t *testing.T) *Tab {
	b := &Tab{t: t, process: share(t)}
	var ids struct{ TargetID, SessionID string }
	b.Call("Target.createTarget", Fields{"url": "about:blank", "newWindow": true}, &ids)
	b.Call("Target.attachToTarget", Fields{"targetId": ids.TargetID, "flatten": true}, &ids)
	t.Cleanup(func() {
		if _, err := b.process.call("", "Target.closeTarget", Fields{"targetId": ids.TargetID}); err != nil {
			t.Error(err)
		}
		b.noteEvents()
	})
	b.session = ids.SessionID
	for _, domain := range []string{"Page", "Runtime", "Network", "Log"} {
		b.Call(domain+".enable", nil, nil)
	}
	b.Call("Emulation.setFocusEmulationEnabled", Fields{"enabled": true}, nil)
	b.Emulate(1280, 1100, "light")
	return b
}

// Fields are the parameters of a command.
type Fields map[string]any

// Call sends a command of the DevTools protocol, and decodes its answer into result unless that is nil.
func (b *Tab) Call(method string, params Fields, result any) {
	b.t.Helper()
	answer, err := b.process.call(b.session, method, params)
	b.noteEvents()
	if err == nil && result != nil {
		err = json.Unmarshal(answer, result)
	}
	if err != nil {
		b.t.Fatalf("%s: %v", method, err)
	}
}

func (b *Tab) noteEvents() {
	for _, e := range b.process.takeEvents(b.session) {
		switch e.Method {
		case "Page.javascriptDialogOpening":
			b.t.Errorf("the page has opened a dialog: %s", e.Params)
		case "Runtime.exceptionThrown":
			b.t.Errorf("the page's script has failed: %s", e.Params)
		case "Log.entryAdded":
			b.Logged = append(b.Logged, string(e.Params))
		case "Network.requestWillBeSent":
			var sent struct{ Request struct{ URL string } }
			if json.Unmarshal(e.Params, &sent) == nil {
				b.Requests = append(b.Requests, sent.Request.URL)
			}
		}
	}
}
