package membership

import (
	"time"

	"github.com/troupe/troupe/internal/encoding/fault"
)

// A Config describes one process's share of a run.
type Config[T any] struct {
	Nodes    []*Peer[T] // the run's processes, in the same order on each
	Self     int        // index in Nodes
	Ranks    int        // how many this process runs
	Survive  bool       // the job goes on without what fails
	Loopback bool       // the local ranks reach each other by a link too
	Start    time.Time  // until when the process is known to be in touch with the others
	Errors   Errors[T]
}

// Errors words the causes that a view itself finds.
type Errors[T any] interface {
	// Failed lays the failure of a whole process at its ranks.
	Failed(peer T, cause error) error
	// Lost is Failed for a process that is lost.
	Lost(peer T, cause error) error
	// Evicted says that a peer has given this process up.
	Evicted(by T) error
}

// A View is what one process believes about its job. It is not safe for concurrent use.
type View[T any] struct {
	config  Config[T]
	self    *Peer[T]
	local   localRanks
	foreign map[Address]*Peer[T]
	merges  []*Merge[T] // under way
	window  livenessWindow
	actions []Action[T]

	ring     bool     // the nodes watch each other whether they follow or not
	reported *Peer[T] // the coordinator that was told that the local ranks are done
	cause    error    // why the job has failed here
	stopped  bool     // the job has failed here, or is closed
	ended    bool     // all ranks of the run have returned, or this node has left it
	closed   bool
}

// Init prepares a view.
func (v *View[T]) Init(c Config[T]) {
	for i, p := range c.Nodes {
		p.index = i
	}
	v.config, v.self, v.local.running, v.window = c, c.Nodes[c.Self], c.Ranks, newLivenessWindow(c.Start)
}

// Peers yields the run's own peers, and then the foreign ones that are listed.
func (v *View[T]) Peers(yield func(*Peer[T]) bool) {
	for _, p := range v.config.Nodes {
		if !yield(p) {
			return
		}
	}
	for _, p := range v.foreign {
		if !yield(p) {
			return
		}
	}
}

// remote reports whether the peer's ranks are reached by a link.
func (v *View[T]) remote(p *Peer[T]) bool { return p != v.self || v.config.Loopback }

// Err returns the result of the run in this process: the failure of its first rank, or else of the job.
func (v *View[T]) Err() error {
	if len(v.local.failed) > 0 {
		return v.local.failed[0].err
	}
	return v.cause
}

// Abort fails the job here, and tells every process that it talks to.
func (v *View[T]) Abort(cause error) { v.abort(cause, Send) }

// abort keeps the first cause, since later ones are mostly its echoes.
func (v *View[T]) abort(cause error, send Op) {
	if v.stopped {
		return
	}
	v.cause, v.stopped = cause, true
	v.actions = append(v.actions, Action[T]{Op: Fail, Cause: cause})
	body := fault.Append(nil, cause)
	for p := range v.Peers {
		if p != v.self {
			v.sendBy(send, p, Abort, body)
		}
	}
	v.do(Prompt)
}

// Abandon fails a run that this process will never start, though others may have.
func (v *View[T]) Abandon(cause error) {
	v.Abort(v.config.Errors.Failed(v.self.owner, cause))
	v.sendToRun(Gone)
}

// Quit fails this process's share of the job. Under Survive, the others go on.
func (v *View[T]) Quit(cause error) {
	if len(v.config.Nodes) > 1 {
		cause = v.config.Errors.Failed(v.self.owner, cause)
	}
	if v.config.Survive && !v.stopped {
		v.leave(cause)
	}
	v.Abort(cause)
}

// leave has the other nodes of the run take this one for lost, and talks to them no more.
func (v *View[T]) leave(cause error) {
	v.tellLost(v.self, cause)
	for _, p := range v.config.Nodes {
		p.silenced.Store(true)
	}
	v.ended = true
}

// Progress moves the run towards its end. Each node tells the coordinator when it is idle, which is
// when its ranks have returned, and the coordinator tells all when all are. If cancelled is not nil,
// an idle node quits with that cause, and does not wait.
func (v *View[T]) Progress(cancelled error) (idle, ended bool) {
	if v.local.running > 0 {
		return false, false
	}
	if cancelled != nil && !v.ended {
		v.Quit(cancelled)
	}
	coordinator := v.coordinator()
	if v.reported != coordinator && !v.ended {
		v.reported = coordinator
		if coordinator != v.self {
			v.send(coordinator, Done, nil)
		}
	}
	if coordinator == v.self && !v.ended && v.othersDone() {
		v.sendToRun(End)
		v.end()
	}
	return true, v.ended
}

// Coordinates reports whether this node is the coordinator: the first that is not lost.
func (v *View[T]) Coordinates() bool { return v.coordinator() == v.self }

// Coordinator returns that node.
func (v *View[T]) Coordinator() T { return v.coordinator().owner }

// Idle reports whether this process's ranks have all returned.
func (v *View[T]) Idle() bool { return v.local.running == 0 }

func (v *View[T]) coordinator() *Peer[T] {
	for _, p := range v.config.Nodes {
		if p.lost == nil {
			return p
		}
	}
	return v.self
}

func (v *View[T]) othersDone() bool {
	for _, p := range v.config.Nodes {
		if p != v.self && !p.done && !p.gone && p.lost == nil {
			return false
		}
	}
	return true
}

func (v *View[T]) end() {
	v.ended = true
	v.do(Prompt)
}

// Close ends the job in this process, and says so to those who would wait for it.
func (v *View[T]) Close() {
	v.stopped, v.closed = true, true
	for p := range v.Peers {
		if p != v.self && (p.follows || p.Foreign()) {
			v.send(p, Gone, nil)
		}
		v.unwatch(p)
	}
}
