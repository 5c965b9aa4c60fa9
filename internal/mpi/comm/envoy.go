package comm

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/mpi/rendezvous"
	"github.com/troupe/troupe/natsbus"
)

// An envoy drives one side of a rendezvous for a communicator. Its state is guarded by host.inbound.
type envoy struct {
	*meeting
	host   *Host
	comm   *Comm
	ticket uint64
	token  string // of the name
	side   rendezvous.Side

	reason  error // why it leaves
	loss    error // of the latest link that was lost
	beacon  time.Duration
	timer   *time.Timer
	watches map[natsbus.Node]func()
	ended   Signal
}

func newEnvoy(c *Comm, m *meeting, ticket uint64) *envoy {
	h := c.group.job.host
	e := &envoy{meeting: m, host: h, comm: c, ticket: ticket, beacon: firstBeacon}
	e.token, _ = natsbus.Token(m.name) // the call has been checked
	id := rendezvous.ID{Name: h.bus.Self().Name, Node: h.bus.Self().ID, Ticket: ticket}
	if since, group := time.Now().UnixNano(), c.group.describe(ticket); m.admits {
		e.side = rendezvous.NewDoor(id, since, group, m.need)
	} else {
		e.side = rendezvous.NewGuest(id, since, group)
	}
	h.inbound.Lock()
	defer h.inbound.Unlock()
	h.envoys[ticket] = e
	return e
}

// dismiss ends the envoy's work, however far it has come.
func (e *envoy) dismiss() {
	e.do(func() {
		e.side.Leave()
		delete(e.host.envoys, e.ticket)
	})
}

// meet returns the groups that have met, the admitting one first. withdrawals are those of ranks
// whose contexts had ended before the call.
func (e *envoy) meet(ctx context.Context, withdrawals []Item) ([]rendezvous.Group, error) {
	if len(withdrawals) > 0 {
		in := wire.Read(withdrawals[0].Data)
		return nil, cmp.Or(fault.Read(&in), ErrGarbled)
	}
	unsubscribe, err := e.host.bus.Subscribe(e.topic(e.call), e.overhear)
	if err != nil {
		return nil, err
	}
	defer unsubscribe()

	e.do(e.tick)
	err = e.comm.Await(ctx, &e.ended, Waiting{Doomed: e.comm.blocked, Describe: e.describe})
	if err != nil {
		e.do(func() { e.leave(err) })
		e.comm.awaitSurely(&e.ended, 0) // a door that this guest is bound to answers, or is lost
	}

	e.host.inbound.Lock()
	defer e.host.inbound.Unlock()
	switch o := e.side.Outcome(); o.End {
	case rendezvous.Met:
		return o.Groups, nil
	case rendezvous.Refused:
		return nil, fmt.Errorf("rank %d would be in the communicator twice: it is also in the group that calls %s, or in one that came earlier",
			o.Rank, e.counterpart)
	case rendezvous.InDoubt:
		return nil, fmt.Errorf("the group that calls %s was about to decide: %w", e.counterpart, e.loss)
	default:
		return nil, e.reason
	}
}

func (e *envoy) describe() Wait {
	e.host.inbound.Lock()
	defer e.host.inbound.Unlock()
	note := fmt.Sprintf("no group has taken it with %s %q", e.counterpart, e.name)
	if door, ok := e.side.(*rendezvous.Door); ok {
		note = fmt.Sprintf("%v to %s %q", door, e.counterpart, e.name)
	}
	return Wait{Call: e.call, Note: note, Collective: true}
}

// topic returns where those that are in a call listen.
func (e *envoy) topic(call string) string { return call + "." + e.token }

func (e *envoy) do(f func()) {
	e.host.inbound.Lock()
	defer e.host.inbound.Unlock()
	f()
	e.settle()
}

func (e *envoy) tick() {
	if e.side.Tick(); e.admits && e.side.Outcome().End == rendezvous.Waiting {
		e.timer = time.AfterFunc(e.beacon, func() { e.do(e.tick) })
		e.beacon = min(2*e.beacon, slowBeacon)
	}
}

