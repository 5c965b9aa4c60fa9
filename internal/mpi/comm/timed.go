package comm

import (
	"time"

	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/mpi/match"
	"github.com/troupe/troupe/internal/report/timing"
)

// This file times calls for a job's profile. Times are on the clock of the job's timing.Recorder, and
// ranks are the communicator's.

// Timed reports whether the job has a profile.
func (c *Comm) Timed() bool { return c != nil && c.timer != nil }

// Untime leaves the calls on c out of the profile, since they are steps of a call that is in it. It must come
// before this rank uses c.
func (c *Comm) Untime() { c.timer = nil }

// Begin returns the time at which a call begins, or 0 if the job has no profile.
func (c *Comm) Begin() time.Duration {
	if c.timer == nil {
		return 0
	}
	return c.timer.Begin()
}

// Carry tells the profile of data that this rank's next collective call or access moves from rank to rank.
// to may be Everyone. The job must be Timed.
func (c *Comm) Carry(from, to, bytes int) {
	c.timer.Carry(timing.Route{From: c.inJob(from), To: c.inJob(to)}, bytes)
}

// TimeAccess records a call that a rank's process has answered, unless holders have kept it waiting.
func (c *Comm) TimeAccess(began time.Duration, target int, holders []int) {
	call := timing.Call{Kind: timing.Collective, Began: began, Late: timing.Nobody, Peer: target}
	if len(holders) > 0 {
		call.Ready, call.Late = timing.Never, holders[0]
	}
	c.end(&call)
}

func (c *Comm) timeSend(began time.Duration, to, bytes int) {
	c.end(&timing.Call{Kind: timing.Send, Began: began, Late: timing.Nobody, Peer: to, Bytes: bytes})
}

// received and receivedNothing do nothing if began is 0.
func (c *Comm) received(began time.Duration, got match.Envelope, bytes int) {
	if began != 0 {
		c.timeRecv(began, got, bytes)
	}
}

func (c *Comm) receivedNothing(began time.Duration, from int) {
	if began != 0 {
		c.timeWait(began, timing.Recv, from)
	}
}

func (c *Comm) timeRecv(began time.Duration, got match.Envelope, bytes int) {
	c.end(&timing.Call{Kind: timing.Recv, Began: began, Ready: got.Sent, Late: got.Source, Peer: got.Source, Bytes: bytes})
}

// timeWait records a call that has only waited for a rank, or for AnySource.
func (c *Comm) timeWait(began time.Duration, kind timing.Kind, rank int) {
	c.end(&timing.Call{Kind: kind, Began: began, Ready: timing.Never, Late: rank, Peer: timing.Nobody})
}

// timeRound records a collective call. One that has failed knows no arrivals, and counts as waiting.
func (c *Comm) timeRound(began time.Duration, kind string, bytes int, err error) {
	call := timing.Call{Kind: timing.Collective, Name: kind, Began: began, Ready: timing.Never, Late: timing.Nobody, Peer: timing.Nobody, Bytes: bytes}
	if a := &c.local.arrivals; err == nil {
		call.Ready, call.Late, call.Peer = a.last, a.late, a.farthest
	}
	c.end(&call)
}

func (c *Comm) end(call *timing.Call) {
	call.Comm, call.Late, call.Peer = c.group.nearestName(), c.inJob(call.Late), c.inJob(call.Peer)
	c.timer.End(call)
}

// inJob returns a rank's number in this job, or timing.Nobody.
func (c *Comm) inJob(rank int) int {
	if rank < 0 || rank >= len(c.group.members) {
		return timing.Nobody
	}
	if who := c.group.identity(rank); !who.peer.Foreign() {
		return who.world
	}
	return timing.Nobody
}

// arrivals says what a collective call has waited for.
type arrivals struct {
	last     time.Duration // when the last rank came
	late     int           // that rank
	longest  time.Duration // that a packet was on its way to this process
	farthest int           // the first rank of its sender, or timing.Nobody
}

func arrivalOf(rank int, at time.Duration) arrivals {
	return arrivals{last: at, late: rank, farthest: timing.Nobody}
}

// appendArrival writes a packet's stamp, and then the last rank known to have come, and how long before.
func (r *Round) appendArrival(b []byte, to *peer) []byte {
	if r.leader.timer == nil {
		return append(b, 0, 0)
	}
	a, now := &r.leader.local.arrivals, to.job.profile.Now()
	b = wire.AppendInt(wire.AppendUint(b, to.stamp(now)), a.late+1)
	return wire.AppendUint(b, uint64(max(now-a.last, 0)))
}

// readArrival reads what follows the stamp. A process that has no profile counts as coming with its packet.
func (r *Round) readArrival(pkt *roundPacket, proc int) {
	first := r.RanksAt(proc)[0]
	late, at := first, pkt.sent
	if rank, ago := readLatest(&pkt.body, r.Size()); rank >= 0 {
		late, at = rank, at-ago
	}
	if r.leader.timer == nil {
		return
	}
	a := &r.leader.local.arrivals
	if at > a.last {
		a.last, a.late = at, late
	}
	if pkt.took > a.longest {
		a.longest, a.farthest = pkt.took, first
	}
}

// readLatest reads which of a process's ranks came last, and how long before the packet left. The rank is -1 without a profile.
func readLatest(r *wire.Reader, size int) (rank int, ago time.Duration) {
	if rank = r.Below(size+1) - 1; rank >= 0 {
		ago = time.Duration(r.Uint())
	}
	return rank, ago
}
