package main

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// A terminal has a shell with job control on it. Its process's standard output is the screen.
type terminal struct {
	*process
	keyboard *os.File
}

// onTerminal has the shell run a script, in which "$@" is the launcher's command.
func onTerminal(p *process, script string) terminal {
	t := p.t
	t.Helper()
	bash, err := exec.LookPath("bash")
	if err != nil {
		t.Skip(err)
	}
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		t.Skip(err)
	}
	t.Cleanup(func() { keyboard.Close() })
	index, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0)
	}
	if err != nil {
		t.Fatal(err)
	}
	tty, err := os.OpenFile(fmt.Sprint("/dev/pts/", index), os.O_RDWR|syscall.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer tty.Close()
	p.cmd.Path, p.cmd.Args = bash, slices.Concat([]string{"bash", "-m", "-c", script, "bash"}, p.cmd.Args)
	p.cmd.Stdin, p.cmd.Stdout, p.cmd.Stderr = tty, tty, tty
	p.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Setctty: true}
	p.start()
	go func() { _, _ = io.Copy(&p.stdout, keyboard) }() // until all have closed the terminal
	return terminal{p, keyboard}
}

func (term terminal) press(keys string) {
	term.t.Helper()
	if _, err := io.WriteString(term.keyboard, keys); err != nil {
		term.t.Fatal(err)
	}
}

func TestKeysOfATerminal(t *testing.T) {
	needTools(t, "ps")
	bothWays(t, func(t *testing.T, run func(...string) *process) {
		const node = `echo "pid $$ ."; [ $TROUPE_NODE = 1 ] || { printf 'How many? '; read n; echo "$n it is"; }; exec sleep 100`
		term := onTerminal(run("sh", "-c", node), `"$@"; echo paused; read -r line; echo "the shell got $line"; fg >/dev/null`)
		pids := term.await(2, `pid (\d+) `)
		term.await(1, `(How many\? )`)

		term.press("\x1a") // Ctrl-Z
		term.await(1, `(paused)`)
		if !eventually(func() bool { return isStopped(pids[0]) && isStopped(pids[1]) }) {
			t.Fatalf("not both of %v have stopped", pids)
		}
		term.press("word\n")
		term.await(1, `(the shell got word)`)
		term.press("3\n")
		term.await(1, `(3 it is)`)

		term.press("\x03") // Ctrl-C
		term.await(1, `(stopped the job on a signal)`)
		expectGone(t, pids)
	})
}

// So it is under "ssh -t" or "docker run -t". Nothing could resume a launcher that had stopped.
func TestCtrlZWithoutAShellIsIgnored(t *testing.T) {
	t.Parallel()
	term := onTerminal(troupe(t, "run", "sh", "-c", `echo ready; while read word; do echo "got $word"; done`), `exec "$@"`)
	term.await(1, `(ready)`)
	for _, word := range []string{"one", "two", "three"} {
		term.press("\x1a" + word + "\n")
		term.await(1, "(got "+word+")")
	}
	term.press("\x04") // Ctrl-D
	term.expect(0)
}

func TestOneNodeWritesToTheTerminalItself(t *testing.T) {
	t.Parallel()
	// Reading the terminal from the background would stop it, and the job would hang.
	const node = `trap 'echo resized; exit 0' WINCH; [ -t 1 ] && [ -t 2 ] && stty size <&1; cat /dev/tty; echo "cat gave $?"; sleep 100 & wait`
	term := onTerminal(troupe(t, "run", "sh", "-c", node), `"$@"; exit $?`)
	term.await(1, `(cat gave 1)`)
	if err := unix.IoctlSetWinsize(int(term.keyboard.Fd()), unix.TIOCSWINSZ, &unix.Winsize{Row: 24, Col: 80}); err != nil {
		t.Fatal(err)
	}
	term.await(1, `(resized)`)
	if screen := term.expect(0); !strings.HasPrefix(screen, "0 0\r\n") {
		t.Errorf("the screen has %q", screen)
	}
}
