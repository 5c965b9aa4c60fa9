package comm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/schedule"
)

// A Round is one collective call, as the leader of one process sees it. The process's ranks are numbered
// from 0 in rank order: these numbers are their positions.
type Round struct {
	// Kept lasts from one round of the localGroup to the next, so that rounds need not allocate.
	Kept any

	ctx     context.Context
	leader  *Comm
	verdict verdict
	memory  []*recyclable // of the packets received
	placer  roundPlacer
	judged  bool // the verdict is that of all processes, and all know it
}

// An Item is data for the process of one rank, or of Everyone. From and Mark are the sender's to use.
type Item struct {
	From, To, Mark int
	Data           []byte
}

// Everyone is the To of an item that goes to every process.
const Everyone = -1

func (r *Round) begin(ctx context.Context, leader *Comm) {
	r.ctx, r.leader, r.judged = ctx, leader, false
	comms := leader.local.comms
	first := &comms[0].coll.call
	sound := true
	for i := range comms {
		call := &comms[i].coll.call
		sound = sound && call.Problem == nil && call.Op == first.Op && call.agrees(first)
	}
	if sound && len(leader.group.procs) == 1 {
		return
	}
	r.verdict = comms[0].verdict()
	for i := 1; !sound && i < len(comms); i++ {
		r.verdict.merge(comms[i].verdict())
	}
}

func (c *Comm) verdict() verdict {
	s, line := &c.coll, c.coll.stack.String()
	return verdict{
		first: rankCall{s.call, c.rank, line}, blamed: c.rank, problem: s.call.Problem,
		ops: opCheck{first: opUse{s.call.Op, c.rank, line}},
	}
}

func (r *Round) end() {
	r.ctx = nil
	r.dropPackets(true)
}

// fail revokes the communicator, and returns the error of the process's ranks.
func (r *Round) fail(err error) error {
	c := r.leader
	if !r.judged || r.verdict.sound() {
		return c.giveUp(c.coll.call.Kind, err)
	}
	// Every process comes to the same verdict, so there is nobody to tell, nor to stop before it has.
	if r.Proc() == 0 {
		c.noteRefusal(c.coll.call.Kind, err)
	}
	revoked := c.revocation(fmt.Errorf("%w: %w", ErrRevoked, err))
	revoked.completed++
	c.group.job.revoke(c.group.lineage, &c.group.revoked, revoked, false)
	c.local.completed.Add(1)
	return fault.Also(err, ErrRevoked)
}

// Size returns the number of ranks in the communicator.
func (r *Round) Size() int { return r.leader.Size() }

// Procs returns the number of processes.
func (r *Round) Procs() int { return len(r.leader.group.procs) }

// Proc returns the number of this process.
func (r *Round) Proc() int { return r.leader.local.proc }

// ProcOf returns the process of a rank.
func (r *Round) ProcOf(rank int) int { return r.leader.group.procOf(rank) }

// RanksAt returns the ranks of a process, by position. The caller must not change them.
func (r *Round) RanksAt(proc int) []int { return r.leader.group.procs[proc].ranks }

// Ranks returns the ranks of this process.
func (r *Round) Ranks() []int { return r.RanksAt(r.Proc()) }

// Position returns the position of a rank, and whether it is at this process.
func (r *Round) Position(rank int) (int, bool) {
	m := r.leader.group.members[rank]
	return int(m.pos), int(m.proc) == r.Proc()
}

// Data returns what the rank at a position gave Collect.
func (r *Round) Data(pos int) []byte { return r.leader.local.comms[pos].coll.data }

// Value returns what the rank at a position gave Collect.
func (r *Round) Value(pos int) any { return r.leader.local.comms[pos].coll.value }

const (
	// fewProcs is the most processes that open a round by each sending to all. More use a tree.
	fewProcs = 4
	// treeBytes is the most that a process sends through the tree to single processes. More goes directly.
	treeBytes = 8 << 10
)

// Open is the first exchange of every round. It checks that all ranks make the same call, and
// carries items, so that a small call needs no other. It returns the items for this process, its own
// among them, in no order. combine, if not nil, may shorten a list of items on its way up a tree.
// Open may change items and keep it.
func (r *Round) Open(items []Item, combine func([]Item) ([]Item, error)) ([]Item, error) {
	var err error
	switch procs := r.Procs(); {
	case procs == 1:
	case procs <= fewProcs:
		items, err = r.openDirectly(items)
	default:
		items, err = r.openByTree(items, combine)
	}
	if err != nil {
		return nil, err
	}
	if r.judged = true; !r.verdict.sound() {
		return nil, r.verdict.err()
	}
	return items, nil
}

