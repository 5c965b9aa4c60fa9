package comm

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/troupe/troupe/internal/report/tap"
	"github.com/troupe/troupe/internal/report/waitfor"
	"github.com/troupe/troupe/internal/rt/callsite"
	"github.com/troupe/troupe/internal/rt/park"
)

// A Wait says what one goroutine of a rank is blocked in.
type Wait struct {
	Call       string // such as "allreduce" or "recv from rank 0, tag 7"
	Note       string // such as what the mailbox holds instead
	Clue       bool   // the note points to a likely mistake
	For        []int  // the members that it waits for; AnySource stands alone
	Collective bool   // it waits for those of For, or else of all members, that are not in a collective

	receives bool // it is a receive or probe of the user's, from For[0]
	tag      int  // that it wants
}

// A surveyor lets a job's waiters be surveyed, by one caller at a time.
type surveyor struct {
	mu     sync.Mutex             // held for the whole of a survey, and taken before any other lock
	asking atomic.Pointer[survey] // the one under way
	groups groupList              // where to look for ranks' messages
}

// A survey collects descriptions from parked goroutines. Each writes its own, so a wait records
// nothing while nobody asks.
type survey struct {
	listener tap.Listener // if not nil, hears of the waits instead

	mu     sync.Mutex
	owed   map[*rank]debt
	share  waitfor.Share
	alike  map[waitKey]int // indices in share.Waits
	groups map[*group]bool
}

// A debt is how many goroutines of a rank have yet to answer. It lapses when the rank moves.
type debt struct {
	goroutines int
	moves      uint64
}

type waitKey struct {
	call, note, line  string
	group             *group
	firstFor, lastFor int
	aside, brief      bool
}

// survey asks the job's parked goroutines in this process what they wait for.
func (j *Job) survey(listener tap.Listener) *survey {
	j.surveyor.mu.Lock()
	defer j.surveyor.mu.Unlock()
	s := &survey{listener: listener, owed: map[*rank]debt{}, alike: map[waitKey]int{}, groups: map[*group]bool{}}
	for i := range j.ranks {
		if goroutines, moves := j.ranks[i].waiter.Parked(); goroutines > 0 {
			s.owed[&j.ranks[i]] = debt{goroutines, moves}
		}
	}
	// The deadline is for those in Waiter.Await, who do not answer.
	deadline := time.Now().Add(grace/2 + time.Duration(len(s.owed))*100*time.Microsecond)
	s.share.InFlight = j.inFlight() // first, or a packet could end a wait that has been described and not be counted
	j.surveyor.asking.Store(s)
	defer j.surveyor.asking.Store(nil)
	j.wakeAll()
	for pause := 50 * time.Microsecond; !s.settled(time.Now().After(deadline)); pause = min(2*pause, 20*time.Millisecond) {
		time.Sleep(pause)
	}
	return s
}

// settled reports whether no more answers are due. From then on none is taken.
func (s *survey) settled(overdue bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for r, d := range s.owed {
		if _, moves := r.waiter.Parked(); d.goroutines > 0 && moves == d.moves && !overdue {
			return false
		}
		delete(s.owed, r)
	}
	return true
}

func (j *Job) inFlight() (packets int64) {
	j.mu.Lock()
	defer j.mu.Unlock()
	for _, p := range j.peers {
		if !p.Silenced() {
			packets += p.sent.Load() - p.received.Load()
		}
	}
	return packets
}

