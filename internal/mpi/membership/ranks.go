package membership

import (
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/wire"
)

// localRanks is what has become of this process's ranks.
type localRanks struct {
	running   int
	failed    []rankFailure // under Survive, oldest first
	finished  []int         // oldest first
	published int           // how many of finished the followers were told of
}

type rankFailure struct {
	rank int
	err  error
}

// RankFailed fails the job, or under Survive lets it go on without a local rank. RankReturned must follow.
func (v *View[T]) RankFailed(rank int, err error) {
	if !v.config.Survive {
		v.Abort(err)
		return
	}
	v.local.failed = append(v.local.failed, rankFailure{rank, err})
	if !v.config.Loopback {
		v.markFailed(v.self, rank, err)
	}
	if v.stopped {
		return
	}
	body := numberAndCause(rank, err)
	for p := range v.Peers {
		if v.remote(p) {
			v.send(p, Failed, body)
		}
	}
}

// RankReturned counts a local rank out, and reports whether it was the last. It has finished if it is
// ok and the job has not failed; the owner must then call Publish soon.
func (v *View[T]) RankReturned(rank int, ok bool) (finished, last bool) {
	if finished = ok && !v.stopped; finished {
		v.local.finished = append(v.local.finished, rank)
	}
	v.local.running--
	return finished, v.local.running == 0
}

// Publish tells the followers, in one message each, of the ranks that have finished since the last call.
func (v *View[T]) Publish() {
	news := v.local.finished[v.local.published:]
	if len(news) == 0 || v.closed {
		return
	}
	v.local.published = len(v.local.finished)
	body := wire.AppendInts(nil, news)
	for p := range v.Peers {
		if p.follows {
			v.send(p, Finished, body)
		}
	}
}

// Follow asks for news of a peer's ranks. The owner calls it before the first wait for one, so peers
// that nobody waits for cost no messages.
func (v *View[T]) Follow(p *Peer[T]) {
	if p.followed.Swap(true) || !v.remote(p) {
		return
	}
	v.send(p, Follow, nil)
	if p.Foreign() || !v.ring {
		v.Watch(p)
	}
}

// catchUp tells a new follower what has happened so far.
func (v *View[T]) catchUp(p *Peer[T]) {
	if v.cause != nil {
		v.send(p, Abort, fault.Append(nil, v.cause))
		return
	}
	for _, f := range v.local.failed {
		v.send(p, Failed, numberAndCause(f.rank, f.err))
	}
	if len(v.local.finished) > 0 {
		v.send(p, Finished, wire.AppendInts(nil, v.local.finished))
	}
}

func (v *View[T]) markFinished(p *Peer[T], ranks []int) {
	if p.finished == nil {
		p.finished = map[int]bool{}
	}
	for _, rank := range ranks {
		p.finished[rank] = true
	}
	v.do(NoteFinish)
}

func (v *View[T]) markFailed(p *Peer[T], rank int, err error) {
	if p.failed == nil {
		p.failed = map[int]error{}
	}
	p.failed[rank] = err
	v.do(NoteFault)
}
