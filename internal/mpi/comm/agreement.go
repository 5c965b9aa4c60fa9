package comm

import (
	"context"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/mpi/agree"
	"github.com/troupe/troupe/internal/mpi/membership"
	"github.com/troupe/troupe/internal/rt/rankctx"
	"github.com/troupe/troupe/natsbus"
)

// An agreement drives this process's side of one Shrink or Agree. It has a goroutine of its own,
// because the process has duties before its ranks call and after they return.
type agreement struct {
	*agreeState
	group  *group
	number int
	wake   chan struct{}

	// The goroutine's.
	machine *agree.Agreement
	voted   bool
	created func() // set while packets are held for the result of a Shrink
	answers chan func()

	// Guarded by group.mu.
	inbox           []agreementMessage
	present         int    // the slots before this one have voted or returned
	pending         string // what the process waits for, in words
	troubled, retry bool
	outcome         *outcome
}

type agreementMessage struct {
	from int
	data []byte
}

func (a *agreement) poke() {
	select {
	case a.wake <- struct{}{}:
	default:
	}
}

func (a *agreement) run() {
	rankctx.Leave()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer a.close()
	a.answers = make(chan func(), 1)
	for a.listen() {
		out := a.machine.Advance()
		a.carryOut(ctx, out)
		if a.report(out); a.machine.Done() {
			return
		}
		a.followAwaited()
		select {
		case <-a.wake:
		case answer := <-a.answers:
			answer()
		}
	}
}

func (a *agreement) close() {
	g := a.group
	if a.created != nil {
		a.created()
	}
	g.job.agreements.remove(a)
	g.mu.Lock()
	defer g.mu.Unlock()
	delete(a.open, a.number)
	if g.job.failure.Load() == nil { // else the job wakes them, with its cause
		a.tellVoters(ErrFinished) // only goroutines that ranks have left behind can still be waiting
	}
}

// listen tells the machine what has happened. It returns false if nobody here needs the outcome.
func (a *agreement) listen() bool {
	g, j := a.group, a.group.job
	// The news is read first and applied last, so that it never overtakes a message.
	var lost, retired []int
	cutOff := false
	j.mu.Lock()
	over := j.failure.Load() != nil || a.processes[a.config.Self].retired(g)
	for i, p := range a.processes {
		switch {
		case p.peer == j.self:
		case p.retired(g):
			retired = append(retired, i)
		case p.Lost() != nil:
			lost, cutOff = append(lost, i), cutOff || p.Blameless()
		}
	}
	a.machine.InTouch(j.view.InTouchSince(a.states(lost)), time.Now())
	j.mu.Unlock()
	if over {
		return false
	}

	g.mu.Lock()
	inbox, ballot := a.inbox, a.ballot()
	a.inbox = nil
	g.mu.Unlock()
	for _, m := range inbox {
		if err := a.machine.Receive(m.from, m.data); err != nil {
			j.node.log.Warn("troupe: dropped a message", "from", a.processes[m.from].node.Name, "error", err)
		}
	}
	if cutOff {
		a.machine.Withdraw()
	}
	for _, p := range retired {
		a.machine.Retire(p)
	}
	for _, p := range lost {
		a.machine.Lose(p)
	}
	if ballot != nil {
		if !a.voted && ballot.Shrinker != nil {
			a.created = j.expect()
		}
		a.voted = true
		a.machine.Vote(*ballot)
	}
	return true
}

// ballot returns the local ranks' ballot if it is complete and due. The caller holds group.mu.
func (a *agreement) ballot() *agree.Ballot {
	if a.outcome != nil || a.voted && !a.retry {
		return nil
	}
	j := a.group.job
	j.mu.Lock()
	for a.present < len(a.voters) && a.accounted(a.present) {
		a.present++
	}
	j.mu.Unlock()
	if a.present < len(a.voters) {
		return nil
	}
	a.troubled, a.retry = false, false
	b := new(agree.Ballot)
	for slot := range a.voters {
		switch v, rank := &a.voters[slot], a.group.comms[slot].rank; {
		case v.in != a:
			b.Absent = append(b.Absent, rank)
		case v.kind == kindAgree:
			if b.No = b.No || !v.ok; b.Agreer == nil {
				b.Agreer = []int{rank}
			}
		case b.Shrinker == nil:
			b.Shrinker = []int{rank}
		}
	}
	return b
}

// accounted reports whether a local rank has voted or returned. The caller holds group.mu and job.mu.
func (a *agreement) accounted(slot int) bool {
	return a.voters[slot].in == a || a.group.job.self.returned(a.group.comms[slot].self.world)
}

