//go:build unix

package browser

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"
)

// A process is a running Chromium, which speaks the DevTools protocol through a pair of pipes.
type process struct {
	cmd               *exec.Cmd
	profile           string
	commands, answers *os.File
	ended             chan struct{} // closed when it says no more

	mu      sync.Mutex
	lastID  int
	waiting map[int]chan message
	events  map[string][]message // by session
}

// A message is an answer, or without an ID an event.
type message struct {
	ID                    int
	SessionID, Method     string
	Params, Result, Error json.RawMessage
}

// Starting Chromium costs more than most tests, so those that overlap share one.
var shared struct {
	sync.Mutex
	process *process
	users   int
}

// Keep makes all the tests of m share one browser, whether or not they overlap. TestMain runs the result.
func Keep(m *testing.M) interface{ Run() int } { return keeper{m} }

type keeper struct{ m *testing.M }

func (k keeper) Run() int {
	shared.users++
	defer release()
	return k.m.Run()
}

var findChromium = sync.OnceValue(func() string {
	for _, name := range []string{os.Getenv("CHROMIUM"), "chromium", "chromium-browser", "google-chrome"} {
		// Some distributions have a stub of that name.
		if path, err := exec.LookPath(name); err == nil && exec.Command(path, "--version").Run() == nil {
			return path
		}
	}
	return ""
})

func share(t *testing.T) *process {
	if findChromium() == "" {
		t.Skip("Chromium is not on the PATH, and CHROMIUM does not name it")
	}
	shared.Lock()
	defer shared.Unlock()
	if shared.process == nil {
		var err error
		if shared.process, err = start(findChromium()); err != nil {
			t.Fatal(err)
		}
	}
	shared.users++
	t.Cleanup(release)
	return shared.process
}

func release() {
	shared.Lock()
	defer shared.Unlock()
	if shared.users--; shared.users == 0 && shared.process != nil {
		shared.process.stop()
		shared.process = nil
	}
}

func start(path string) (p *process, err error) {
	p = &process{ended: make(chan struct{}), waiting: map[int]chan message{}, events: map[string][]message{}}
	var theirCommands, theirAnswers *os.File
	if theirCommands, p.commands, err = os.Pipe(); err != nil {
		return nil, err
	}
	defer theirCommands.Close()
	if p.answers, theirAnswers, err = os.Pipe(); err != nil {
		return nil, err
	}
	defer theirAnswers.Close()
	if p.profile, err = os.MkdirTemp("", "troupe-chromium"); err != nil {
		return nil, err
	}
	args := []string{
		"--headless", "--remote-debugging-pipe", "--user-data-dir=" + p.profile, "--disable-gpu", "--disable-quic", "--no-first-run",
		"--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-extensions", "--hide-scrollbars",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
		// A window would get a further renderer for its address bar, which nobody sees.
		"--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup,InitialWebUI,WebUIReloadButton",
	}
	if os.Geteuid() == 0 {
		args = append(args, "--no-sandbox") // it does not start as root otherwise
	}
	p.cmd = exec.Command(path, args...)
	p.cmd.ExtraFiles, p.cmd.SysProcAttr = []*os.File{theirCommands, theirAnswers}, &syscall.SysProcAttr{Setpgid: true}
	if err := p.cmd.Start(); err != nil {
		return nil, errors.Join(err, os.Remove(p.profile))
	}
	go p.read()
	return p, nil
}

func (p *process) stop() {
	_ = syscall.Kill(-p.cmd.Process.Pid, syscall.SIGKILL) // it may have ended
	_ = p.cmd.Wait()                                      // which reports the signal
	p.commands.Close()
	p.answers.Close()
	<-p.ended
	_ = os.RemoveAll(p.profile) // fails if a dying child still writes
}

func (p *process) read() {
	defer close(p.ended)
	for in := bufio.NewReader(p.answers); ; {
		var m message
		if data, err := in.ReadBytes(0); err != nil || json.Unmarshal(data[:len(data)-1], &m) != nil {
			return
		}
		p.mu.Lock()
		if caller := p.waiting[m.ID]; caller != nil {
			caller <- m
			delete(p.waiting, m.ID)
		} else {
			p.events[m.SessionID] = append(p.events[m.SessionID], m)
		}
		p.mu.Unlock()
	}
}

// send does not wait for the answer.
func (p *process) send(session, method string, params Fields) (<-chan message, error) {
	answer := make(chan message, 1)
	p.mu.Lock()
	p.lastID++
	id := p.lastID
	p.waiting[id] = answer
	p.mu.Unlock()
	command, err := json.Marshal(struct {
		ID      int    `json:"id"`
		Session string `json:"sessionId,omitempty"`
		Method  string `json:"method"`
		Params  Fields `json:"params,omitempty"`
	}{id, session, method, params})
	if err == nil {
		_, err = p.commands.Write(append(command, 0)) // writes to a file do not mix
	}
	return answer, err
}

func (p *process) call(session, method string, params Fields) (json.RawMessage, error) {
	answer, err := p.send(session, method, params)
	if err != nil {
		return nil, err
	}
	select {
	case m := <-answer:
		if m.Error != nil {
			return nil, fmt.Errorf("the browser says %s", m.Error)
		}
		return m.Result, nil
	case <-p.ended:
		return nil, errors.New("the browser has ended")
	case <-time.After(patience):
		return nil, errors.New("the browser does not answer")
	}
}

func (p *process) takeEvents(session string) []message {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer delete(p.events, session)
	return p.events[session]
}
