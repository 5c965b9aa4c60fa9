package comm

import (
	"slices"
	"sync/atomic"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/schedule"
	"github.com/troupe/troupe/internal/rt/park"
)

// A Task is work in independent parts.
type Task interface {
	Do(part int) error
}

// work is a task that a leader shares with the ranks that wait for it.
type work struct {
	task       Task
	ranges     []partRange
	left       atomic.Int64 // parts that nobody has begun; below zero there are none
	unfinished atomic.Int64
	failure    atomic.Pointer[error]
	finished   park.Signal

	byRank bool         // the parts are the positions
	number uint64       // of the task
	cursor atomic.Int64 // all positions before it have been claimed

	lately atomic.Bool // the latest round has shared a task
}

// A partRange is the parts that one core begins with. A task that is repeated, as most are, then finds
// their memory in that core's cache.
type partRange struct {
	next atomic.Int64
	end  int64
	_    [48]byte
}

// shareBytes is the least work that repays waking another thread.
const shareBytes = 128 << 10

// Cores returns how many cores the process's ranks can use at once.
func (r *Round) Cores() int {
	return min(len(r.leader.local.comms), r.leader.group.job.node.cores.Count())
}

// Share does all parts of a task, which touches about so many bytes, on as many cores as is useful.
func (r *Round) Share(task Task, parts, bytes int) error {
	c := r.leader
	lg, w := c.local, &c.local.work
	helpers := min(parts, r.Cores(), 1+bytes/shareBytes) - 1
	if helpers <= 0 {
		for part := range parts {
			if err := task.Do(part); err != nil {
				return err
			}
		}
		return nil
	}

	w.task, w.ranges = task, slices.Grow(w.ranges[:0], helpers+1)[:helpers+1]
	for i := range w.ranges {
		cut := schedule.Cut(parts, helpers+1, i)
		w.ranges[i].next.Store(int64(cut.Lo))
		w.ranges[i].end = int64(cut.Hi)
	}
	w.number++
	w.cursor.Store(0)
	w.unfinished.Store(int64(parts))
	w.left.Store(int64(parts))
	lg.wakeHelpers(c, helpers)
	if w.byRank && c.self.waiter.CanSpin(0) {
		w.leadOwn(c)
	}
	w.help(c)
	c.self.waiter.Await(&w.finished, len(lg.comms)-1-helpers)
	w.task = nil
	if err := w.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// wakeHelpers wakes so many ranks, first those that have kept their cores.
func (lg *localGroup) wakeHelpers(leader *Comm, helpers int) {
	for _, awake := range [...]bool{true, false} {
		for i := 0; i < len(lg.comms) && helpers > 0; i++ {
			if other := &lg.comms[i]; other != leader && other.coll.awake.Load() == awake {
				other.coll.signal.Fire()
				helpers--
			}
		}
	}
}

// ShareByRank is Share with a part for each position, which that position's rank does if it is at hand. Its
// core is where the part's memory is cached.
func (r *Round) ShareByRank(task Task, bytes int) error {
	lg := r.leader.local
	lg.work.byRank = true
	defer func() { lg.work.byRank = false }()
	return r.Share(task, len(lg.comms), bytes)
}

// leadOwn does the leader's position, and gives the others, who each have a core, a moment to take theirs.
func (w *work) leadOwn(c *Comm) {
	if w.left.Add(-1) >= 0 {
		w.do(w.claim(c))
	}
	park.Pause(func() bool { return w.left.Load() <= 0 })
}

func (w *work) help(c *Comm) {
	if w.left.Load() <= 0 {
		return
	}
	for at := currentCore(); w.left.Load() > 0; {
		switch {
		case w.left.Add(-1) < 0:
		case w.byRank:
			w.do(w.claim(c))
		default:
			w.do(w.next(&at))
		}
	}
}

// next returns a part that nobody has begun, from the partRange at or a later one. The caller has
// counted one off left.
func (w *work) next(at *int) int {
	for ; ; *at++ {
		s := &w.ranges[*at%len(w.ranges)]
		if part := s.next.Add(1) - 1; part < s.end {
			return int(part)
		}
	}
}

// claim returns a position that nobody has begun, c's own if it can. The caller has counted one off left.
func (w *work) claim(c *Comm) int {
	pos := int(c.group.members[c.rank].pos)
	for c.local.comms[pos].coll.claimed.Swap(w.number) == w.number {
		pos = int(w.cursor.Add(1) - 1)
	}
	return pos
}

func (w *work) do(part int) {
	err := errGoexit
	defer func() {
		if v := recover(); v != nil {
			err = fault.Recovered(v)
		}
		if err != nil {
			w.failure.CompareAndSwap(nil, new(err))
		}
		if w.unfinished.Add(-1) == 0 {
			w.finished.Fire()
		}
	}()
	err = w.task.Do(part)
}
