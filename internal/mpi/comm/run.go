package comm

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime"
	"time"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/schedule"
	"github.com/troupe/troupe/internal/rt/callsite"
	"github.com/troupe/troupe/natsbus"
)

// A Body is what each rank of a job runs, on a goroutine of its own.
type Body func(ctx context.Context, world *Comm) error

// grace is how long a job waits for something that should be immediate: for ranks to say what they
// were waiting for when their context ended, or for the survivors of a loss to wind up.
const grace = time.Second

type ownKey struct{}

// OwnJob returns a context for a job that troupe runs for itself, which profiles and traces leave out.
func OwnJob(ctx context.Context) context.Context { return context.WithValue(ctx, ownKey{}, true) }

// Run runs this process's share of a job, and returns when all its ranks, everywhere, have.
func (n *Node) Run(ctx context.Context, spec Spec, body Body) error {
	token, err := natsbus.Token(spec.Name)
	if err != nil {
		return fmt.Errorf("job name: %w", err)
	}
	spec.own = ctx.Value(ownKey{}) != nil
	unique := ""
	if spec.Nodes > 0 {
		unique = spec.Name
	}
	leave, err := n.admit(unique)
	if err != nil {
		return err
	}
	defer leave()

	j, err := n.start(ctx, token, spec)
	if err != nil {
		return fmt.Errorf("starting job %q: %w", spec.Name, err)
	}
	defer j.close()
	return j.execute(ctx, body)
}

func (n *Node) start(ctx context.Context, token string, spec Spec) (*Job, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if spec.Nodes > 1 {
		return n.bootstrap(ctx, token, spec)
	}
	alone := spec.place([]Place{{n.bus.Self(), n.bus.Config().ViaNATS}})
	j, err := newJob(n, runID{id: rand.Uint64()}, token, spec, alone)
	if err != nil {
		return nil, err
	}
	n.inbound.Lock()
	defer n.inbound.Unlock()
	n.jobs[j.run] = j
	return j, nil
}

func (s Spec) place(nodes []Place) Placement {
	if s.NodeOf != nil {
		return Placement{nodes, s.NodeOf}
	}
	nodeOf := make([]int, s.Size)
	for node := range nodes {
		block := schedule.Cut(s.Size, len(nodes), node)
		for rank := block.Lo; rank < block.Hi; rank++ {
			nodeOf[rank] = node
		}
	}
	return Placement{nodes, nodeOf}
}

func (j *Job) execute(parent context.Context, body Body) error {
	ctx, cancel := context.WithCancelCause(parent)
	defer cancel(errJobEnded)
	defer context.AfterFunc(ctx, j.wakeAll)() // by which time ctx has its error, unlike at parent's end

	j.mu.Lock()
	j.attach(ctx, cancel)
	j.view.WatchRing()
	j.unlock()
	if j.spec.Survive && len(j.peers) > 1 {
		j.prepareArbiter(ctx)
	}

	j.node.cores.AddRanks(len(j.ranks))
	if j.profile != nil {
		j.profile.Start()
	}
	for i := range j.world.comms {
		go j.runRank(ctx, &j.world.comms[i], body)
	}
	j.supervise(parent)

	err := j.result()
	if err == nil {
		j.warnOfRefusal()
		j.warnOfUnreceived()
	}
	if j.profile != nil {
		j.endProfile(err)
	}
	return err
}

// bodyFunc names a function that is in the stack of a rank's own goroutine, and not in those of its
// children.
var bodyFunc = runtime.FuncForPC(reflect.ValueOf((*Job).runRank).Pointer()).Name()

func (j *Job) runRank(ctx context.Context, world *Comm, body Body) {
	err := errGoexit
	defer func() {
		if v := recover(); v != nil {
			err = fault.Recovered(v)
		}
		if world.timer != nil {
			world.timer.Finish()
		}
		j.Finish(world.rank, err)
	}()
	err = body(j.Context(ctx, world.rank), world)
}

// supervise returns when the run is over, and always after the local ranks.
func (j *Job) supervise(ctx context.Context) {
	stalls := newStallWatch(j)
	defer stalls.ticker.Stop()
	var (
		cancelled, closing = ctx.Done(), j.node.closing.Done()
		overdue, patience  <-chan time.Time
		unresponsive       <-chan time.Time
	)
	for {
		idle, ended := j.progress(ctx)
		if ended {
			return
		}
		if f := j.failure.Load(); f != nil && idle && patience == nil {
			patience = time.After(j.patience(f.cause))
		}
		if j.failure.Load() != nil && !idle && unresponsive == nil {
			unresponsive = time.After(2 * grace)
		}
		select {
		case <-j.changed:
		case <-unresponsive:
			j.warnOfUnresponsiveRanks()
		case <-stalls.ticker.C:
			stalls.tick()
		case <-cancelled:
			// The ranks' own errors say more than the context's, so they get the first word.
			cancelled, overdue = nil, time.After(grace)
		case <-overdue:
			j.quit(context.Cause(ctx))
		case <-closing:
			closing = nil
			j.quit(errNodeClosed)
		case <-patience:
			return
		}
	}
}

// warnOfUnresponsiveRanks says why Run does not return, since a goroutine cannot be stopped from outside.
func (j *Job) warnOfUnresponsiveRanks() {
	var running []int
	for i := range j.ranks {
		if r := &j.ranks[i]; !r.returned.Load() {
			running = append(running, r.world)
		}
	}
	if running == nil {
		return
	}
	details := []any{"job", j.spec.Name, "error", j.failure.Load().cause, "running", fault.Ranks(running)}
	if line := callsite.OfRanks(bodyFunc)[j.spec.Name][running[0]]; line != "" {
		details = append(details, "at", line)
	}
	j.node.log.Warn("troupe: the job has failed, and waits for ranks that have not looked at their context", details...)
}

// patience is how long a failed job waits for the ranks of other processes to return.
func (j *Job) patience(cause error) time.Duration {
	if errors.Is(cause, natsbus.ErrNodeLost) {
		return grace
	}
	return j.node.bus.Config().DeadAfter
}

func (j *Job) progress(ctx context.Context) (idle, ended bool) {
	j.mu.Lock()
	defer j.unlock()
	j.handInPart()
	return j.view.Progress(context.Cause(ctx))
}
