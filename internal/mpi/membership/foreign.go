package membership

import (
	"slices"

	"github.com/troupe/troupe/internal/encoding/fault"
)

// A view lists a foreign peer while either side has a communicator with the other, and not after its
// run has ended or its link was lost. The owner's communicators keep their peers themselves, with what
// became of them. If the two meet again, the peer is a new one.

// Listed returns the foreign peer at an address, or nil. For one that is not listed, the owner makes
// a new Peer to pass to Receive or Claim.
func (v *View[T]) Listed(a Address) *Peer[T] { return v.foreign[a] }

// A Merge is a merge with other jobs that is under way.
type Merge[T any] struct {
	// A peer may have met this job, and ended, before this process knows of it.
	departed map[Address]*Peer[T]
}

// BeginMerge must come before any other job can learn of the merge, and EndMerge after its last Claim.
func (v *View[T]) BeginMerge() *Merge[T] {
	m := &Merge[T]{departed: map[Address]*Peer[T]{}}
	v.merges = append(v.merges, m)
	return m
}

// EndMerge undoes BeginMerge.
func (v *View[T]) EndMerge(m *Merge[T]) {
	v.merges = slices.DeleteFunc(v.merges, func(other *Merge[T]) bool { return other == m })
}

// Claim returns the peer that a merged communicator is to have at p's address: the one that is known
// there, or else p.
func (v *View[T]) Claim(m *Merge[T], p *Peer[T]) *Peer[T] {
	if departed := m.departed[p.address]; departed != nil {
		p = departed
	} else if listed := v.foreign[p.address]; listed != nil {
		p = listed
	} else {
		v.list(p)
	}
	p.claimed = true
	return p
}

// Release says that no communicator has a peer any more, however often it was claimed.
func (v *View[T]) Release(p *Peer[T]) {
	if p.claimed = false; !v.closed && v.foreign[p.address] == p {
		v.letGo(p)
	}
}

// RejectMerge parts from a foreign peer that counts on a merge which has failed here.
func (v *View[T]) RejectMerge(p *Peer[T], cause error) {
	v.send(p, MergeFailed, fault.Append(nil, cause))
	v.lose(p, cause, false)
}

// list has the job's news go to a peer, and the peer's come to it.
func (v *View[T]) list(p *Peer[T]) {
	if p.Foreign() {
		if v.foreign == nil {
			v.foreign = map[Address]*Peer[T]{}
		}
		v.foreign[p.address] = p
	}
}

func (v *View[T]) unlist(p *Peer[T]) {
	if v.foreign[p.address] == p {
		delete(v.foreign, p.address)
	}
	v.unwatch(p)
}

// letGo asks a peer without a claim for no more news, and forgets it unless it wants some itself.
func (v *View[T]) letGo(p *Peer[T]) {
	if p.followed.Swap(false) {
		v.send(p, Unfollow, nil)
	}
	if v.unwatch(p); !p.follows {
		v.unlist(p)
	}
}

// depart forgets a foreign peer whose run is over.
func (v *View[T]) depart(p *Peer[T]) {
	if v.foreign[p.address] != p {
		return
	}
	v.unlist(p)
	v.doTo(Connect, p) // a later link, to a node that has left, would be waited for until it is lost
	for _, m := range v.merges {
		if m.departed[p.address] == nil {
			m.departed[p.address] = p
		}
	}
}
