package shard

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/actors/background"
	"github.com/troupe/troupe/internal/actors/placement"
)

// A Runtime runs a member's ranks, and takes the calls that reach the member from outside troupe. Its
// methods are listed in their usual order. Those without a context must not block.
type Runtime interface {
	// Open starts to take outside calls. The member is in the table, but no other host has heard of it.
	Open(ctx context.Context) error

	// Joined gives the pool's ID, before any Spawn.
	Joined(pool uint64)

	// Spawn starts a rank, and does not wait for its creation. An error ends the membership.
	Spawn(Assignment) (Rank, error)

	// Drain leaves new outside calls to other hosts, before a member that leaves gives its ranks away.
	Drain(ctx context.Context) error

	// AwaitIdle waits for the outside calls under way, once the ranks have gone.
	AwaitIdle(ctx context.Context) error

	// Close takes no more outside calls. The membership has ended, perhaps before Open.
	Close()

	// Release frees what is left, once the ranks have ended.
	Release()
}

// An Assignment is a rank's stay on one host, which lasts for one epoch.
type Assignment struct {
	Rank    int
	Epoch   uint64
	ID      uint64   // what requests for it are addressed to
	State   []byte   // what the last host handed over; nil if there is none
	Moved   bool     // it has come since the member joined
	Startup *Startup // nil unless the member is starting
}

// A Rank runs an assignment. Before each method it asks [Member.MayAct].
type Rank interface {
	// AwaitCreation waits for a rank that has a Startup. If it cannot be created, it calls Fail. Then, or
	// if the Startup's context ends first, it ends as by Kill, and keeps the state that it was handed.
	AwaitCreation(ctx context.Context) error

	// Resume has it ask MayAct again.
	Resume()

	// Vacate has it refuse new messages with [ErrMoved], empty its mailbox, save its state and end.
	Vacate()

	// Kill has it end as soon as it can, and refuse with [ErrMoved] what it has not started.
	Kill(cause error)

	// Closed reports whether it takes no more messages.
	Closed() bool

	// Ended is closed when it has ended.
	Ended() <-chan struct{}

	// OnEnd calls f, which does not block, when it has ended, or at once if it has.
	OnEnd(f func())

	// TakeState returns what a rank that has ended saved, or was handed and has not restored, or nil.
	TakeState() []byte

	// Forget says that its ID need no longer be known: the table has left its epoch behind.
	Forget()
}

type heldRank struct {
	Rank
	epoch uint64
}

// A stateKey names the state that a rank had at the end of an epoch.
type stateKey struct {
	rank  int
	epoch uint64
}

// A rankSet is a member's ranks, and the states that wait for ranks to come.
type rankSet struct {
	member  *Member
	applied atomic.Uint64 // the revision of the table that the ranks follow

	mu     sync.Mutex // held in Joined, Spawn and Release, and never taken under a Rank's
	ranks  map[int]heldRank
	states map[stateKey][]byte

	startup  *Startup // for the ranks that come, until the first share is complete
	starting []Rank   // those that were given it, and that nobody has waited for
}

func (s *rankSet) beginStartup(startup *Startup) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.startup = startup
}

// takeStarting returns the ranks whose creation is to be waited for. With last, there will be no more.
func (s *rankSet) takeStarting(last bool) (ranks []Rank) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if ranks, s.starting = s.starting, nil; last {
		s.startup = nil
	}
	return ranks
}

// apply spawns the ranks that have come to this host, and forgets those that have gone.
func (s *rankSet) apply(t *TableSnapshot) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	m, applied := s.member, s.applied.Load()
	if m.ctx.Err() != nil || t.revision <= applied {
		return nil
	}
	if applied == 0 {
		m.runtime.Joined(t.ID)
	}
	// An evicted host's rank may be closed for a move, and wait for the lease. It stays, for End to kill.
	listed := t.lists(m.ID())
	for rank, old := range s.ranks {
		if listed && t.At(rank).Epoch != old.epoch && old.Closed() {
			delete(s.ranks, rank)
			old.Forget()
		}
	}
	for _, span := range t.Owned(m.ID()) {
		for rank := span.Start; rank < span.End && span.Epoch >= applied; rank++ {
			spawned, err := m.runtime.Spawn(Assignment{
				Rank: rank, Epoch: span.Epoch, ID: RankID(t.ID, rank, span.Epoch),
				State: s.states[stateKey{rank, span.Prior}], Moved: applied > 0, Startup: s.startup,
			})
			if err != nil {
				return err
			}
			s.ranks[rank] = heldRank{spawned, span.Epoch}
			if s.startup != nil {
				s.starting = append(s.starting, spawned)
			}
		}
	}
	maps.DeleteFunc(s.states, func(key stateKey, _ []byte) bool { return key.epoch < t.At(key.rank).Epoch })
	s.applied.Store(t.revision)
	m.beaconDue.Raise()
	return nil
}

func (s *rankSet) all() []Rank {
	s.mu.Lock()
	defer s.mu.Unlock()
	all := make([]Rank, 0, len(s.ranks))
	for _, r := range s.ranks {
		all = append(all, r.Rank)
	}
	return all
}

// get returns the zero value if the rank is not here.
func (s *rankSet) get(rank int) heldRank {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.ranks[rank]
}

// assignedBy returns, in order, the ranks that a table gives this host, or nil unless all are here.
func (s *rankSet) assignedBy(t *placement.Table) (ranks []Rank) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, span := range t.Owned(s.member.ID()) {
		for rank := span.Start; rank < span.End; rank++ {
			r, here := s.ranks[rank]
			if !here || r.epoch != span.Epoch {
				return nil
			}
			ranks = append(ranks, r.Rank)
		}
	}
	return ranks
}

func (s *rankSet) keepState(key stateKey, state []byte) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.states != nil && state != nil {
		s.states[key] = state
	}
}

func (s *rankSet) release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range s.ranks {
		r.Forget()
	}
	s.ranks, s.states, s.startup, s.starting = nil, nil, nil, nil
	s.member.runtime.Release()
}

func awaitEnded(ctx context.Context, ranks []Rank) error {
	for _, r := range ranks {
		if err := background.Await(ctx, r.Ended()); err != nil {
			return err
		}
	}
	return nil
}
