//go:build unix

package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/internal/testing/browser"
	"github.com/troupe/troupe/internal/testing/testkit"
)

// patience bounds every wait. Only a test that is about to fail uses it up.
const patience = 90 * time.Second

// self is the test binary, which also plays the command and the programs that it runs.
var self string

// programs are chosen by the first argument, and get the rest.
var programs = map[string]func(args []string) error{}

func TestMain(m *testing.M) {
	var err error
	if self, err = os.Executable(); err != nil {
		panic(err)
	}
	if len(os.Args) > 1 && os.Args[1] == "troupe" {
		os.Args = os.Args[1:]
		main()
		return
	}
	if len(os.Args) > 1 && programs[os.Args[1]] != nil {
		if err := programs[os.Args[1]](os.Args[2:]); err != nil {
			fmt.Fprintln(os.Stderr, "failed:", err)
			os.Exit(1)
		}
		return
	}
	if os.Getenv("TROUPE_ATTEMPT") != "" { // each test would start all the tests again
		panic(fmt.Sprintf("no program is called %q", os.Args[1:]))
	}
	for _, variable := range os.Environ() {
		if name, _, _ := strings.Cut(variable, "="); regexp.MustCompile(`^(NATS_|TROUPE_|SLURM_|JOB_COMPLETION)`).MatchString(name) && name != "TROUPE_TEST_FULL" {
			_ = os.Unsetenv(name)
		}
	}
	_ = os.Setenv("GORACE", "atexit_sleep_ms=0") // or every process would linger for a second
	// A script's background job ignores interrupts, and so would the programs under test until they
	// ask for them. A signal that has a handler here is back to its default in a child.
	if signal.Ignored(os.Interrupt) {
		signal.Notify(make(chan os.Signal, 1), os.Interrupt)
	}
	testkit.Parallel(testkit.UnderRace(6, 12))
	goleak.VerifyTestMain(browser.Keep(m))
}

// A transcript is a process's output so far.
type transcript struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (tr *transcript) Write(p []byte) (int, error) {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.text.Write(p)
}

func (tr *transcript) String() string {
	tr.mu.Lock()
	defer tr.mu.Unlock()
	return tr.text.String()
}

type process struct {
	t              *testing.T
	cmd            *exec.Cmd
	temp           string // its TMPDIR
	stdout, stderr transcript
	wait           func() error
}

// command prepares the test binary to run as args[0].
func command(t *testing.T, env []string, args ...string) *process {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	t.Cleanup(cancel)
	p := &process{t: t, cmd: exec.CommandContext(ctx, self, args...), temp: t.TempDir()}
	p.cmd.Env = slices.Concat(os.Environ(), []string{"TMPDIR=" + p.temp, "XDG_RUNTIME_DIR=" + t.TempDir()}, env)
	p.cmd.Stdout, p.cmd.Stderr = &p.stdout, &p.stderr
	p.wait = sync.OnceValue(p.cmd.Wait)
	return p
}

func troupe(t *testing.T, args ...string) *process {
	t.Helper()
	return command(t, nil, append([]string{"troupe"}, args...)...)
}

func (p *process) start() *process {
	p.t.Helper()
	if err := p.cmd.Start(); err != nil {
		p.t.Fatal(err)
	}
	p.t.Cleanup(func() { _ = p.wait() }) // the end of the test's context has killed it
	return p
}

// expect waits for the process to exit with status, having said these things on standard error.
// It returns the standard output.
func (p *process) expect(status int, complaints ...string) string {
	p.t.Helper()
	if p.cmd.Process == nil {
		p.start()
	}
	if err := p.wait(); p.cmd.ProcessState.ExitCode() != status {
		p.t.Fatalf("%q: got %v, want status %d\n%.2000s%s", p.cmd.Args[1:], err, status, &p.stdout, &p.stderr)
	}
	for _, want := range complaints {
		if !strings.Contains(p.stderr.String(), want) {
			p.t.Errorf("%q: standard error lacks %q:\n%s", p.cmd.Args[1:], want, &p.stderr)
		}
	}
	return p.stdout.String()
}

// await returns the first group of each match of pattern in standard output, once there are n.
func (p *process) await(n int, pattern string) []string {
	p.t.Helper()
	re := regexp.MustCompile(pattern)
	var found []string
	if !eventually(func() bool {
		found = nil
		for _, m := range re.FindAllStringSubmatch(p.stdout.String(), -1) {
			found = append(found, m[1])
		}
		return len(found) >= n
	}) {
		p.t.Fatalf("no %d of %q in:\n%s%s", n, pattern, &p.stdout, &p.stderr)
	}
	return found
}

func (p *process) signal(sig os.Signal) {
	p.t.Helper()
	if err := p.cmd.Process.Signal(sig); err != nil {
		p.t.Fatal(err)
	}
}

func eventually(done func() bool) bool {
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			return false
		}
	}
	return true
}

func needTools(t *testing.T, tools ...string) {
	t.Helper()
	for _, tool := range tools {
		if _, err := exec.LookPath(tool); err != nil {
			t.Skip(err)
		}
	}
}

func number(text string) int {
	n, _ := strconv.Atoi(text)
	return n
}

// kill signals the one process whose id a program has printed.
func kill(t *testing.T, pid string, sig syscall.Signal) {
	t.Helper()
	if number(pid) <= 1 {
		t.Fatalf("%q is not the id of one of the test's processes", pid)
	}
	if err := syscall.Kill(number(pid), sig); err != nil {
		t.Fatal(err)
	}
}

// alive counts a zombie as dead: in a container nobody may be there to reap it.
func alive(pid string) bool {
	if stat, err := os.ReadFile("/proc/" + pid + "/stat"); err == nil {
		return !bytes.Contains(stat, []byte(") Z "))
	}
	return !errors.Is(syscall.Kill(number(pid), 0), syscall.ESRCH)
}

func expectGone(t *testing.T, pids []string) {
	t.Helper()
	if !eventually(func() bool { return !slices.ContainsFunc(pids, alive) }) {
		t.Errorf("left running: %v", slices.DeleteFunc(pids, func(pid string) bool { return !alive(pid) }))
	}
}

func sortedLines(text string) []string {
	return slices.Sorted(strings.SplitSeq(strings.TrimSuffix(text, "\n"), "\n"))
}

func expectLines(t *testing.T, got string, want ...string) {
	t.Helper()
	if slices.Sort(want); !slices.Equal(sortedLines(got), want) {
		t.Errorf("got lines\n%q, want\n%q", sortedLines(got), want)
	}
}

func writeFile(t *testing.T, text string) string {
	t.Helper()
	name := t.TempDir() + "/file"
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return name
}
