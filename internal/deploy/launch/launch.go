// Package launch runs copies of a program, here or through ssh, as one unit: their output arrives in
// whole lines, one's failure ends the rest, and none outlives the launcher, however that ends.
package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/troupe/troupe/internal/deploy/hostfile"
	"github.com/troupe/troupe/internal/encoding/fault"
)

const (
	// ownExit is how long the other nodes get to fail by themselves after one has. They usually
	// know of the error, and one of them may be about to print it.
	ownExit = time.Second
	// cleanUp is how long a node gets between being asked to stop and being killed.
	cleanUp = 3 * time.Second
)

// A Job is a program and the nodes to run it as.
type Job struct {
	Command []string // the program and its arguments
	Nodes   []Node
	SSH     []string // the ssh command and its options
	Tag     bool     // start each line of output with its node's index
	Survive bool     // a node's failure ends no other, and the job fails only if all do
	Hosted  string   // where node 0 will serve NATS for the others, if it is to; all must be local

	Stdin          *os.File // for node 0
	Stdout, Stderr io.Writer
	Signals        <-chan os.Signal // passed on to the nodes; a second one kills them
}

// A Node is one copy of the program.
type Node struct {
	Host hostfile.Host // zero for this host
	Env  []string      // NAME=value, beside what it inherits

	// Server, if set for a remote node, is the port of a NATS server on the launcher's host.
	// The node's NATS_URL names it by the address that its ssh connection came from.
	Server string
}

// An ExitError says why a job failed, and with which status the launcher should exit.
type ExitError struct {
	Status int
	Reason string
}

func (e *ExitError) Error() string { return e.Reason }

// Run returns when every node has ended and its output is written. The error is an [*ExitError] for
// the first node that failed, with any that then exited with the same status, or for a signal. It names the
// nodes that had to be stopped.
func (j *Job) Run() error {
	procs, err := newGroup()
	if err != nil {
		return fmt.Errorf("set up the nodes' process group: %w", err)
	}
	stopping, stop := context.WithCancel(context.Background())
	defer stop()
	r := &run{Job: j, procs: procs, out: newOutput(), exits: make(chan ending, len(j.Nodes)), stopping: stopping, stop: stop}
	r.logins, r.listening = map[string]chan struct{}{}, make(chan struct{})
	for _, node := range j.Nodes {
		r.logins[node.Host.Name] = make(chan struct{}, maxLogins)
	}
	for i, node := range j.Nodes {
		go func() {
			switch {
			case j.Hosted != "":
				r.exits <- ending{i, r.runHosted(i)}
			case node.Host.Name == "":
				r.exits <- ending{i, r.runLocal(i)}
			default:
				r.exits <- ending{i, r.runRemote(i)}
			}
		}()
	}
	err = r.supervise()
	procs.close()

	// Whoever reads the output may take their time, unless the user has asked to stop.
	var giveUp <-chan time.Time
	if r.interrupted {
		giveUp = time.After(cleanUp)
	}
	select {
	case writeErr := <-r.out.finish():
		return cmp.Or(err, writeErr)
	case sig := <-j.Signals:
		return cmp.Or(err, interruption(sig))
	case <-giveUp:
		return err
	}
}

// A run is a job in progress.
type run struct {
	*Job
	procs *group
	out   *output
	exits chan ending // one for each node

	logins    map[string]chan struct{} // by host: has a value for each login under way
	listening chan struct{}            // closed once node 0 serves at Hosted

	stopping    context.Context // done once the nodes are to stop
	stop        func()
	interrupted bool
}

// An ending is how a node has ended.
type ending struct {
	node int
	err  error
}

// supervise waits for all nodes, and hurries them along once the job has failed.
func (r *run) supervise() error {
	var (
		failure   error
		alike     []int // the nodes that exited, unasked, with the status of failure
		stopped   []int // those that ran until they were asked to stop
		outlived  []int // those that failed under Survive
		succeeded bool
		ask, kill <-chan time.Time
	)
	askToStop := func(sig os.Signal) {
		r.stop()
		r.procs.signal(sig)
		ask, kill = nil, time.After(cleanUp)
	}
	for left := len(r.Nodes); left > 0; {
		select {
		case e := <-r.exits:
			err := e.err
			left--
			succeeded = succeeded || err == nil
			switch {
			case errors.Is(err, context.Canceled) || errors.Is(err, errStopping): // it never started
			case r.stopping.Err() != nil:
				stopped = append(stopped, e.node)
			case err == nil:
			case r.Survive && !errors.As(err, new(notStarted)):
				r.out.say(r.Stderr, "troupe: "+err.Error())
				failure, outlived = cmp.Or(failure, err), append(outlived, e.node)
			case ask == nil:
				failure, alike, ask = err, []int{e.node}, time.After(ownExit)
			case ownStatus(err) != 0 && ownStatus(err) == ownStatus(failure):
				alike = append(alike, e.node)
			}
		case <-ask:
			askToStop(syscall.SIGTERM)
		case <-kill:
			r.procs.kill()
		case sig := <-r.Signals:
			if r.interrupted {
				r.procs.kill()
				break
			}
			if r.interrupted = true; failure == nil || r.Survive {
				failure = interruption(sig)
			}
			askToStop(sig)
		}
	}
	if r.Survive && ask == nil && r.stopping.Err() == nil {
		if succeeded {
			if outlived != nil {
				r.out.say(r.Stderr, fmt.Sprintf("troupe: the job has ended without %s, which failed; first, %v", nameNodes(outlived), failure))
			}
			return nil
		}
		return &ExitError{status(failure), "every node has failed"} // and each has had its line
	}
	// A rank's error ends all nodes at once, so which came first says nothing of where it was.
	if len(alike) > 1 && ownStatus(failure) != 0 {
		failure = &ExitError{status(failure), fmt.Sprintf("%s exited with status %d", nameNodes(alike), status(failure))}
	}
	switch {
	case stopped == nil || r.interrupted:
		return failure
	case isSignal(status(failure)) && r.Hosted == "":
		return fmt.Errorf("%w; stopped %s, which -survive would leave running", failure, nameNodes(stopped))
	}
	return fmt.Errorf("%w; stopped %s", failure, nameNodes(stopped))
}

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
	return &ExitError{128 + int(number), fmt.Sprintf("stopped the job on a signal (%v)", sig)}
}

// notStarted marks a node that never ran. The others would wait for it for ever, so it ends even a
// job that survives failures.
type notStarted struct{ error }

func (e notStarted) Unwrap() error { return e.error }

// cannotStart uses the statuses that shells do.
func cannotStart(node string, err error) error {
	status := 126
	if errors.Is(err, exec.ErrNotFound) || errors.Is(err, os.ErrNotExist) {
		status = 127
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

func (r *run) tag(node int) string {
	if !r.Tag {
		return ""
	}
	return fmt.Sprintf("[%d] ", node)
}
