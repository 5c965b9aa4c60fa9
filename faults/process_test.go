//go:build linux

package faults

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/troupe/troupe/internal/testing/testkit"
)

// patience bounds every wait of the suite's. It is no target: those are checked against events' times.
const patience = time.Minute

// A process runs on a host. Its output is kept, and shown if the test fails.
type process struct {
	*host
	name  string
	cmd   *exec.Cmd
	stdin io.Writer

	exited chan struct{}
	err    error // set by then

	mu     sync.Mutex
	lines  []string
	events []event
}

// start runs a command, with env added to an environment that has no variables of NATS or troupe.
func (h *host) start(name string, env []string, command ...string) *process {
	h.t.Helper()
	p := &process{host: h, name: name, cmd: exec.Command(command[0], command[1:]...), exited: make(chan struct{})}
	p.cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + h.dir, testkit.NoLinger}, env...)
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	output, input := io.Pipe()
	p.cmd.Stdout, p.cmd.Stderr, p.cmd.WaitDelay = input, input, time.Second
	var err error
	if p.stdin, err = p.cmd.StdinPipe(); err == nil {
		h.inside(func() { err = p.cmd.Start() })
	}
	if err != nil {
		h.t.Fatalf("start %s: %v", name, err)
	}
	go func() {
		p.err = p.cmd.Wait()
		input.Close()
	}()
	go p.read(output)
	h.t.Cleanup(func() {
		if p.kill(); h.t.Failed() {
			h.t.Logf("%s (%v):\n%s", name, p.err, p.tail())
		}
	})
	return p
}

// run starts one of the programs.
func (h *host) run(name string, env []string, program string, args any) *process {
	h.t.Helper()
	self, err := os.Executable()
	if err != nil {
		h.t.Fatal(err)
	}
	encoded, err := json.Marshal(args)
	if err != nil {
		h.t.Fatal(err)
	}
	return h.start(name, append(slices.Clip(env), programVariable+"="+program), self, string(encoded))
}

func (p *process) read(output io.Reader) {
	defer close(p.exited)
	for in := bufio.NewReader(output); ; {
		line, err := in.ReadString('\n')
		if err != nil {
			return
		}
		var e event
		p.mu.Lock()
		if p.lines = append(p.lines, line); json.Unmarshal([]byte(line), &e) == nil {
			p.events = append(p.events, e)
		}
		p.mu.Unlock()
	}
}

func (p *process) output() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.Join(p.lines, "")
}

func (p *process) tail() string {
	p.mu.Lock()
	defer p.mu.Unlock()
	return strings.Join(p.lines[max(0, len(p.lines)-30):], "")
}

// seen returns the events of a kind that the process has reported so far.
func (p *process) seen(kind string) []event {
	p.mu.Lock()
	defer p.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(p.events), func(e event) bool { return e.Kind != kind })
}

func (p *process) over() bool {
	select {
	case <-p.exited:
		return true
	default:
		return false
	}
}

// until waits for a condition, and fails the test if the process exits first or takes too long.
func (p *process) until(what string, ok func() bool) {
	p.t.Helper()
	for began := time.Now(); ; time.Sleep(5 * time.Millisecond) {
		switch over := p.over(); {
		case ok():
			return
		case over:
			p.t.Fatalf("%s exited before %s", p.name, what)
		case time.Since(began) > patience:
			p.t.Fatalf("waited %v for %s of %s", patience, what, p.name)
		}
	}
}

// await returns the first event of a kind.
func (p *process) await(kind string) event {
	p.t.Helper()
	p.until(fmt.Sprintf("the event %q", kind), func() bool { return len(p.seen(kind)) > 0 })
	return p.seen(kind)[0]
}

// wait returns how the process has exited.
func (p *process) wait() error {
	p.t.Helper()
	p.until("the exit", p.over)
	return p.err
}

// tell sends a word for which the program can ask with told. A process that has exited misses it.
func (p *process) tell(word string) { _, _ = fmt.Fprintln(p.stdin, word) }

// signal does nothing to a process that has exited.
func (p *process) signal(s syscall.Signal) { _ = p.cmd.Process.Signal(s) }

func (p *process) kill() {
	p.signal(syscall.SIGKILL)
	<-p.exited
}

func awaitAll(processes []*process, kind string) {
	processes[0].t.Helper()
	for _, p := range processes {
		p.await(kind)
	}
}

func tellAll(processes []*process, word string) {
	for _, p := range processes {
		p.tell(word)
	}
}

// succeed waits for the processes, all of which must exit with status 0.
func succeed(processes ...*process) {
	processes[0].t.Helper()
	for _, p := range processes {
		if err := p.wait(); err != nil {
			p.t.Fatalf("%s failed: %v", p.name, err)
		}
	}
}
