package comm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/troupe/troupe/internal/encoding/fault"
)

// errRevokeCalled marks the revocations that the program has asked for, which say nothing of why.
var errRevokeCalled = errors.New("the program has called Revoke")

// isEcho reports whether a rank's error only follows from what has happened to another.
func isEcho(err error) bool {
	_, failed := errors.AsType[*fault.FailedError](err)
	return failed || errors.Is(err, ErrRevoked) || errors.Is(err, context.Canceled)
}

// failedRanks keeps the errors of a job's local ranks from hiding each other. It is guarded by job.mu.
type failedRanks struct {
	causes, echoes int
	firstCause     error
}

// add reports whether to log the failure. Of very many, ever fewer are logged.
func (f *failedRanks) add(err error) bool {
	const allUpTo = 16
	if isEcho(err) {
		f.echoes++
		return f.echoes&(f.echoes-1) == 0
	}
	if f.causes++; f.causes == 1 {
		f.firstCause = err
	}
	return f.causes <= allUpTo || f.causes&(f.causes-1) == 0
}

func (j *Job) warnOfFailure(err error, failures int) {
	details := []any{"job", j.spec.Name, "error", err, "failures", failures}
	if p, ok := errors.AsType[*fault.PanicError](err); ok && !isEcho(err) {
		details = append(details, "stack", p.Stack)
	}
	j.node.log.Warn("troupe: a rank has failed, and the job goes on without it", details...)
}

// result returns what Run does.
func (j *Job) result() error {
	j.mu.Lock()
	defer j.mu.Unlock()
	err := j.view.Err()
	// A rank that revokes and then returns its error can be overtaken by those that it has stopped.
	if cause := j.failedRanks.firstCause; cause != nil && errors.Is(err, errRevokeCalled) && !errors.Is(err, cause) {
		err = fault.Also(cause, err)
	}
	// Under Survive, a job can outlive a rank and then fail for a reason of its own.
	if f := j.failure.Load(); f != nil && f.cause != nil && !errors.Is(err, f.cause) &&
		!errors.Is(f.cause, context.Canceled) && !errors.Is(f.cause, context.DeadlineExceeded) {
		err = fmt.Errorf("%w; the job has failed: %w", err, f.cause)
	}
	return err
}

// failures returns the ranks of the world that the job has outlived, and by rank why a few of them
// have failed.
func (j *Job) failures() (ranks []int, causes map[int]string) {
	const most = 3
	if !j.spec.Survive || j.news.faults.Load() == 0 {
		return nil, nil
	}
	var errs []error
	j.mu.Lock()
	for rank := range j.roster.members {
		if _, err := j.roster.identity(rank).peer.fate(rank); err != nil {
			ranks, errs = append(ranks, rank), append(errs, err)
		}
	}
	j.mu.Unlock()

	var told []string
	causes = map[int]string{}
	onlyEchoes := !slices.ContainsFunc(errs, func(err error) bool { return !isEcho(err) })
	for i := 0; i < len(errs) && len(told) < most; i++ {
		err := errs[i]
		if e, ok := err.(*fault.RankError); ok { //nolint:errorlint // Only the root names this rank.
			err = e.Err
		}
		if text := firstLine(err); isEcho(err) == onlyEchoes && !slices.Contains(told, text) {
			causes[ranks[i]], told = text, append(told, text)
		}
	}
	return ranks, causes
}

func firstLine(err error) string {
	line, _, _ := strings.Cut(fmt.Sprintf("%.1000v", err), "\n")
	return line
}

// A refusal is the first collective of a job that has failed for its arguments. If the program ignores
// that error, all later calls on the communicator fail too, and return zeros.
type refusal struct {
	first   atomic.Pointer[refusedCall]
	repeats atomic.Int64
	logged  atomic.Bool
}

type refusedCall struct {
	group      uint64
	kind, comm string
	err        error
}

func (c *Comm) noteRefusal(kind string, err error) {
	c.group.job.refusal.first.CompareAndSwap(nil, &refusedCall{c.group.id, kind, c.Name(), err})
}

// noteBlocked counts a call that fails because of the refusal. A few may be clean-up, but a program
// that makes more is going on, and may never reach its end.
func (c *Comm) noteBlocked() {
	const cleanUp = 3 // calls a rank
	j := c.group.job
	if first := j.refusal.first.Load(); first != nil && first.group == c.group.id && j.refusal.repeats.Add(1) > int64(cleanUp*len(j.ranks)) {
		j.warnOfRefusal()
	}
}

func (j *Job) warnOfRefusal() {
	if first := j.refusal.first.Load(); first != nil && !j.refusal.logged.Swap(true) {
		j.node.log.Warn("troupe: a collective call has failed, and the program has gone on; later calls on its communicator fail too, and return zeros",
			"job", j.spec.Name, "call", first.kind, "comm", first.comm, "error", first.err)
	}
}