// missing returns the slots that the ballot lacks. The caller holds group.mu.
func (a *agreement) missing() (slots []int) {
	a.group.job.mu.Lock()
	defer a.group.job.mu.Unlock()
	for slot := a.present; slot < len(a.voters); slot++ {
		if !a.accounted(slot) {
			slots = append(slots, slot)
		}
	}
	return slots
}

func (a *agreement) carryOut(ctx context.Context, out agree.Output) {
	g, j := a.group, a.group.job
	if why := a.machine.Evicted(); why != nil { // a peer's answer to the withdrawal may fail the job first
		j.mu.Lock()
		for _, p := range a.processes {
			p.withdrew = why
		}
		j.mu.Unlock()
	}
	for _, s := range out.Sends {
		g.notify(a.processes[s.To].peer, packetAgreement, append(wire.AppendInt(nil, a.number), s.Data...))
	}
	j.mu.Lock()
	for _, i := range out.Lost {
		p := a.processes[i]
		j.view.Expel(&p.Peer, fmt.Errorf("%w: %v: other nodes have given it up", natsbus.ErrNodeLost, p.node))
	}
	j.unlock()
	if q := out.Query; q != nil {
		// A query counts as a packet under way, so that an election is not taken for a stall.
		j.self.sent.Add(1)
		go func() {
			defer j.self.received.Add(1)
			if value, err := runQuery(ctx, j.node.bus, q); err != nil {
				a.answers <- func() { a.machine.Fail(err) }
			} else {
				a.answers <- func() { a.machine.Answer(value) }
			}
		}()
	}
}

// followAwaited asks for news of those whom the machine waits for.
func (a *agreement) followAwaited() {
	j := a.group.job
	for i := range a.machine.Awaited {
		p := a.processes[i]
		p.follow()
		j.mu.Lock()
		j.view.Watch(&p.Peer)
		j.unlock()
	}
}

// report gives the local ranks the outcome or the trouble, if there is any.
func (a *agreement) report(out agree.Output) {
	g := a.group
	var o *outcome
	switch d := a.machine.Decision(); {
	case a.outcome != nil: // which only this goroutine writes
		return
	case a.machine.Evicted() != nil:
		o = &outcome{err: fmt.Errorf("%w: %w", natsbus.ErrEvicted, a.machine.Evicted())}
		defer a.acceptEviction(o.err)
	case d != nil:
		a.settle(d)
		o = a.resolve(d)
	}

	g.mu.Lock()
	defer g.mu.Unlock()
	switch {
	case o != nil:
		if a.outcome, a.decided = o, max(a.decided, a.number); a.machine.Evicted() != nil {
			a.evicted = o.err
		}
		a.tellVoters(nil)
	case out.Trouble != nil:
		a.troubled = true
		a.tellVoters(out.Trouble)
	default:
		a.pending = a.describe(a.machine.Missing())
	}
}

// states returns some of the processes as the job's view knows them.
func (a *agreement) states(indices []int) (states []*membership.Peer[*peer]) {
	for _, i := range indices {
		states = append(states, &a.processes[i].Peer)
	}
	return states
}

// settle notes that those whom a decision evicts can no longer evict this process.
func (a *agreement) settle(d *agree.Decision) {
	j := a.group.job
	j.mu.Lock()
	defer j.unlock()
	for _, p := range a.states(d.Evicted) {
		j.view.Settle(p)
	}
}

// acceptEviction acts on a decision against this process.
func (a *agreement) acceptEviction(cause error) {
	var parties []*membership.Peer[*peer]
	for _, p := range a.processes {
		parties = append(parties, &p.Peer)
	}
	j := a.group.job
	j.mu.Lock()
	defer j.unlock()
	j.view.Evicted(parties, cause)
}

// tellVoters wakes the ranks that are in the call. The caller holds group.mu.
func (a *agreement) tellVoters(trouble error) {
	for i := range a.voters {
		if v := &a.voters[i]; v.in == a && v.waiting != nil {
			v.trouble = trouble
			v.waiting.Fire()
		}
	}
}

func (a *agreement) describe(processes []int) string {
	const most = 4
	if len(processes) == 0 {
		return "JetStream"
	}
	var names []string
	for _, i := range processes[:min(len(processes), most)] {
		names = append(names, a.processes[i].node.String())
	}
	if len(processes) > most {
		names = append(names, strconv.Itoa(len(processes)-most)+" more")
	}
	return "word from " + strings.Join(names, ", ")
}
