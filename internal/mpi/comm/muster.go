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

// A starter drives a lobby. Its state is guarded by host.inbound.
type starter struct {
	host    *Host
	token   string
	spec    Spec
	self    bootstrap.ID
	lobby   *bootstrap.State
	job     *Job // of the accepted roster, since other nodes may start before this one
	err     error
	watches map[bootstrap.ID]func()
	changed chan struct{}
}

// muster waits for the other processes of a job.
func (h *Host) muster(ctx context.Context, token string, spec Spec) (*Job, error) {
	self := bootstrap.Candidate{
		ID:   bootstrap.ID{Name: h.bus.Self().Name, Node: h.bus.Self().ID, Ticket: rand.Uint64()>>1 + 1},
		Size: spec.Size, Nodes: spec.Nodes, Index: spec.Index,
		Survive: spec.Survive, ViaNATS: h.bus.Config().ViaNATS,
	}
	for _, node := range spec.NodeOf {
		self.Placement = mix(self.Placement, uint64(node))
	}
	s := &starter{
		host: h, token: token, spec: spec, self: self.ID, lobby: bootstrap.New(self),
		watches: map[bootstrap.ID]func(){}, changed: make(chan struct{}, 1),
	}
	unsubscribe, err := h.bus.Subscribe(s.topic(), s.overhear)
	if err != nil {
		return nil, err
	}

	s.do(func() { h.starts[s.self.Ticket] = s })
	err = s.wait(ctx)
	s.do(func() {
		delete(h.starts, s.self.Ticket)
		s.lobby.Leave()
		s.renege(err)
	})
	if s.lobby.Started() && s.job != nil {
		// Subscriptions stay as they are while the job runs. It runs even if ctx has ended by now,
		// since the other nodes count on this one.
		s.job.mu.Lock()
		defer s.job.mu.Unlock()
		s.job.unwatches = append(s.job.unwatches, unsubscribe)
		return s.job, nil
	}
	unsubscribe()
	return nil, err
}

func (s *starter) topic() string { return "job." + s.token }

func (s *starter) wait(ctx context.Context) error {
	beacon, notice := firstBeacon, firstNotice
	beacons, notices := time.NewTimer(slowBeacon), time.NewTimer(notice)
	hurried := false
	var late <-chan time.Time
	for {
		s.host.inbound.Lock()
		started, failure := s.lobby.Started(), s.err
		refusal, told := s.lobby.Refusal()
		urgent := s.lobby.Urgent()
		s.host.inbound.Unlock()
		if urgent && !hurried {
			hurried = true
			beacons.Reset(rand.N(time.Duration(s.spec.Nodes) * beaconPace))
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
		case <-s.changed:
		case <-beacons.C:
			s.do(s.lobby.Tick)
			beacon, hurried = min(2*beacon, slowBeacon), false
			beacons.Reset(max(beacon, time.Duration(s.spec.Nodes)*beaconPace))
		case <-notices.C:
			if count, names := s.present(); count < s.spec.Nodes {
				s.host.log.Info("troupe: the job is waiting for more nodes", "job", s.spec.Name, "has", names, "lacks", s.spec.Nodes-count)
			} else {
				s.host.log.Info("troupe: the job has enough nodes, and is waiting for them to agree on a start", "job", s.spec.Name, "has", names)
			}
			notice = min(2*notice, slowNotice)
			notices.Reset(notice)
		case <-late:
			return errors.New(refusal)
		case <-s.host.closing.Done():
			return errHostClosed
		case <-ctx.Done():
			if refusal != "" {
				return errors.New(refusal)
			}
			count, names := s.present()
			return fmt.Errorf("it has %d of %d nodes, %q: %w", count, s.spec.Nodes, names, ctx.Err())
		}
	}
}

func (s *starter) present() (count int, names []string) {
	s.host.inbound.Lock()
	defer s.host.inbound.Unlock()
	return s.lobby.Present()
}

func (s *starter) do(f func()) {
	s.host.inbound.Lock()
	defer s.host.inbound.Unlock()
	f()
	s.settle()
}

func (s *starter) active() bool { return s.host.starts[s.self.Ticket] == s }

func (s *starter) overhear(_ natsbus.Node, data []byte) {
	m, err := bootstrap.Parse(data)
	if err != nil || m.Kind != bootstrap.Beacon && m.Kind != bootstrap.List {
		return
	}
	s.do(func() {
		if s.active() {
			s.lobby.Step(m)
		}
	})
}

func (h *Host) routeLobby(f frame) error {
	m, err := bootstrap.Parse(f.body.Rest())
	if err != nil {
		return err
	}
	s := h.starts[m.To.Ticket]
	if s == nil {
		return h.sendLobby("", bootstrap.Absent(m))
	}
	s.lobby.Step(m)
	s.settle()
	return nil
}

func (s *starter) lost(node natsbus.Node, err error) {
	if node == s.host.bus.Self() && s.err == nil {
		s.err = err
	}
	s.lobby.Lost(node.ID)
	s.renege(err)
	s.settle()
}

// renege fails a run that this node has accepted and now walks away from, as others may have begun.
func (s *starter) renege(cause error) {
	j := s.job
	if j == nil || j.run.id == s.lobby.Roster().Run {
		return
	}
	j.abort(j.self.rankError(cause))
	for _, p := range j.peers {
		if p != j.self {
			p.tell(frameGone, nil)
		}
	}
}

// settle acts on what the lobby has decided.
func (s *starter) settle() {
	h, roster := s.host, s.lobby.Roster()
	if s.job != nil && s.job.run.id != roster.Run {
		delete(h.jobs, s.job.run)
		s.job = nil
	}
	if s.job == nil && roster.Run != 0 && s.err == nil {
		nodes := make([]Place, len(roster.Members))
		for i, c := range roster.Members {
			nodes[i] = Place{nodeOf(c.ID), c.ViaNATS}
		}
		if s.job, s.err = newJob(h, runID{id: roster.Run}, s.token, s.spec, s.spec.place(nodes)); s.err == nil {
			h.jobs[s.job.run] = s.job
		}
	}
	if err := h.sendLobby(s.topic(), s.lobby.Outbox()); s.err == nil {
		s.err = err
	}
	s.watchContacts()
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// watchContacts watches this node too, so that a job whose server is gone does not wait for ever.
func (s *starter) watchContacts() {
	stale := s.watches
	s.watches = map[bootstrap.ID]func(){}
	if s.active() {
		for _, id := range append(s.lobby.Contacts(), s.self) {
			if s.watches[id] = stale[id]; s.watches[id] == nil {
				s.watches[id] = s.host.bus.Link(nodeOf(id)).Watch()
			}
			delete(stale, id)
		}
	}
	for _, stop := range stale {
		stop()
	}
}

func (h *Host) sendLobby(topic string, messages []bootstrap.Message) error {
	for _, m := range messages {
		data := bootstrap.Append(nil, m)
		if m.To != (bootstrap.ID{}) {
			// A link that fails is reported as lost.
			_ = h.bus.Link(nodeOf(m.To)).Post(controlMailbox, appendHeader(nil, frameLobby, runID{}, runID{}), data)
			continue
		}
		// A list that is too long for one NATS message counts as lost: the members will fetch it.
		if err := h.bus.Announce(topic, data); err != nil && (m.Kind != bootstrap.List || !errors.Is(err, natsbus.ErrTooLarge)) {
			return err
		}
	}
	return nil
}

func nodeOf(id bootstrap.ID) natsbus.Node { return natsbus.Node{Name: id.Name, ID: id.Node} }