// within returns a test of whether an item is for any of some processes.
func (r *Round) within(procs schedule.Span) func(Item) bool {
	return func(item Item) bool {
		if item.To == Everyone {
			return true
		}
		proc := r.ProcOf(item.To)
		return procs.Lo <= proc && proc < procs.Hi
	}
}

func (r *Round) at(proc int) func(Item) bool { return r.within(schedule.Span{Lo: proc, Hi: proc + 1}) }

func keep(items []Item, wanted func(Item) bool) []Item {
	return slices.DeleteFunc(items, func(item Item) bool { return !wanted(item) })
}

func (r *Round) openDirectly(items []Item) ([]Item, error) {
	if err := r.sendToAll(items); err != nil {
		return nil, err
	}
	for proc := range r.Procs() {
		if proc != r.Proc() {
			var err error
			if items, err = r.receive(proc, &r.verdict, items); err != nil {
				return nil, err
			}
		}
	}
	return keep(items, r.at(r.Proc())), nil
}

// notice is the Mark of an item that says that its From will send to its To directly.
const notice = -1

// openByTree sends a request up to the parent, with all that the subtree has to say, and passes the
// reply down.
func (r *Round) openByTree(items []Item, combine func([]Item) ([]Item, error)) ([]Item, error) {
	self, procs := r.Proc(), r.Procs()
	items, own, direct := r.sortOut(items)
	var err error
	for child := range schedule.Children(self, procs) {
		if items, err = r.receive(child, &r.verdict, items); err != nil {
			return nil, err
		}
	}
	if !r.verdict.sound() {
		items = nil
	} else if combine != nil && !slices.ContainsFunc(items, func(item Item) bool { return item.Mark == notice }) {
		if items, err = combine(items); err != nil {
			return nil, err
		}
	}
	if self != 0 {
		if err = r.send(schedule.Parent(self), true, &r.verdict, items, nil); err != nil {
			return nil, err
		}
		if items, err = r.receive(schedule.Parent(self), &r.verdict, nil); err != nil {
			return nil, err
		}
	}
	for child := range schedule.Children(self, procs) {
		if err = r.send(child, false, &r.verdict, items, r.within(schedule.Subtree(child, procs))); err != nil {
			return nil, err
		}
	}
	if !r.verdict.sound() {
		return nil, nil
	}
	return r.deliverDirectly(append(keep(items, r.at(self)), own...), direct)
}

// sortOut divides items into those for the tree, for this process alone, and for others directly.
func (r *Round) sortOut(items []Item) (tree, own []Item, direct map[int][]Item) {
	const itemBytes = 8
	addressed := 0
	for _, item := range items {
		if item.To != Everyone && r.ProcOf(item.To) != r.Proc() {
			addressed += itemBytes + len(item.Data)
		}
	}
	for _, item := range items {
		switch {
		case item.To != Everyone && r.ProcOf(item.To) == r.Proc():
			own = append(own, item)
		case item.To == Everyone || addressed <= treeBytes:
			tree = append(tree, item)
		default:
			proc := r.ProcOf(item.To)
			if direct == nil {
				direct = map[int][]Item{}
			}
			if direct[proc] == nil {
				tree = append(tree, Item{From: r.Ranks()[0], To: item.To, Mark: notice})
			}
			direct[proc] = append(direct[proc], item)
		}
	}
	return tree, own, direct
}

func (r *Round) deliverDirectly(items []Item, direct map[int][]Item) ([]Item, error) {
	for proc, batch := range direct {
		if err := r.Send(proc, batch); err != nil {
			return nil, err
		}
	}
	var senders []int
	items = slices.DeleteFunc(items, func(item Item) bool {
		if item.Mark == notice {
			senders = append(senders, r.ProcOf(item.From))
		}
		return item.Mark == notice
	})
	for _, proc := range senders {
		var err error
		if items, err = r.Receive(proc, items); err != nil {
			return nil, err
		}
	}
	return items, nil
}

// Send copies items to another process, after Open. That process must Receive them.
func (r *Round) Send(proc int, items []Item) error {
	return r.send(proc, !r.heardFrom(proc), nil, items, nil)
}

// Receive appends what another process has sent next.
func (r *Round) Receive(proc int, items []Item) ([]Item, error) { return r.receive(proc, nil, items) }

// ErrGarbled reports that another process sent what no correct one would.
var ErrGarbled = errors.New("another node sent data that does not fit this call")
