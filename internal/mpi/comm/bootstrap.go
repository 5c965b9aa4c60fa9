package comm

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/troupe/troupe/internal/mpi/bootstrap"
	"github.com/troupe/troupe/natsbus"
)

const (
	firstBeacon = 5 * time.Millisecond   // doubles up to slowBeacon
	beaconPace  = 200 * time.Microsecond // for each node of the job, the most that an urgent beacon waits
	slowBeacon  = 500 * time.Millisecond
	firstNotice = 2 * time.Second // between logs of who is missing; doubles up to slowNotice
	slowNotice  = time.Minute
	latecomers  = 2 * time.Second // how long a refused job waits to tell those that have not come
)

// A bootstrapDriver does the I/O of a bootstrap.State. Its state is guarded by node.inbound.
type bootstrapDriver struct {
	node    *Node
	token   string
	spec    Spec
	self    bootstrap.ID
	state   *bootstrap.State
	job     *Job // of the accepted roster, since other nodes may start before this one
	err     error
	watches map[bootstrap.ID]func()
	changed chan struct{}
}

type waitingKey struct{}

// WhileWaiting returns a context under which a job of that name calls f with its number of nodes, about
// twice a second, for as long as it waits for them. f must not block.
func WhileWaiting(ctx context.Context, job string, f func(nodes int)) context.Context {
	return context.WithValue(ctx, waitingKey{}, func(spec Spec) {
		if spec.Name == job {
			f(spec.Nodes)
		}
	})
}

// bootstrap waits for the other processes of a job.
func (n *Node) bootstrap(ctx context.Context, token string, spec Spec) (*Job, error) {
	self := bootstrap.Candidate{
		ID:   bootstrap.ID{Name: n.bus.Self().Name, Node: n.bus.Self().ID, Ticket: rand.Uint64()>>1 + 1},
		Size: spec.Size, Nodes: spec.Nodes, Index: spec.Index,
		Survive: spec.Survive, ViaNATS: n.bus.Config().ViaNATS,
	}
	for _, node := range spec.NodeOf {
		self.Placement = mix(self.Placement, uint64(node))
	}
	d := &bootstrapDriver{
		node: n, token: token, spec: spec, self: self.ID, state: bootstrap.New(self),
		watches: map[bootstrap.ID]func(){}, changed: make(chan struct{}, 1),
	}
	unsubscribe, err := n.bus.Subscribe(d.topic(), d.receiveBroadcast)
	if err != nil {
		return nil, err
	}

	d.do(func() { n.bootstraps[d.self.Ticket] = d })
	err = d.wait(ctx)
	d.do(func() {
		delete(n.bootstraps, d.self.Ticket)
		d.state.Leave()
		d.abortAccepted(err)
	})
	if d.state.Started() && d.job != nil {
		// Subscriptions stay as they are while the job runs. It runs even if ctx has ended by now,
		// since the other nodes count on this one.
		d.job.mu.Lock()
		defer d.job.mu.Unlock()
		d.job.unsubscribe = unsubscribe
		return d.job, nil
	}
	unsubscribe()
	return nil, err
}

func (d *bootstrapDriver) topic() string { return "job." + d.token }

func (d *bootstrapDriver) wait(ctx context.Context) error {
	beacon, notice := firstBeacon, firstNotice
	beacons, notices := time.NewTimer(slowBeacon), time.NewTimer(notice)
	hurried := false
	var late <-chan time.Time
	for {
		d.node.inbound.Lock()
		started, failure := d.state.Started(), d.err
		refusal, told := d.state.Refusal()
		urgent := d.state.Urgent()
		d.node.inbound.Unlock()
		if urgent && !hurried {
			hurried = true
			beacons.Reset(rand.N(time.Duration(d.spec.Nodes) * beaconPace))
		}
		switch {
		case started || failure != nil:
			return failure
		case refusal != "" && told:
			return errors.New(refusal)
		case refusal != "" && late == nil:
			late = time.After(latecomers)
		}

		select {
		case <-d.changed:
		case <-beacons.C:
			d.do(d.state.Tick)
			if waiting, ok := ctx.Value(waitingKey{}).(func(Spec)); ok && beacon == slowBeacon && refusal == "" {
				waiting(d.spec)
			}
			beacon, hurried = min(2*beacon, slowBeacon), false
			beacons.Reset(max(beacon, time.Duration(d.spec.Nodes)*beaconPace))
		case <-notices.C:
			if count, names := d.present(); count < d.spec.Nodes {
				d.node.log.Info("troupe: the job is waiting for more nodes", "job", d.spec.Name, "has", names, "lacks", d.spec.Nodes-count)
			} else {
				d.node.log.Info("troupe: the job has enough nodes, and is waiting for them to agree on a start", "job", d.spec.Name, "has", names)
			}
			notice = min(2*notice, slowNotice)
			notices.Reset(notice)
		case <-late:
			return errors.New(refusal)
		case <-d.node.closing.Done():
			return errNodeClosed
		case <-ctx.Done():
			if refusal != "" {
				return errors.New(refusal)
			}
			count, names := d.present()
			return fmt.Errorf("it has %d of %d nodes, %q: %w", count, d.spec.Nodes, names, ctx.Err())
		}
	}
}

