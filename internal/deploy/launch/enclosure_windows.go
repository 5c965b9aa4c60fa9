package launch

import (
	"context"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/windows"
)

// An enclosure relies on a job object that ends its processes when its one handle closes, which is
// when the launcher exits. The launcher itself is in it, so every descendant is from its first
// instruction.
type enclosure struct{ members []*os.Process }

var enterJob = sync.OnceValue(func() error {
	job, err := windows.CreateJobObject(nil, nil)
	if err != nil {
		return err
	}
	var limits windows.JOBOBJECT_EXTENDED_LIMIT_INFORMATION
	limits.BasicLimitInformation.LimitFlags = windows.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
	// The call takes the address as an integer, so the struct must be where it cannot move.
	var pin runtime.Pinner
	pin.Pin(&limits)
	defer pin.Unpin()
	_, err = windows.SetInformationJobObject(job, windows.JobObjectExtendedLimitInformation,
		uintptr(unsafe.Pointer(&limits)), uint32(unsafe.Sizeof(limits)))
	if err != nil {
		return err
	}
	return windows.AssignProcessToJobObject(job, windows.CurrentProcess())
})

func newEnclosure(bool) (*enclosure, error) { return &enclosure{}, enterJob() }

func (e *enclosure) start(cmd *exec.Cmd) error {
	// In a console group of its own, a member gets Ctrl-C only through signal.
	cmd.SysProcAttr = &syscall.SysProcAttr{CreationFlags: windows.CREATE_NEW_PROCESS_GROUP}
	if err := cmd.Start(); err != nil {
		return err
	}
	e.members = append(e.members, cmd.Process)
	return nil
}

// signal sends Ctrl-Break, the only event that can be aimed at a group. Go programs see os.Interrupt.
func (e *enclosure) signal(os.Signal) {
	for _, p := range e.members {
		// The handle keeps the id from being reused, and there is none once the process is reaped.
		_ = p.WithHandle(func(uintptr) {
			_ = windows.GenerateConsoleCtrlEvent(windows.CTRL_BREAK_EVENT, uint32(p.Pid))
		})
	}
}

// kill ends the members. Their descendants end with the launcher.
func (e *enclosure) kill() {
	for _, p := range e.members {
		_ = p.Kill() // it may be gone already
	}
}

func (e *enclosure) close() { e.kill() }

// occupied cannot tell the nodes' descendants from the launcher's, which share its job object.
func (e *enclosure) occupied(context.Context) bool { return false }

// Windows has no job control.
func (e *enclosure) pause()  {}
func (e *enclosure) resume() {}
