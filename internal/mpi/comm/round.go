package comm

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/schedule"
	"github.com/troupe/troupe/natsbus"
)

// A Round is one collective call, as the leader of one site sees it. The site's ranks are numbered
// from 0 in rank order: these numbers are their seats.
type Round struct {
	// Kept lasts from one round of the station to the next, so that rounds need not allocate.
	Kept any

	ctx     context.Context
	leader  *Comm
	verdict verdict
	large   []*natsbus.Message
	judged  bool // the verdict is that of all sites, and all know it
}

// An Item is data for the site of one rank, or of Everyone. From and Mark are the sender's to use.
type Item struct {
	From, To, Mark int
	Data           []byte
}

// Everyone is the To of an item that goes to every site.
const Everyone = -1

func (r *Round) begin(ctx context.Context, leader *Comm) {
	r.ctx, r.leader, r.judged = ctx, leader, false
	comms := leader.station.comms
	first := &comms[0].slot.call
	sound := true
	for i := range comms {
		call := &comms[i].slot.call
		sound = sound && call.Problem == nil && call.agrees(first)
	}
	if sound && len(leader.group.sites) == 1 {
		return
	}
	r.verdict = comms[0].verdict()
	for i := 1; !sound && i < len(comms); i++ {
		r.verdict.merge(comms[i].verdict())
	}
}

func (c *Comm) verdict() verdict {
	s := &c.slot
	return verdict{first: witness{s.call, c.rank, s.stack.String()}, blamed: c.rank, problem: s.call.Problem}
}

func (r *Round) end() { r.ctx, r.large = nil, nil }

// fail revokes the communicator, and returns the error of the site's ranks.
func (r *Round) fail(err error) error {
	c := r.leader
	if !r.judged || r.verdict.sound() {
		return c.giveUp(c.slot.call.Kind, err)
	}
	// Every site comes to the same verdict, so there is nobody to tell, nor to stop before it has.
	revoked := c.revocation(fmt.Errorf("%w: %w", ErrRevoked, err))
	revoked.completed++
	c.group.job.revoke(c.group.lineage, &c.group.revoked, revoked, false)
	c.station.completed.Add(1)
	return fault.Also(err, ErrRevoked)
}

// Size returns the number of ranks in the communicator.
func (r *Round) Size() int { return r.leader.Size() }

// Sites returns the number of sites.
func (r *Round) Sites() int { return len(r.leader.group.sites) }

// Site returns the number of this site.
func (r *Round) Site() int { return r.leader.station.site }

// SiteOf returns the site of a rank.
func (r *Round) SiteOf(rank int) int { return r.leader.group.siteOf(rank) }

// RanksAt returns the ranks of a site, by seat. The caller must not change them.
func (r *Round) RanksAt(site int) []int { return r.leader.group.sites[site].ranks }

// Ranks returns the ranks of this site.
func (r *Round) Ranks() []int { return r.RanksAt(r.Site()) }

// Seat returns the seat of a rank, and whether it is at this site.
func (r *Round) Seat(rank int) (int, bool) {
	m := r.leader.group.members[rank]
	return int(m.seat), int(m.site) == r.Site()
}

// Data returns what the rank in a seat gave Collect.
func (r *Round) Data(seat int) []byte { return r.leader.station.comms[seat].slot.data }

// Value returns what the rank in a seat gave Collect.
func (r *Round) Value(seat int) any { return r.leader.station.comms[seat].slot.value }

const (
	// fewSites is the most sites that open a round by each sending to all. More use a tree.
	fewSites = 4
	// treeBytes is the most that a site sends through the tree to single sites. More goes directly.
	treeBytes = 8 << 10
)