func (d *bootstrapDriver) present() (count int, names []string) {
	d.node.inbound.Lock()
	defer d.node.inbound.Unlock()
	return d.state.Present()
}

func (d *bootstrapDriver) do(f func()) {
	d.node.inbound.Lock()
	defer d.node.inbound.Unlock()
	f()
	d.flush()
}

func (d *bootstrapDriver) active() bool { return d.node.bootstraps[d.self.Ticket] == d }

func (d *bootstrapDriver) receiveBroadcast(_ natsbus.Node, data []byte) {
	m, err := bootstrap.Parse(data)
	if err != nil || m.Kind != bootstrap.Beacon && m.Kind != bootstrap.List {
		return
	}
	d.do(func() {
		if d.active() {
			d.state.Step(m)
		}
	})
}

func (n *Node) routeBootstrap(pkt packet) error {
	m, err := bootstrap.Parse(pkt.body.Rest())
	if err != nil {
		return err
	}
	d := n.bootstraps[m.To.Ticket]
	if d == nil {
		return n.sendBootstrap("", bootstrap.Absent(m))
	}
	d.state.Step(m)
	d.flush()
	return nil
}

func (d *bootstrapDriver) lost(node natsbus.Node, err error) {
	if node == d.node.bus.Self() && d.err == nil {
		d.err = err
	}
	d.state.Lost(node.ID)
	d.abortAccepted(err)
	d.flush()
}

// abortAccepted fails a run that this node has accepted and now walks away from, as others may have begun.
func (d *bootstrapDriver) abortAccepted(cause error) {
	j := d.job
	if j == nil || j.run.id == d.state.Roster().Run {
		return
	}
	j.mu.Lock()
	defer j.unlock()
	j.view.Abandon(cause)
}

// flush acts on what the state machine has decided.
func (d *bootstrapDriver) flush() {
	n, roster := d.node, d.state.Roster()
	if d.job != nil && d.job.run.id != roster.Run {
		delete(n.jobs, d.job.run)
		d.job = nil
	}
	if d.job == nil && roster.Run != 0 && d.err == nil {
		nodes := make([]Place, len(roster.Members))
		for i, c := range roster.Members {
			nodes[i] = Place{nodeOf(c.ID), c.ViaNATS}
		}
		if d.job, d.err = newJob(n, runID{id: roster.Run}, d.token, d.spec, d.spec.place(nodes)); d.err == nil {
			n.jobs[d.job.run] = d.job
		}
	}
	if err := n.sendBootstrap(d.topic(), d.state.Outbox()); d.err == nil {
		d.err = err
	}
	d.watchContacts()
	select {
	case d.changed <- struct{}{}:
	default:
	}
}

// watchContacts watches this node too, so that a job whose server is gone does not wait for ever.
func (d *bootstrapDriver) watchContacts() {
	stale := d.watches
	d.watches = map[bootstrap.ID]func(){}
	if d.active() {
		for _, id := range append(d.state.Contacts(), d.self) {
			if d.watches[id] = stale[id]; d.watches[id] == nil {
				d.watches[id] = d.node.bus.Link(nodeOf(id)).Watch()
			}
			delete(stale, id)
		}
	}
	for _, stop := range stale {
		stop()
	}
}

func (n *Node) sendBootstrap(topic string, messages []bootstrap.Message) error {
	for _, m := range messages {
		data := bootstrap.Append(nil, m)
		if m.To != (bootstrap.ID{}) {
			// A link that fails is reported as lost.
			_ = n.bus.Link(nodeOf(m.To)).Post(controlMailbox, appendHeader(nil, packetBootstrap, runID{}, runID{}), data)
			continue
		}
		// A list that is too long for one NATS message counts as lost: the members will fetch it.
		if err := n.bus.Announce(topic, data); err != nil && (m.Kind != bootstrap.List || !errors.Is(err, natsbus.ErrTooLarge)) {
			return err
		}
	}
	return nil
}

func nodeOf(id bootstrap.ID) natsbus.Node { return natsbus.Node{Name: id.Name, ID: id.Node} }
