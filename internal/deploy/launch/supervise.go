package launch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"
)

const (
	// ownExit is how long the other nodes get to fail by themselves after one has. They usually
	// know of the error, and one of them may be about to print it.
	ownExit = time.Second
	// carrierExit is how long a carrier gets to end once its node is killed, and then after SIGTERM.
	carrierExit = 2 * time.Second
	// sameRequest is the time within which a second signal only repeats the first, as those of timeout do.
	sameRequest = 500 * time.Millisecond
	// lastStart is how long after a node's end another may still say that it waits for a job which has started.
	lastStart = 2 * time.Second
	// lateExit is how long after the others a node may stay in a job that survives, before it is named.
	lateExit = 3 * time.Second
)

// An ending is how a node has ended.
type ending struct {
	node int
	err  error
}

// An outcome is what the nodes' endings add up to.
type outcome struct {
	failure   error
	alike     []int // the nodes that exited, unasked, with the status of failure
	stopped   []int // those that ran until they were asked to stop
	outlived  []int // those that failed under Survive
	early     []int // those that exited with status 0 before any failed
	succeeded bool

	ended   []int // all, in order
	first   ending
	firstAt time.Time
}

// supervise waits for all nodes, and hurries them along once the job has failed.
func (r *run) supervise() error {
	var (
		o                          outcome
		ask, kill, hangUp, abandon <-chan time.Time
		late                       <-chan time.Time
	)
	askToStop := func(sig os.Signal) {
		r.stop()
		r.procs.stop(sig)
		ask, kill = nil, time.After(r.Grace)
	}
	killAll := func() {
		r.procs.stop(syscall.SIGKILL)
		r.endGrace()
		kill, hangUp = nil, time.After(carrierExit)
	}
	for left := len(r.Nodes); left > 0; {
		select {
		case e := <-r.endings:
			left--
			if r.note(&o, e) {
				ask = time.After(ownExit)
			}
			if r.Survive {
				late = time.After(lateExit)
			}
		case nodes := <-r.Exits.Waiting():
			if r.noteWaiting(&o, nodes) {
				askToStop(syscall.SIGTERM)
			}
		case <-late:
			r.nameLateNodes(o.ended)
		case <-ask:
			askToStop(syscall.SIGTERM)
		case <-kill:
			r.nameKilledNodes(o.ended)
			killAll()
		case <-hangUp:
			r.procs.stopCarriers(false)
			abandon = time.After(carrierExit)
		case <-abandon:
			r.procs.stopCarriers(true)
		case sig := <-r.Signals:
			switch {
			case r.passOn(sig):
			case time.Since(r.interruptedAt) < sameRequest:
			case r.interrupted:
				killAll()
			default:
				if r.interrupted, r.interruptedAt = true, time.Now(); o.failure == nil || r.Survive {
					o.failure = interruption(sig)
				}
				askToStop(sig)
			}
		}
	}
	return r.result(o)
}

// note adds an ending to the outcome, and reports whether it is the one that ends the job.
func (r *run) note(o *outcome, e ending) bool {
	if o.ended = append(o.ended, e.node); len(o.ended) == 1 {
		o.first, o.firstAt = e, time.Now()
	}
	err := e.err
	o.succeeded = o.succeeded || err == nil
	switch {
	case errors.Is(err, context.Canceled) || errors.Is(err, errStopping): // it never started
		return false
	case r.stopping.Err() != nil:
		o.stopped = append(o.stopped, e.node)
		return false
	case err == nil:
		r.Exits.Report(e.node, fmt.Sprintf("node %d exited with status 0", e.node))
	case status(err) != loginFailed || r.Nodes[e.node].Host.Name == "": // or else it may be running still
		r.Exits.Report(e.node, err.Error())
	}
	switch {
	case err == nil:
		if o.failure == nil {
			o.early = append(o.early, e.node)
		}
	case r.Survive && !errors.As(err, new(notStarted)):
		r.out.say("%v", err)
		o.failure, o.outlived = cmp.Or(o.failure, err), append(o.outlived, e.node)
	case o.alike == nil:
		o.failure, o.alike = err, []int{e.node}
		return true
	case ownStatus(err) != 0 && ownStatus(err) == ownStatus(o.failure):
		o.alike = append(o.alike, e.node)
	}
	return false
}

// noteWaiting takes a node's word that it waits for a job of so many nodes to start. It reports whether
// that ends the job, because one of them has ended and so will never come.
func (r *run) noteWaiting(o *outcome, nodes int) bool {
	if nodes != len(r.Nodes) || o.ended == nil || time.Since(o.firstAt) < lastStart || o.alike != nil || r.stopping.Err() != nil {
		return false
	}
	how := cmp.Or(o.first.err, fmt.Errorf("node %d exited with status 0", o.first.node))
	o.failure = &ExitError{status(how), fmt.Sprintf("%v before it joined the job, which cannot start without it", how)}
	o.alike, o.early = []int{o.first.node}, nil
	return true
}

// nameLateNodes says which nodes are still in a job that has ended for another.
func (r *run) nameLateNodes(ended []int) {
	var late []int
	for node := range r.Nodes {
		if r.Exits.InJob(node) && !slices.Contains(ended, node) {
			late = append(late, node)
		}
	}
	if late != nil && slices.ContainsFunc(ended, r.Exits.Finished) && r.stopping.Err() == nil {
		r.out.say("waiting for %s, still in the job that the others have left; if a node is frozen, kill it or interrupt this command", nameNodes(late))
	}
}

// nameKilledNodes says which nodes have outlasted their grace. One may have been saving its work.
func (r *run) nameKilledNodes(ended []int) {
	var running []int
	for node := range r.Nodes {
		if !slices.Contains(ended, node) {
			running = append(running, node)
		}
	}
	r.out.say("killing %s, still running %v after being asked to stop: -grace gives more time", nameNodes(running), r.Grace)
}

func (r *run) result(o outcome) error {
	failure := o.failure
	if r.Survive && o.alike == nil && !r.interrupted {
		if !o.succeeded {
			return &ExitError{status(failure), "every node has failed"} // and each has had its line
		}
		if o.outlived != nil {
			r.out.say("the job has ended without %s, which failed; first, %v", nameNodes(o.outlived), failure)
		}
		return nil
	}
	// A rank's error ends all nodes at once, so which came first says nothing of where it was.
	if len(o.alike) > 1 && ownStatus(failure) != 0 {
		failure = &ExitError{status(failure), fmt.Sprintf("%s exited with status %d", nameNodes(o.alike), status(failure))}
	}
	if early := slices.DeleteFunc(o.early, func(node int) bool { return !r.Exits.InJob(node) }); len(early) > 0 && o.alike != nil {
		failure = fmt.Errorf("%s exited with status 0 in the middle of the job, as by os.Exit in a rank; then %w", nameNodes(early), failure)
	}
	switch {
	case r.interrupted:
		return interrupted{failure}
	case o.stopped == nil:
		return failure
	case isSignal(status(failure)) && r.Hosted == "" && !r.Survive:
		return fmt.Errorf("%w; stopped %s, which -survive would leave running", failure, nameNodes(o.stopped))
	}
	return fmt.Errorf("%w; stopped %s", failure, nameNodes(o.stopped))
}
