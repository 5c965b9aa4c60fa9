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
	"github.com/troupe/troupe/internal/rt/park"
	"github.com/troupe/troupe/natsbus"
)

// A mergeDriver drives one side of a rendezvous for a communicator. Its state is guarded by node.inbound.
type mergeDriver struct {
	*mergeCall
	node   *Node
	comm   *Comm
	ticket uint64
	token  string // of the name
	side   rendezvous.Side

	reason  error // why it leaves
	loss    error // of the latest link that was lost
	beacon  time.Duration
	timer   *time.Timer
	watches map[natsbus.Node]func()
	ended   park.Signal
}

func newMergeDriver(c *Comm, m *mergeCall, ticket uint64) *mergeDriver {
	n := c.group.job.node
	d := &mergeDriver{mergeCall: m, node: n, comm: c, ticket: ticket, beacon: firstBeacon}
	d.token, _ = natsbus.Token(m.name) // the call has been checked
	id := rendezvous.ID{Name: n.bus.Self().Name, Node: n.bus.Self().ID, Ticket: ticket}
	if since, group := time.Now().UnixNano(), c.group.describe(ticket); m.admits {
		d.side = rendezvous.NewAcceptor(id, since, group, m.need)
	} else {
		d.side = rendezvous.NewJoiner(id, since, group)
	}
	n.inbound.Lock()
	defer n.inbound.Unlock()
	n.mergeDrivers[ticket] = d
	return d
}

// close ends the merge driver's work, however far it has come.
func (d *mergeDriver) close() {
	d.do(func() {
		d.side.Leave()
		delete(d.node.mergeDrivers, d.ticket)
	})
}

// run returns the groups that have met, the admitting one first. withdrawals are those of ranks
// whose contexts had ended before the call.
func (d *mergeDriver) run(ctx context.Context, withdrawals []Item) ([]rendezvous.Group, error) {
	if len(withdrawals) > 0 {
		in := wire.Read(withdrawals[0].Data)
		return nil, cmp.Or(fault.Read(&in), ErrGarbled)
	}
	unsubscribe, err := d.node.bus.Subscribe(d.topic(d.call), d.receiveBroadcast)
	if err != nil {
		return nil, err
	}
	defer unsubscribe()

	d.do(d.tick)
	err = d.comm.Await(ctx, &d.ended, Waiting{Doomed: d.comm.blocked, Describe: d.describe})
	if err != nil {
		d.do(func() { d.leave(err) })
		d.comm.self.waiter.Await(&d.ended, 0) // an acceptor that this joiner is bound to answers, or is lost
	}

	d.node.inbound.Lock()
	defer d.node.inbound.Unlock()
	switch o := d.side.Outcome(); o.End {
	case rendezvous.Met:
		return o.Groups, nil
	case rendezvous.Refused:
		return nil, fmt.Errorf("rank %d would be in the communicator twice: it is also in the group that calls %s, or in one that came earlier",
			o.Rank, d.counterpart)
	case rendezvous.InDoubt:
		return nil, fmt.Errorf("the group that calls %s was about to decide: %w", d.counterpart, d.loss)
	default:
		return nil, d.reason
	}
}

func (d *mergeDriver) describe() Wait {
	d.node.inbound.Lock()
	defer d.node.inbound.Unlock()
	note := fmt.Sprintf("no group has taken it with %s %q", d.counterpart, d.name)
	if acceptor, ok := d.side.(*rendezvous.Acceptor); ok {
		note = fmt.Sprintf("%v to %s %q", acceptor, d.counterpart, d.name)
	}
	return Wait{Call: d.call, Note: note, Collective: true}
}

// topic returns where those that are in a call listen.
func (d *mergeDriver) topic(call string) string { return call + "." + d.token }

func (d *mergeDriver) do(f func()) {
	d.node.inbound.Lock()
	defer d.node.inbound.Unlock()
	f()
	d.flush()
}

func (d *mergeDriver) tick() {
	if d.side.Tick(); d.admits && d.side.Outcome().End == rendezvous.Waiting {
		d.timer = time.AfterFunc(d.beacon, func() { d.do(d.tick) })
		d.beacon = min(2*d.beacon, slowBeacon)
	}
}

