// Package inspect lets tools see inside running programs. Every System has a [Responder], which costs
// one subscription while nobody asks, and a [Client] gathers the answers of all in a namespace.
//
// A question is an announcement. Answers are plain NATS messages, not those of a link, so a node
// never waits for a tool, and a tool that dies leaves nothing behind.
package inspect

import (
	"fmt"
	"sync"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/debug/timeline"
	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/report/snapshot"
	"github.com/troupe/troupe/internal/report/timing"
	"github.com/troupe/troupe/natsbus"
)

const topic = "inspect"

type questionKind uint8

const (
	askReport questionKind = iota + 1 // answered with a snapshot.Report
	askTrace                          // answered with a delivery now and then, for as long as it is repeated
	stopTrace                         // answered with the last delivery
	askRun                            // answered as askTrace is, but only by the nodes of that Run
	gotRun                            // a node's last delivery has come
)

type question struct {
	Kind   questionKind
	ID     uint64 // names the subject of the answers
	Locate bool   // find the lines at which ranks are running
	Sent   int64  // in Unix nanoseconds, by the asker's clock
	Node   uint64 // whose delivery has come
}

// A delivery is a node's next part of a trace, or of a Run.
type delivery struct {
	Batch   timeline.Batch
	Parts   []timing.Part // of profiles
	Sent    int64         // in Unix nanoseconds, by the node's clock
	Ahead   int64         // which is ahead of the asker's by no more than this
	Last    bool
	Refused bool // the node is recording too many traces already
}

func answerSubject(bus *natsbus.Bus, id uint64) string {
	namespace, _ := natsbus.Token(bus.Config().Namespace) // Open has checked it
	return fmt.Sprintf("%s.inspect.%016x", namespace, id)
}

// An outlet sends one node's answers to one question, in numbered pieces that each fit a message.
type outlet struct {
	bus     *natsbus.Bus
	subject string
	sent    uint64
}

// publish may block while the connection does. An asker notices a piece that was not sent as it
// does one that was lost.
func (o *outlet) publish(data []byte, last bool) {
	self := o.bus.Self()
	b := wire.AppendUint(wire.AppendID(wire.AppendString(nil, self.Name), self.ID), o.sent)
	o.sent++
	_ = o.bus.Conn().Publish(o.subject, append(wire.AppendBool(b, last), data...))
}

// acknowledge tells the asker to wait for this node.
func (o *outlet) acknowledge() { o.publish(nil, false) }

func (o *outlet) send(data []byte) {
	const header, largest = 300, 256 << 10
	room := int(max(min(o.bus.Conn().MaxPayload(), largest), 2*header) - header)
	for ; len(data) > room; data = data[room:] {
		o.publish(data[:room], false)
	}
	o.publish(data, true)
}

// An inlet puts together the answers to one question.
type inlet[T any] struct {
	changed chan struct{}
	sub     *nats.Subscription

	mu      sync.Mutex
	streams map[snapshot.NodeID]*stream
	take    func(from snapshot.NodeID, answer *T) // called with mu held
}

// A stream is what has come from one node.
type stream struct {
	next    uint64
	partial []byte
	spoiled bool // partial lacks a piece
	gaps    bool // some answer was lost
}

// largestAnswer is well above the report of a node with as many ranks as a job can have.
const largestAnswer = 256 << 20

func listen[T any](bus *natsbus.Bus, id uint64, take func(snapshot.NodeID, *T)) (in *inlet[T], err error) {
	in = &inlet[T]{changed: make(chan struct{}, 1), streams: map[snapshot.NodeID]*stream{}, take: take}
	in.sub, err = bus.Conn().Subscribe(answerSubject(bus, id), in.receive)
	return in, err
}

// close returns once take will not be called again.
func (in *inlet[T]) close() {
	_ = in.sub.Unsubscribe() // fails only if the connection is closed
	in.mu.Lock()
	defer in.mu.Unlock()
	in.take = nil
}

func (in *inlet[T]) receive(m *nats.Msg) {
	r := wire.Read(m.Data)
	from, number, last := snapshot.NodeID{Name: r.Text(), ID: r.ID()}, r.Uint(), r.Bool()
	in.mu.Lock()
	defer in.mu.Unlock()
	if r.Err() != nil || in.take == nil {
		return
	}
	s := in.streams[from]
	if s == nil {
		s = new(stream)
		in.streams[from] = s
	}
	if number != s.next || len(s.partial) > largestAnswer {
		s.partial, s.spoiled, s.gaps = nil, number != 0, true
	}
	s.next, s.partial = number+1, append(s.partial, r.Rest()...)
	if last {
		var answer T
		if s.spoiled || codec.Unmarshal(s.partial, &answer) != nil {
			s.gaps = true
		} else {
			in.take(from, &answer)
		}
		s.partial, s.spoiled = nil, false
	}
	select {
	case in.changed <- struct{}{}:
	default:
	}
}

func announce(bus *natsbus.Bus, q question) error {
	data, err := codec.Append(nil, q)
	if err != nil {
		return err
	}
	return bus.Announce(topic, data)
}
