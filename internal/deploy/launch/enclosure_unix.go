//go:build unix

package launch

import (
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// An enclosure is a process group led by a guard: a shell that waits on a pipe which only the
// launcher holds open, and then kills the group. The guard comes first, so there is no moment at
// which a member is unguarded, and it is reaped last, so the group's id cannot pass to a stranger.
type enclosure struct {
	guard    *exec.Cmd
	lifeline io.Closer
	members  []*os.Process
}

func newEnclosure() (*enclosure, error) {
	guard := exec.Command("/bin/sh", "-c", "trap '' HUP INT TERM; echo; read -r line; kill -s KILL 0")
	guard.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	lifeline, err := guard.StdinPipe()
	if err != nil {
		return nil, err
	}
	ready, err := guard.StdoutPipe()
	if err != nil {
		return nil, err
	}
	if err := guard.Start(); err != nil {
		return nil, err
	}
	e := &enclosure{guard: guard, lifeline: lifeline}
	// Until it has set its trap, a signal meant for the members would end it.
	if _, err := io.ReadFull(ready, make([]byte, 1)); err != nil {
		e.close()
		return nil, err
	}
	return e, nil
}

func (e *enclosure) start(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: e.guard.Process.Pid}
	dieWithParent(cmd.SysProcAttr)
	if err := cmd.Start(); err != nil {
		return err
	}
	e.members = append(e.members, cmd.Process)
	return nil
}

// signal ignores errors, which only say that a process is already gone.
func (e *enclosure) signal(sig os.Signal) {
	number, _ := sig.(syscall.Signal)
	_ = syscall.Kill(-e.guard.Process.Pid, number)
	for _, p := range e.members {
		// Some wrappers, such as timeout and setsid, make a group of their own.
		if id, err := syscall.Getpgid(p.Pid); err == nil && id == p.Pid && p.Signal(syscall.Signal(0)) == nil {
			_ = syscall.Kill(-id, number)
		}
	}
}

func (e *enclosure) kill() { e.signal(syscall.SIGKILL) }

func (e *enclosure) close() {
	e.kill()
	_ = e.guard.Wait() // it was killed
}

// awaitForeground returns once the launcher may read the terminal. Reading it from the background
// would stop the launcher, and the job's server with it.
func awaitForeground(terminal *os.File) {
	for {
		owner, err := unix.IoctlGetInt(int(terminal.Fd()), unix.TIOCGPGRP)
		if own, _ := syscall.Getpgid(0); err != nil || owner == own {
			return
		}
		time.Sleep(250 * time.Millisecond)
	}
}