func (d *mergeDriver) leave(reason error) {
	if d.reason == nil {
		d.reason = reason
	}
	d.side.Leave()
}

func (d *mergeDriver) receiveBroadcast(_ natsbus.Node, data []byte) {
	var m rendezvous.Message
	if codec.Unmarshal(data, &m) == nil && m.Kind <= rendezvous.Available {
		d.do(func() { d.side.Step(m) })
	}
}

func (d *mergeDriver) lost(node natsbus.Node, err error) {
	if stop := d.watches[node]; stop != nil {
		stop()
		delete(d.watches, node)
	}
	if d.side.Outcome().End == rendezvous.Waiting {
		d.loss = err
	}
	if d.side.Lost(node.ID); node == d.node.bus.Self() {
		d.leave(err)
	}
	d.flush()
}

// flush acts on what the side has decided.
func (d *mergeDriver) flush() {
	for out := d.side.Outbox(); out != nil; out = d.side.Outbox() {
		for _, m := range out {
			if err := d.send(m); err != nil {
				d.leave(err)
			}
		}
	}

	stale := d.watches
	d.watches = map[natsbus.Node]func(){}
	if d.side.Outcome().End == rendezvous.Waiting {
		// This node too, so that a call whose server is gone does not wait for ever.
		d.watch(d.node.bus.Self(), stale)
		for _, id := range d.side.Contacts() {
			d.watch(natsbus.Node{Name: id.Name, ID: id.Node}, stale)
		}
	} else {
		if d.timer != nil {
			d.timer.Stop()
		}
		d.ended.Fire()
	}
	for _, stop := range stale {
		stop()
	}
}

func (d *mergeDriver) watch(node natsbus.Node, earlier map[natsbus.Node]func()) {
	if d.watches[node] == nil {
		d.watches[node] = earlier[node]
		delete(earlier, node)
	}
	if d.watches[node] == nil {
		d.watches[node] = d.node.bus.Link(node).Watch()
	}
}

func (d *mergeDriver) send(m rendezvous.Message) error {
	if m.Kind > rendezvous.Available {
		return d.node.postRendezvous(m)
	}
	data, err := codec.Append(nil, m)
	if err != nil {
		return err
	}
	if m.Kind == rendezvous.Echo {
		return d.node.bus.Announce(d.topic(d.call), data)
	}
	return d.node.bus.Announce(d.topic(d.counterpart), data)
}

func (n *Node) postRendezvous(m rendezvous.Message) error {
	data, err := codec.Append(appendHeader(nil, packetRendezvous, runID{}, runID{}), m)
	if err == nil {
		_ = n.bus.Link(natsbus.Node{Name: m.To.Name, ID: m.To.Node}).Post(controlMailbox, data) // a link that fails is reported as lost
	}
	return err
}

func (n *Node) routeRendezvous(pkt packet) error {
	var m rendezvous.Message
	if err := codec.Unmarshal(pkt.body.Rest(), &m); err != nil {
		return err
	}
	if d := n.mergeDrivers[m.To.Ticket]; d != nil {
		d.side.Step(m)
		d.flush()
	} else if answer := rendezvous.Absent(m); answer != nil {
		return n.postRendezvous(answer[0])
	}
	return nil
}

// cancelMerge asks a merge driver in the peer's process to withdraw, if it still can.
func (p *peer) cancelMerge(ticket uint64, reason error) {
	n := p.job.node
	if p.node != n.bus.Self() {
		p.tell(packetCancelMerge, fault.Append(wire.AppendID(nil, ticket), reason))
		return
	}
	n.inbound.Lock()
	defer n.inbound.Unlock()
	n.cancelMerge(ticket, reason)
}

// cancelMerge is the peer's cancelMerge at the merge driver's end. The caller holds n.inbound.
func (n *Node) cancelMerge(ticket uint64, reason error) {
	if d := n.mergeDrivers[ticket]; d != nil && reason != nil {
		d.leave(reason)
		d.flush()
	}
}