// answer runs on the goroutine that waits in p.
func (s *survey) answer(c *Comm, p *park.Parker, began tap.Time, w Wait) {
	g, waited := c.group, c.self.waiter.Waited(p)
	w = c.withStray(w)
	line, body := callsite.Here(bodyFunc)
	// In a turn the actor's worker stands for the rank, and has no function of this package to show it.
	key := waitKey{call: w.Call, note: w.Note, line: line, group: g, aside: !body && !g.job.isTurn(), brief: waited < waitfor.Steady}
	if n := len(w.For); n > 0 {
		key.firstFor, key.lastFor = w.For[0], w.For[n-1]
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	d := s.owed[c.self]
	if d.goroutines == 0 {
		return
	}
	s.owed[c.self] = debt{d.goroutines - 1, d.moves}
	if s.listener != nil {
		e := c.waitEvent(began, w)
		e.End = tap.Now()
		s.listener.Hear(e)
		return
	}
	i, known := s.alike[key]
	if !known {
		i, s.alike[key], s.groups[g] = len(s.share.Waits), len(s.share.Waits), true
		s.share.Waits = append(s.share.Waits, waitfor.Wait{
			Call: w.Call, Note: w.Note, Clue: w.Clue, Line: line, Comm: g.name(), Group: g.id,
			Aside: key.aside, Brief: key.brief, Waited: waited,
		})
		s.addNeed(&s.share.Waits[i], g, w)
	}
	all := &s.share.Waits[i]
	all.Ranks, all.Waited = append(all.Ranks, c.self.world), min(all.Waited, waited)
}

func (s *survey) addNeed(all *waitfor.Wait, g *group, w Wait) {
	switch {
	case w.Collective:
		all.Need = waitfor.Collective
	case slices.Equal(w.For, []int{AnySource}):
		all.Need, w.For = waitfor.Any, nil
	}
	all.For = g.parties(w.For)
	if all.Need == waitfor.Each || w.For != nil || s.share.Members[g.id] != nil {
		return
	}
	everyone := make([]int, len(g.members))
	for member := range everyone {
		everyone[member] = member
	}
	if s.share.Members == nil {
		s.share.Members = map[uint64][]waitfor.Party{}
	}
	s.share.Members[g.id] = g.parties(everyone)
}

// parties names members as their own jobs do.
func (r *roster) parties(members []int) (parties []waitfor.Party) {
	index := map[runID]int{}
	for _, member := range members {
		who := r.identity(member).global()
		i, known := index[who.run]
		if !known {
			i, index[who.run] = len(parties), len(parties)
			parties = append(parties, waitfor.Party{Job: who.run.key()})
		}
		parties[i].Ranks = append(parties[i].Ranks, who.world)
	}
	return parties
}

// key identifies a run outside this package.
func (run runID) key() uint64 { return mix(run.id, run.turn) }

// awaiting describes a wait in a round for the ranks of a process. If the round is opened, they in turn
// wait for all others.
func (c *Comm) awaiting(proc int) Wait {
	w := Wait{Call: c.coll.call.Kind, Collective: true}
	if c.coll.call.Planned {
		w.For = c.group.procs[proc].ranks
	}
	return w
}

// receiving describes a wait for a message, and what the mailbox holds instead.
func (c *Comm) receiving(from, tag int, probing bool) Wait {
	w := Wait{Call: describeRecv(c.group.shown(from), tag, probing), For: []int{from}, receives: tag >= AnyTag, tag: tag}
	held, which := c.box.Summarize(from), ""
	switch {
	case held.Count == 0:
		return w
	case !held.Oldest:
		which = "s, one"
	case held.Count > 1:
		which = "s, the oldest"
	}
	w.Note = fmt.Sprintf("its mailbox holds %d message%s from rank %d, with tag %d", held.Count, which, c.group.shown(held.Example.Source), held.Example.Tag)
	w.Clue = held.FromSource
	return w
}

// withStray adds to the description of a receive that its message has come on another communicator.
// That takes a look at many mailboxes, so it is not for every wait that is traced.
func (c *Comm) withStray(w Wait) Wait {
	if !w.receives {
		return w
	}
	j := c.group.job
	for _, g := range append(j.surveyor.groups.living(), j.world) {
		if g == c.group || !c.hasStrayIn(g, w.For[0], w.tag) {
			continue
		}
		if w.Note != "" {
			w.Note += ", and "
		}
		w.Note, w.Clue = w.Note+"such a message has come on another communicator, "+g.name(), true
		break
	}
	return w
}

// hasStrayIn reports whether c's rank has a message in g with that tag, from that member of c's group.
func (c *Comm) hasStrayIn(g *group, from, tag int) bool {
	other := g.handle(g.find(c.group.identity(c.rank)))
	if other == nil {
		return false
	}
	if from != AnySource {
		if from = g.find(c.group.identity(from)); from == NoRank {
			return false
		}
	}
	_, found := other.box.Peek(from, tag)
	return found
}

func bracketed(line string) string {
	if line == "" {
		return ""
	}
	return " (" + line + ")"
}
