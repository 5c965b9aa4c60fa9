package natsbus

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/transport/frame"
)

// maxAnnouncing is how many bytes of announcements may wait for a stuck socket. Later ones are dropped.
const maxAnnouncing = 8 << 20

func (b *Bus) topicSubject(topic string) (string, error) {
	if err := checkPath(topic); err != nil {
		return "", err
	}
	subject := b.namespace + ".all." + topic
	return subject, checkSubjects(len(subject), topic)
}

// Announce sends a copy of data to the present subscribers of a topic, this node's among them. It never
// blocks. An announcement arrives at most once, so callers repeat it; and it must fit one NATS message.
// A topic is a list of tokens between dots.
func (b *Bus) Announce(topic string, data []byte) error {
	subject, err := b.topicSubject(topic)
	if err != nil {
		return fmt.Errorf("announce: %w", err)
	}
	message := frame.Append(nil, &frame.Header{Kind: frame.Announce, Node: b.self.ID}, b.self.Name)
	if room := b.maxPayload.Load() - int64(len(message)); int64(len(data)) > room {
		return fmt.Errorf("announce: %w: %d bytes, and the NATS server's max_payload leaves room for %d", ErrTooLarge, len(data), room)
	}
	message = append(message, data...)

	b.mu.Lock()
	defer b.unlock()
	if b.ended != nil {
		return b.ended
	}
	if size := int64(len(subject) + len(message)); b.announcing.Load() < maxAnnouncing {
		b.announcing.Add(size)
		b.chores = append(b.chores, func() {
			b.publish(subject, "", message)
			b.announcing.Add(-size)
		})
	}
	return nil
}

// Subscribe calls f, which must not block, for each announcement on a topic, one at a time. It never
// blocks, and takes effect before any later announcement of this node. Stop does not wait for a call
// of f that is under way.
func (b *Bus) Subscribe(topic string, f func(from Node, data []byte)) (stop func(), err error) {
	subject, err := b.topicSubject(topic)
	if err != nil {
		return nil, fmt.Errorf("subscribe: %w", err)
	}
	if f == nil {
		return nil, errors.New("subscribe: the function is nil")
	}
	var (
		stopped atomic.Bool
		sub     *nats.Subscription // the writer's
	)
	hear := func(m *nats.Msg) {
		var fr frame.Frame
		switch {
		case stopped.Load() || b.done.isSet() || !b.decode(&fr, m):
		case fr.Version != frame.Version:
			b.step(&fr)
		case fr.Kind == frame.Announce:
			f(Node{fr.Name, fr.Node}, fr.Body)
		}
	}
	err = b.assign(func() {
		var err error
		if sub, err = b.subscribe(subject, hear); err != nil {
			b.complain("could not subscribe", "subject", subject, "error", err)
		}
	})
	if err != nil {
		return nil, err
	}
	return func() {
		if !stopped.Swap(true) {
			_ = b.assign(func() { b.unsubscribe(sub) }) // a closed Bus has dropped all its subscriptions
		}
	}, nil
}
