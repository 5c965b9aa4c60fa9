package comm

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/membership"
	"github.com/troupe/troupe/internal/transport/link"
	"github.com/troupe/troupe/natsbus"
)

// A job drives its membership.View: it calls the view under j.mu, and lets go of that by j.unlock.

// packetOf gives the view's messages their numbers on the wire.
var packetOf = []packetKind{
	membership.Follow:      packetFollow,
	membership.Unfollow:    packetUnfollow,
	membership.MergeFailed: packetMergeFailed,
	membership.Finished:    packetFinished,
	membership.Failed:      packetFailed,
	membership.Gone:        packetGone,
	membership.Lost:        packetLost,
	membership.Evicted:     packetEvicted,
	membership.Abort:       packetAbort,
	membership.Done:        packetDone,
	membership.End:         packetEnd,
}

// unlock carries out what the view has decided, and then unlocks j.mu. So no rank can act on a change
// of the view, or finish because of it, before the other processes have been told.
func (j *Job) unlock() {
	defer j.mu.Unlock()
	for a := range j.view.Actions {
		j.carryOut(a)
	}
}

func (j *Job) carryOut(a membership.Action[*peer]) {
	switch p := a.Peer; a.Op {
	case membership.Send, membership.SendIfLinked:
		if a.Op == membership.Send || p.link.Load() != nil {
			p.tellOn(p.connect(), packetOf[a.Kind], a.Body)
		}
	case membership.Connect:
		p.connect()
	case membership.Watch:
		p.unwatch = p.connect().Watch()
	case membership.Unwatch:
		p.unwatch()
		p.unwatch = nil
	case membership.NotifyEvicted:
		p.notifyEvicted(p.connect())
	case membership.NoteFinish:
		j.news.recheckSoon()
	case membership.NoteFault:
		j.news.fault()
	case membership.Fail:
		j.fail(a.Cause)
	case membership.Prompt:
		j.prompt()
	}
}

// receive handles a packet. The caller holds node.inbound.
func (j *Job) receive(pkt packet) error {
	from := j.peerAt(address{pkt.link.Peer(), pkt.from})
	if pkt.kind >= packetMessage && !from.Silenced() {
		from.received.Add(1)
		return j.groups.deliver(from, pkt)
	}
	j.mu.Lock()
	defer j.unlock()
	switch kind := slices.Index(packetOf, pkt.kind); {
	case from.Silenced():
		if j.view.OwesNotice(&from.Peer) {
			from.notifyEvicted(pkt.link)
		}
	case kind >= 0:
		j.view.Receive(&from.Peer, membership.Kind(kind), &pkt.body)
	case pkt.kind == packetPoll:
		j.poll.asked(from, &pkt.body)
	case pkt.kind == packetStuck:
		j.poll.answered(from, &pkt.body)
	case pkt.kind == packetProbe:
		from.hearProbe(&pkt.body)
	case pkt.kind == packetProfile:
		j.hearPart(from, &pkt.body)
	case pkt.kind == packetSenders:
		if codec.Unmarshal(pkt.body.Rest(), &from.senders) != nil {
			pkt.body.Reject()
		}
	default:
		pkt.body.Reject()
	}
	return pkt.body.Err()
}

// linkLost tells the view of the end of the link to a node, and whose fault that is.
func (j *Job) linkLost(node natsbus.Node, err error) {
	lost, ok := errors.AsType[*natsbus.LostError](err)
	j.mu.Lock()
	defer j.unlock()
	for p := range j.view.Peers {
		switch {
		case p.Owner().node != node || !p.Owner().remote():
		case ok && lost.Reason == natsbus.Dropped:
			j.view.Dropped(p)
		case !ok || lost.Reason == natsbus.CutOff:
			j.view.CutOff(p, err)
		default:
			j.view.Lose(p, err)
		}
	}
}

// tick moves the view's liveness window on.
func (j *Job) tick(now time.Time, deadAfter time.Duration) {
	j.mu.Lock()
	defer j.unlock()
	j.view.Tick(now, livenessSpan(deadAfter))
}

// livenessSpan is the time within which the bus notices the end even of an idle link, which takes two sweeps.
func livenessSpan(deadAfter time.Duration) time.Duration { return (2*link.Patience + 4) * deadAfter }

// peerErrors implements membership.Errors.
type peerErrors struct{}

// Failed names the process's first rank, or rank -1 if it has none.
func (peerErrors) Failed(p *peer, cause error) error {
	world := p.job.world
	first := slices.IndexFunc(world.members, func(m member) bool { return world.procs[m.proc].peer == p })
	return &fault.RankError{Rank: first, Node: p.node.Name, Err: cause}
}

func (e peerErrors) Lost(p *peer, cause error) error {
	if !errors.Is(cause, natsbus.ErrNodeLost) {
		cause = fmt.Errorf("%w: %w", natsbus.ErrNodeLost, cause)
	}
	return e.Failed(p, cause)
}

func (peerErrors) Evicted(by *peer) error {
	err := fmt.Errorf("%w: %v took it for lost", natsbus.ErrEvicted, by.node)
	if by.withdrew != nil {
		err = fmt.Errorf("%w, after this node had left an agreement: %w", err, by.withdrew)
	}
	return fault.Also(err, natsbus.ErrNodeLost)
}
