//go:build unix

package launch

import (
	"context"
	"errors"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// Signals are those that [Job.Signals] takes beside the ones that end any command: one more that ends
// a job, two that are only passed on, and those of job control.
func Signals() []os.Signal {
	signals := []os.Signal{syscall.SIGQUIT, syscall.SIGUSR1, syscall.SIGUSR2, syscall.SIGCONT}
	if !signal.Ignored(syscall.SIGTSTP) {
		signals = append(signals, syscall.SIGTSTP)
	}
	return signals
}

// passOn acts on a signal that does not end the job, and reports whether it was one.
func (r *run) passOn(sig os.Signal) bool {
	switch sig {
	case syscall.SIGUSR1, syscall.SIGUSR2:
		r.procs.notify(sig)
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
		return false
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
// would stop the launcher, as any read of a terminal from the background does.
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
