package comm

import (
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/mpi/match"
	"github.com/troupe/troupe/internal/transport/link"
	"github.com/troupe/troupe/internal/transport/mux"
)

// A group is one job's share of a communicator. Its ranks' handles keep it alive.
type group struct {
	job *Job
	*lineage
	*roster
	comms  []Comm
	locals []localGroup
	limits match.Limits // of each mailbox

	unclaimed     int // local ranks that have not taken their handles; guarded by whatever holds the group for them
	health        atomic.Pointer[health]
	failedMembers failedMembers // guarded by job.mu
	finishers     atomic.Pointer[finishers]
	followOnce    sync.Once
	mailboxes     sync.Map // rank to the mailbox of its subject

	mu        sync.Mutex
	dups      map[int]*group // by number, until all local ranks have taken them
	dupsTaken int
	inquiry   *inquiry
	voting    *agreeState
}

func newGroup(j *Job, l *lineage, members *roster) *group {
	if l.parent != nil {
		l.token = l.parent.token
	}
	capacity := j.node.bus.Config().MailboxBytes
	g := &group{
		job: j, lineage: l, roster: members,
		comms:     make([]Comm, members.local),
		limits:    match.Limits{Capacity: capacity, Share: max(1, capacity/int64(len(members.members)))},
		unclaimed: members.local,
	}
	if j.self.viaNATS {
		g.locals = make([]localGroup, members.local)
	} else {
		g.locals = make([]localGroup, min(members.local, 1))
	}
	for index, s := range members.procs {
		if s.local < 0 {
			continue
		}
		// A process has all the local ranks or one, so its handles are consecutive.
		lg, first := &g.locals[s.local], int(members.members[s.ranks[0]].slot)
		lg.group, lg.proc, lg.comms = g, index, g.comms[first:first+len(s.ranks)]
		for i, rank := range s.ranks {
			c := &lg.comms[i]
			c.group, c.local, c.rank, c.self = g, lg, rank, j.local(int(members.members[rank].world))
			if j.profile != nil {
				c.timer = j.profile.Rank(int(j.roster.members[members.members[rank].world].slot))
			}
			c.box.Init(g.limits, &c.self.waiter, (*repayer)(c))
		}
	}
	if j.world != nil {
		j.surveyor.groups.add(g)
	}
	return g
}

// handle returns the Comm of a local rank, or nil.
func (g *group) handle(rank int) *Comm {
	if rank < 0 || rank >= len(g.members) || g.members[rank].slot < 0 {
		return nil
	}
	return &g.comms[g.members[rank].slot]
}

// prepareDup makes the group's Dup of that number, unless it has been made.
func (g *group) prepareDup(number int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if number > g.dupsTaken {
		g.dup(number)
	}
}

func (g *group) dup(number int) *group {
	child := g.dups[number]
	if child == nil {
		child = newGroup(g.job, g.child(kindDup, number, 0), g.roster)
		g.job.groups.enter(child)
		if g.dups == nil {
			g.dups = map[int]*group{}
		}
		g.dups[number] = child
	}
	return child
}

// mailbox returns what follows the node in the subject of a rank.
func (g *group) mailbox(rank int) string {
	if known, ok := g.mailboxes.Load(rank); ok {
		return known.(string)
	}
	name := g.token + "." + g.subjectPath() + "." + strconv.Itoa(rank)
	g.mailboxes.Store(rank, name)
	return name
}

// header starts a packet to the group's share in another process.
func (g *group) header(b []byte, kind packetKind, to *peer) []byte {
	if g.anchor != nil {
		g.anchor.introduce(to)
	}
	return g.appendAddress(appendHeader(b, kind, to.run, g.job.run))
}

// post sends a packet of a group: a request if replyTo names a mailbox. A packet for a lost peer is
// dropped, since those who wait for that peer learn of the loss.
func (p *peer) post(mailbox, replyTo string, parts ...[]byte) error {
	if l := p.sending(); l != nil {
		return unlessLost(l, l.Post(link.Route{Mailbox: mailbox, ReplyTo: replyTo}, parts))
	}
	return nil
}

// lend is post for parts that may stay in use until the loan ends.
func (p *peer) lend(mailbox, replyTo string, parts [][]byte, loan *mux.Loan) error {
	if l := p.sending(); l != nil {
		return unlessLost(l, l.Lend(link.Route{Mailbox: mailbox, ReplyTo: replyTo}, parts, loan))
	}
	return nil
}

// sending counts a packet of a group, and returns the link for it, or nil if it is to be dropped.
func (p *peer) sending() *mux.Link {
	if p.Silenced() {
		return nil
	}
	p.sent.Add(1)
	return (*mux.Link)(p.connect())
}

func unlessLost(l *mux.Link, err error) error {
	if err != nil && l.Err() != nil {
		return nil
	}
	return err
}

// notify sends a small packet of the group's that is not part of its traffic.
func (g *group) notify(to *peer, kind packetKind, body []byte) {
	var room headerRoom
	_ = to.post(controlMailbox, "", g.header(room[:0], kind, to), body) // fails only with the link
}

func (g *group) receive(from *peer, pkt *packet) {
	r := &pkt.body
	switch pkt.kind {
	case packetMessage:
		g.receiveMessage(pkt)
	case packetCredit:
		g.receiveCredit(r)
	case packetRound:
		g.receiveRound(pkt)
	case packetService:
		g.receiveService(pkt)
	case packetAgreement:
		g.receiveAgreement(from, r)
	case packetInquire:
		g.notify(from, packetAbsent, wire.AppendInts(nil, g.absent(r.Uint())))
	case packetAbsent:
		g.hearAbsent(from, r.Ints(len(g.members)))
	default:
		r.Reject()
	}
}

// readLocal reads a rank, and returns its handle. It rejects the packet unless the rank is local.
func (g *group) readLocal(r *wire.Reader) *Comm {
	c := g.handle(r.Int())
	if c == nil {
		r.Reject()
	}
	return c
}

// Data in a packet starts at a multiple of eight bytes, so that numbers can be used where they are.
const alignment = 8

var zeros [alignment]byte

func padding(length int) []byte { return zeros[:-length&(alignment-1)] }

func (pkt *packet) skipPadding() { pkt.body.Take(len(padding(pkt.size - pkt.body.Len()))) }

func deleteFirst[T comparable](list []T, v T) []T {
	if i := slices.Index(list, v); i >= 0 {
		return slices.Delete(list, i, i+1)
	}
	return list
}