func (e *envoy) leave(reason error) {
	if e.reason == nil {
		e.reason = reason
	}
	e.side.Leave()
}

func (e *envoy) overhear(_ natsbus.Node, data []byte) {
	var m rendezvous.Message
	if codec.Unmarshal(data, &m) == nil && m.Kind <= rendezvous.Knock {
		e.do(func() { e.side.Step(m) })
	}
}

func (e *envoy) lost(node natsbus.Node, err error) {
	if stop := e.watches[node]; stop != nil {
		stop()
		delete(e.watches, node)
	}
	if e.side.Outcome().End == rendezvous.Waiting {
		e.loss = err
	}
	if e.side.Lost(node.ID); node == e.host.bus.Self() {
		e.leave(err)
	}
	e.settle()
}

// settle acts on what the side has decided.
func (e *envoy) settle() {
	for out := e.side.Outbox(); out != nil; out = e.side.Outbox() {
		for _, m := range out {
			if err := e.send(m); err != nil {
				e.leave(err)
			}
		}
	}

	stale := e.watches
	e.watches = map[natsbus.Node]func(){}
	if e.side.Outcome().End == rendezvous.Waiting {
		// This node too, so that a call whose server is gone does not wait for ever.
		e.watch(e.host.bus.Self(), stale)
		for _, id := range e.side.Contacts() {
			e.watch(natsbus.Node{Name: id.Name, ID: id.Node}, stale)
		}
	} else {
		if e.timer != nil {
			e.timer.Stop()
		}
		e.ended.Fire()
	}
	for _, stop := range stale {
		stop()
	}
}

func (e *envoy) watch(node natsbus.Node, earlier map[natsbus.Node]func()) {
	if e.watches[node] == nil {
		e.watches[node] = earlier[node]
		delete(earlier, node)
	}
	if e.watches[node] == nil {
		e.watches[node] = e.host.bus.Link(node).Watch()
	}
}

func (e *envoy) send(m rendezvous.Message) error {
	if m.Kind > rendezvous.Knock {
		return e.host.postRendezvous(m)
	}
	data, err := codec.Append(nil, m)
	if err != nil {
		return err
	}
	if m.Kind == rendezvous.Echo {
		return e.host.bus.Announce(e.topic(e.call), data)
	}
	return e.host.bus.Announce(e.topic(e.counterpart), data)
}

func (h *Host) postRendezvous(m rendezvous.Message) error {
	data, err := codec.Append(appendHeader(nil, frameRendezvous, runID{}, runID{}), m)
	if err == nil {
		_ = h.bus.Link(natsbus.Node{Name: m.To.Name, ID: m.To.Node}).Post(controlMailbox, data) // a link that fails is reported as lost
	}
	return err
}

func (h *Host) routeRendezvous(f frame) error {
	var m rendezvous.Message
	if err := codec.Unmarshal(f.body.Rest(), &m); err != nil {
		return err
	}
	if e := h.envoys[m.To.Ticket]; e != nil {
		e.side.Step(m)
		e.settle()
	} else if answer := rendezvous.Absent(m); answer != nil {
		return h.postRendezvous(answer[0])
	}
	return nil
}

// recallEnvoy asks an envoy in the peer's process to withdraw, if it still can.
func (p *peer) recallEnvoy(ticket uint64, reason error) {
	h := p.job.host
	if p.node != h.bus.Self() {
		p.tell(frameRecall, fault.Append(wire.AppendID(nil, ticket), reason))
		return
	}
	h.inbound.Lock()
	defer h.inbound.Unlock()
	h.recall(ticket, reason)
}

// recall is recallEnvoy at the envoy's end. The caller holds h.inbound.
func (h *Host) recall(ticket uint64, reason error) {
	if e := h.envoys[ticket]; e != nil && reason != nil {
		e.leave(reason)
		e.settle()
	}
}
