package comm

import (
	"sync/atomic"

	"github.com/troupe/troupe/internal/fault"
)

// A Task is work in independent parts.
type Task interface {
	Do(part int) error
}

// work is a task that a leader shares with the ranks that wait for it.
type work struct {
	task       Task
	parts      int64
	left       atomic.Int64 // parts that nobody has begun; below zero there are none
	unfinished atomic.Int64
	failure    atomic.Pointer[error]
	finished   Signal

	bySeat bool         // the parts are the seats
	number uint64       // of the task
	cursor atomic.Int64 // all seats before it have been claimed
}

// shareBytes is the least work that repays waking another thread.
const shareBytes = 128 << 10

// Share does all parts of a task, which touches about so many bytes, on as many cores as is useful.
func (r *Round) Share(task Task, parts, bytes int) error {
	c := r.leader
	st, w := c.station, &c.station.work
	helpers := min(parts, len(st.comms), int(c.group.job.host.cores.Load()), 1+bytes/shareBytes) - 1
	if helpers <= 0 {
		for part := range parts {
			if err := task.Do(part); err != nil {
				return err
			}
		}
		return nil
	}

	w.task, w.parts = task, int64(parts)
	w.number++
	w.cursor.Store(0)
	w.unfinished.Store(w.parts)
	w.left.Store(w.parts)
	for i := 0; helpers > 0; i++ {
		if other := &st.comms[i]; other != c {
			other.slot.signal.Fire()
			helpers--
		}
	}
	w.help(c)
	c.awaitSurely(&w.finished)
	w.task = nil
	if err := w.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// ShareBySeat is Share with a part for each seat, which that seat's rank does if it is at hand. Its
// core is where the part's memory is cached.
func (r *Round) ShareBySeat(task Task, bytes int) error {
	st := r.leader.station
	st.work.bySeat = true
	defer func() { st.work.bySeat = false }()
	return r.Share(task, len(st.comms), bytes)
}

func (w *work) help(c *Comm) {
	for w.left.Load() > 0 {
		switch left := w.left.Add(-1); {
		case left < 0:
		case w.bySeat:
			w.do(w.claim(c))
		default:
			w.do(int(w.parts - 1 - left))
		}
	}
}

// claim returns a seat that nobody has begun, c's own if it can. The caller has counted one off left.
func (w *work) claim(c *Comm) int {
	seat := int(c.group.members[c.rank].seat)
	for c.station.comms[seat].slot.claimed.Swap(w.number) == w.number {
		seat = int(w.cursor.Add(1) - 1)
	}
	return seat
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
