//go:build unix

package observe_test

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

// A browser is one tab of headless Chromium, driven by the DevTools protocol through a pair of pipes.
type browser struct {
	t        *testing.T
	commands *os.File
	answers  *bufio.Reader
	lastID   int
	session  string

	requests []string // that the page has made
	troubles []string // dialogs, exceptions and errors on the console
}

func chromium(t *testing.T) string {
	for _, name := range []string{os.Getenv("CHROMIUM"), "chromium", "chromium-browser", "google-chrome"} {
		// Some distributions have a stub of that name.
		if path, err := exec.LookPath(name); err == nil && exec.Command(path, "--version").Run() == nil {
			return path
		}
	}
	t.Skip("Chromium is not on the PATH, and CHROMIUM does not name it")
	return ""
}

func newBrowser(t *testing.T) *browser {
	path := chromium(t)
	must := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	profile, err := os.MkdirTemp("", "troupe-chromium")
	must(err)
	args := []string{
		"--headless", "--remote-debugging-pipe", "--user-data-dir=" + profile, "--disable-gpu", "--disable-quic", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--hide-scrollbars",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it does not start as root otherwise
	}
	theirCommands, commands, err := os.Pipe()
	must(err)
	answers, theirAnswers, err := os.Pipe()
	must(err)
	cmd := exec.Command(path, args...)
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{theirCommands, theirAnswers}, &syscall.SysProcAttr{Setpgid: true}
	must(cmd.Start())
	theirCommands.Close()
	theirAnswers.Close()
	t.Cleanup(func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
		commands.Close()
		answers.Close()
		_ = os.RemoveAll(profile) // not t.TempDir, which fails the test if a dying helper still writes
	})
	must(answers.SetDeadline(time.Now().Add(3 * patience)))

	b := &browser{t: t, commands: commands, answers: bufio.NewReader(answers)}
	var ids struct{ TargetID, SessionID string }
	b.call("Target.createTarget", fields{"url": "about:blank"}, &ids)
	b.call("Target.attachToTarget", fields{"targetId": ids.TargetID, "flatten": true}, &ids)
	b.session = ids.SessionID
	for _, domain := range []string{"Page", "Runtime", "Network", "Log"} {
		b.call(domain+".enable", nil, nil)
	}
	return b
}

type fields map[string]any

func (b *browser) call(method string, params fields, result any) {
	b.t.Helper()
	b.lastID++
	command, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Session string `json:"sessionId,omitempty"`
		Method  string `json:"method"`
		Params  fields `json:"params,omitempty"`
	}{b.lastID, b.session, method, params})
	if err == nil {
		_, err = b.commands.Write(append(command, 0))
	}
	for err == nil {
		var (
			data    []byte
			message struct {
				ID                    int
				Method                string
				Params, Result, Error json.RawMessage
			}
		)
		if data, err = b.answers.ReadBytes(0); err == nil {
			err = json.Unmarshal(data[:len(data)-1], &message)
		}
		switch {
		case err != nil:
		case message.ID != b.lastID:
			b.note(message.Method, message.Params)
		case message.Error != nil:
			b.t.Fatalf("%s: %s", method, message.Error)
		case result == nil || json.Unmarshal(message.Result, result) == nil:
			return
		default:
			b.t.Fatalf("%s: unexpected result %s", method, message.Result)
		}
	}
	b.t.Fatalf("%s: %v", method, err)
}

func (b *browser) note(event string, params json.RawMessage) {
	switch event {
	case "Page.javascriptDialogOpening":
		b.t.Fatalf("the page has opened a dialog: %s", params)
	case "Runtime.exceptionThrown", "Log.entryAdded":
		b.troubles = append(b.troubles, string(params))
	case "Network.requestWillBeSent":
		var sent struct{ Request struct{ URL string } }
		if json.Unmarshal(params, &sent) == nil {
			b.requests = append(b.requests, sent.Request.URL)
		}
	}
}

func evaluate[T any](b *browser, expression string) T {
	b.t.Helper()
	var answer struct{ Result struct{ Value T } }
	b.call("Runtime.evaluate", fields{"expression": expression, "returnByValue": true}, &answer)
	return answer.Result.Value
}

// shows waits until the element that a selector finds shows all the texts.
func (b *browser) shows(selector string, texts ...string) {
	b.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(20 * time.Millisecond) {
		shown, all := evaluate[string](b, "document.querySelector('"+selector+"')?.innerText ?? ''"), true
		for _, text := range texts {
			all = all && strings.Contains(strings.Join(strings.Fields(shown), " "), text)
		}
		if all {
			return
		}
		if time.Now().After(deadline) {
			b.t.Fatalf("%s shows\n%s\nand not all of %q\n%s", selector, shown, texts, b.troubles)
		}
	}
}

// point moves the mouse to a place in an element, in pixels from its corner, and may click there.
func (b *browser) point(selector string, x, y float64, click bool) {
	b.t.Helper()
	corner := evaluate[struct{ X, Y float64 }](b, "document.querySelector('"+selector+"').getBoundingClientRect().toJSON()")
	kinds := []string{"mouseMoved"}
	if click {
		kinds = append(kinds, "mousePressed", "mouseReleased")
	}
	for _, kind := range kinds {
		b.call("Input.dispatchMouseEvent", fields{"type": kind, "x": corner.X + x, "y": corner.Y + y, "button": "left", "clickCount": 1}, nil)
	}
}

func (b *browser) emulate(width, height int, scheme string) {
	b.t.Helper()
	b.call("Emulation.setDeviceMetricsOverride", fields{"width": width, "height": height, "deviceScaleFactor": 1.5, "mobile": false}, nil)
	b.call("Emulation.setEmulatedMedia", fields{"features": []fields{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
}

// screenshot saves the whole page.
func (b *browser) screenshot(file string, width int, scheme string) {
	b.t.Helper()
	b.emulate(width, 100, scheme)
	b.emulate(width, evaluate[int](b, "show(), document.documentElement.scrollHeight"), scheme)
	var picture struct{ Data []byte }
	b.call("Page.captureScreenshot", nil, &picture)
	if err := os.WriteFile(file, picture.Data, 0o644); err != nil {
		b.t.Fatal(err)
	}
}
