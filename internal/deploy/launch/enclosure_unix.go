//go:build unix

package launch

import (
	"context"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
)

// An enclosure is a process group led by a guard: a shell that waits on a pipe which only the
// launcher holds open, and then kills the group. The guard comes first, so there is no moment at
// which a member is unguarded, and it is reaped last, so the group's id cannot pass to a stranger.
type enclosure struct {
	guard    *exec.Cmd
	lifeline io.Closer
	members  []*os.Process
	death    syscall.Signal // what a member gets when the launcher dies
}

// newEnclosure returns an empty enclosure. If the launcher dies, the members of a gentle one get SIGTERM
// first, on which srun ends its task.
func newEnclosure(gentle bool) (*enclosure, error) {
	end, death := "kill -s KILL 0", syscall.SIGKILL
	if gentle {
		end, death = "kill -s TERM 0; sleep 2; "+end, syscall.SIGTERM
	}
	guard := exec.Command("/bin/sh", "-c", "trap '' HUP INT QUIT TERM TSTP TTIN TTOU USR1 USR2; echo; read -r line; "+end)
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
	e := &enclosure{guard: guard, lifeline: lifeline, death: death}
	// Until it has set its trap, a signal meant for the members would end it.
	if _, err := io.ReadFull(ready, make([]byte, 1)); err != nil {
		e.close()
		return nil, err
	}
	return e, nil
}

func (e *enclosure) start(cmd *exec.Cmd) error {
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pgid: e.guard.Process.Pid}
	dieWithParent(cmd.SysProcAttr, e.death)
	if err := cmd.Start(); err != nil {
		return err
	}
	e.members = append(e.members, cmd.Process)
	return nil
}

// signal reaches the members and their descendants.
func (e *enclosure) signal(sig os.Signal) {
	number, _ := sig.(syscall.Signal)
	e.signalGroups(number, number)
}

// signalGroups ignores errors, which only say that a process is already gone.
func (e *enclosure) signalGroups(own, others syscall.Signal) {
	_ = syscall.Kill(-e.guard.Process.Pid, own)
	for _, p := range e.members {
		// Some wrappers, such as timeout and setsid, make a group of their own.
		if id, err := syscall.Getpgid(p.Pid); err == nil && id == p.Pid && p.Signal(syscall.Signal(0)) == nil {
			_ = syscall.Kill(-id, others)
		}
	}
}

// occupied reports whether ps shows a live process in the group beside the guard.
func (e *enclosure) occupied(ctx context.Context) bool {
	ps := exec.CommandContext(ctx, "ps", "-A", "-o", "pgid=", "-o", "pid=", "-o", "stat=")
	ps.SysProcAttr = &syscall.SysProcAttr{Setpgid: true} // out of reach of the terminal's keys
	list, _ := ps.Output()                               // not every system has it
	guard := strconv.Itoa(e.guard.Process.Pid)
	for line := range strings.Lines(string(list)) {
		if p := strings.Fields(line); len(p) == 3 && p[0] == guard && p[1] != guard && p[2][0] != 'Z' {
			return true
		}
	}
	return false
}

// pause stops the members. A group in a session of its own would not get SIGTSTP.
func (e *enclosure) pause()  { e.signalGroups(syscall.SIGTSTP, syscall.SIGSTOP) }
func (e *enclosure) resume() { e.signal(syscall.SIGCONT) }

func (e *enclosure) kill() { e.signal(syscall.SIGKILL) }

func (e *enclosure) close() {
	e.kill()
	_ = e.guard.Wait() // it was killed
}
