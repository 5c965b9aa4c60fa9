//go:build unix

package launch

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// forPrograms are the signals that mean nothing to the launcher, and that users and schedulers send to programs.
var forPrograms = []os.Signal{syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGALRM, syscall.SIGXCPU}

// Notify sends to c the signals that [Job.Signals] takes beside the ones that end any command.
func Notify(c chan<- os.Signal) {
	signal.Notify(c, forPrograms...)
	signal.Notify(c, syscall.SIGQUIT, syscall.SIGCONT, syscall.SIGWINCH)
	// In its session's own group the launcher has no shell that could resume it, and the system discards Ctrl-Z.
	group, _ := unix.Getpgid(0)
	if session, _ := unix.Getsid(0); session != group && !signal.Ignored(syscall.SIGTSTP) {
		signal.Notify(c, syscall.SIGTSTP)
	}
	// The nodes inherit this. They are not the terminal's foreground group, so one that used the terminal
	// would be stopped, and the job would hang. Now it may write, and gets an error if it reads.
	signal.Ignore(syscall.SIGTTIN, syscall.SIGTTOU)
}

// passOn acts on a signal that does not end the job, and reports whether it was one.
func (r *run) passOn(sig os.Signal) bool {
	switch sig {
	case syscall.SIGWINCH:
		r.procs.signalHere(sig)
	case syscall.SIGTSTP:
		r.procs.pause()
		if len(r.Signals) > 0 { // it may be the SIGCONT, and no other would come
			r.procs.resume()
			break
		}
		// A Go program that has once asked for SIGTSTP can no longer be stopped by it.
		_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
	case syscall.SIGCONT:
		r.procs.resume()
	default:
		if !slices.Contains(forPrograms, sig) {
			return false
		}
		r.procs.notify(sig)
	}
	return true
}

// signalName is what a shell calls a signal. Its number may differ on another host.
func signalName(sig os.Signal) string {
	number, _ := sig.(syscall.Signal)
	return strings.TrimPrefix(unix.SignalName(number), "SIG")
}

// awaitInput reports whether stdin can be read, once it can or ctx has ended. A read that waited could
// not be interrupted. It would take input from the job's next attempt, and after Ctrl-Z and "bg" it
// would fail, as any read of a terminal from the background does.
func awaitInput(ctx context.Context, stdin *os.File) bool {
	const look = 250 * time.Millisecond
	fd := int(stdin.Fd())
	for ctx.Err() == nil {
		var set unix.FdSet
		set.Set(fd)
		timeout := unix.NsecToTimeval(look.Nanoseconds())
		if n, err := unix.Select(fd+1, &set, nil, nil, &timeout); errors.Is(err, unix.EINTR) || err == nil && n == 0 {
			continue
		}
		owner, err := unix.IoctlGetInt(fd, unix.TIOCGPGRP)
		if own, _ := syscall.Getpgid(0); err != nil || owner == own {
			break
		}
		time.Sleep(look)
	}
	return ctx.Err() == nil
}
