package launch

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"

	"github.com/troupe/troupe/internal/encoding/fault"
)

// An ExitError says why a job failed, and with which status the launcher should exit.
type ExitError struct {
	Status int
	Reason string
}

func (e *ExitError) Error() string { return e.Reason }

// Restartable reports whether a job that failed with err is worth starting again. It is not if the user
// has stopped it, or if a program cannot run at all.
func Restartable(err error) bool {
	return errors.As(err, new(*ExitError)) && !errors.As(err, new(interrupted)) &&
		(!errors.As(err, new(notStarted)) || status(err) == loginFailed)
}

// LoginFailed reports whether err is that a host could not be reached.
func LoginFailed(err error) bool {
	return errors.As(err, new(notStarted)) && status(err) == loginFailed
}

// interrupted marks the end of a job that got a signal.
type interrupted struct{ error }

func (e interrupted) Unwrap() error { return e.error }

func nameNodes(nodes []int) string {
	return strings.Replace(fault.Ranks(slices.Sorted(slices.Values(nodes))), "rank", "node", 1)
}

// status returns what the launcher would exit with after a failure.
func status(failure error) int {
	if exit, ok := errors.AsType[*ExitError](failure); ok {
		return exit.Status
	}
	return 1
}

// isSignal reports whether a status is one by which shells say that a signal has ended a program.
func isSignal(status int) bool { return status > 128 && status < 160 }

// ownStatus returns the status that a program chose, or 0 if err has one of a shell, a signal or ssh.
func ownStatus(err error) int {
	if exit, ok := errors.AsType[*ExitError](err); ok && exit.Status < 126 {
		return exit.Status
	}
	return 0
}

func interruption(sig os.Signal) error {
	number, _ := sig.(syscall.Signal)
	return interrupted{&ExitError{128 + int(number), fmt.Sprintf("stopped the job on a signal (%v)", sig)}}
}

// notStarted marks a node that never ran. The others would wait for it for ever, so it ends even a
// job that survives failures.
type notStarted struct{ error }

func (e notStarted) Unwrap() error { return e.error }

// tooLong is the cure for arguments and variables that a system refuses.
const tooLong = `its arguments, variables and rankfile are too much together; on Linux, "ulimit -s 32768" allows 6 MiB`

// cannotStart uses the statuses that shells do.
func cannotStart(node string, err error) error {
	status := 126
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, os.ErrNotExist) {
		status = 127
	} else if errors.Is(err, syscall.E2BIG) {
		err = fmt.Errorf("%w: %s", err, tooLong)
	}
	return notStarted{&ExitError{status, fmt.Sprintf("cannot start %s: %v", node, err)}}
}

// exitError turns the result of waiting for a node's process into the job's error.
func exitError(node string, err error) error {
	var exit *exec.ExitError
	if !errors.As(err, &exit) {
		return err
	}
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return &ExitError{128 + int(status.Signal()), fmt.Sprintf("%s was ended by signal %d (%v)", node, status.Signal(), status.Signal())}
	}
	return &ExitError{exit.ExitCode(), fmt.Sprintf("%s exited with status %d", node, exit.ExitCode())}
}