// Open is the first exchange of every round. It checks that all ranks make the same call, and
// carries items, so that a small call needs no other. It returns the items for this site, its own
// among them, in no order. combine, if not nil, may shorten a list of items on its way up a tree.
// Open may change items and keep it.
func (r *Round) Open(items []Item, combine func([]Item) ([]Item, error)) ([]Item, error) {
	var err error
	switch sites := r.Sites(); {
	case sites == 1:
	case sites <= fewSites:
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

// within returns a test of whether an item is for any of some sites.
func (r *Round) within(sites schedule.Span) func(Item) bool {
	return func(item Item) bool {
		if item.To == Everyone {
			return true
		}
		site := r.SiteOf(item.To)
		return sites.Lo <= site && site < sites.Hi
	}
}

func (r *Round) at(site int) func(Item) bool { return r.within(schedule.Span{Lo: site, Hi: site + 1}) }

func keep(items []Item, wanted func(Item) bool) []Item {
	return slices.DeleteFunc(items, func(item Item) bool { return !wanted(item) })
}

func (r *Round) openDirectly(items []Item) ([]Item, error) {
	for site := range r.Sites() {
		if site != r.Site() {
			// Requests that cross answer each other, which saves half of a round trip.
			if err := r.send(site, !r.heardFrom(site), &r.verdict, items, r.at(site)); err != nil {
				return nil, err
			}
		}
	}
	for site := range r.Sites() {
		if site != r.Site() {
			var err error
			if items, err = r.receive(site, &r.verdict, items); err != nil {
				return nil, err
			}
		}
	}
	return keep(items, r.at(r.Site())), nil
}

// notice is the Mark of an item that says that its From will send to its To directly.
const notice = -1

// openByTree sends a request up to the parent, with all that the subtree has to say, and passes the
// reply down.
func (r *Round) openByTree(items []Item, combine func([]Item) ([]Item, error)) ([]Item, error) {
	self, sites := r.Site(), r.Sites()
	items, own, direct := r.sortOut(items)
	var err error
	for child := range schedule.Children(self, sites) {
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
	for child := range schedule.Children(self, sites) {
		if err = r.send(child, false, &r.verdict, items, r.within(schedule.Subtree(child, sites))); err != nil {
			return nil, err
		}
	}
	if !r.verdict.sound() {
		return nil, nil
	}
	return r.deliverDirectly(append(keep(items, r.at(self)), own...), direct)
}

// sortOut divides items into those for the tree, for this site alone, and for others directly.
func (r *Round) sortOut(items []Item) (tree, own []Item, direct map[int][]Item) {
	const itemBytes = 8
	addressed := 0
	for _, item := range items {
		if item.To != Everyone && r.SiteOf(item.To) != r.Site() {
			addressed += itemBytes + len(item.Data)
		}
	}
	for _, item := range items {
		switch {
		case item.To != Everyone && r.SiteOf(item.To) == r.Site():
			own = append(own, item)
		case item.To == Everyone || addressed <= treeBytes:
			tree = append(tree, item)
		default:
			site := r.SiteOf(item.To)
			if direct == nil {
				direct = map[int][]Item{}
			}
			if direct[site] == nil {
				tree = append(tree, Item{From: r.Ranks()[0], To: item.To, Mark: notice})
			}
			direct[site] = append(direct[site], item)
		}
	}
	return tree, own, direct
}

func (r *Round) deliverDirectly(items []Item, direct map[int][]Item) ([]Item, error) {
	for site, parcel := range direct {
		if err := r.Send(site, parcel); err != nil {
			return nil, err
		}
	}
	var senders []int
	items = slices.DeleteFunc(items, func(item Item) bool {
		if item.Mark == notice {
			senders = append(senders, r.SiteOf(item.From))
		}
		return item.Mark == notice
	})
	for _, site := range senders {
		var err error
		if items, err = r.Receive(site, items); err != nil {
			return nil, err
		}
	}
	return items, nil
}

// Send copies items to another site, after Open. That site must Receive them.
func (r *Round) Send(site int, items []Item) error {
	return r.send(site, !r.heardFrom(site), nil, items, nil)
}

// Receive appends what another site has sent next.
func (r *Round) Receive(site int, items []Item) ([]Item, error) { return r.receive(site, nil, items) }

// ErrGarbled reports that another site sent what no correct one would.
var ErrGarbled = errors.New("another node sent data that does not fit this call")
