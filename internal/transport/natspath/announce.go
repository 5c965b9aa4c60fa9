package natspath

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/transport/frame"
	"github.com/troupe/troupe/internal/transport/link"
)

// maxAnnouncing is how many bytes of announcements may wait for a stuck socket. Later ones are dropped.
const maxAnnouncing = 8 << 20

func (p *Path) topicSubject(topic string) (string, error) {
	if err := CheckMailbox(topic); err != nil {
		return "", err
	}
	subject := p.cfg.Namespace + ".all." + topic
	return subject, checkSubjects(len(subject), topic)
}

// Announce sends a copy of data, at most once, to the present subscribers of a topic. It never blocks.
func (p *Path) Announce(topic string, data []byte) error {
	subject, err := p.topicSubject(topic)
	if err != nil {
		return fmt.Errorf("announce: %w", err)
	}
	message := frame.Append(nil, &frame.Header{Kind: frame.Announce, Node: p.self.ID}, p.self.Name)
	if room := p.payloadLimit() - int64(len(message)); int64(len(data)) > room {
		return fmt.Errorf("announce: %w: %d bytes, and the NATS server's max_payload leaves room for %d", ErrTooLarge, len(data), room)
	}
	message = append(message, data...)

	size := int64(len(subject) + len(message))
	if waiting := p.announcing.Add(size) - size; waiting >= maxAnnouncing {
		p.announcing.Add(-size)
		return p.mux.Err()
	}
	return p.mux.Do(func() {
		p.publish(subject, "", message)
		p.announcing.Add(-size)
	})
}

// HasSubscribers reports false if the server says, within wait, that nobody subscribes to a topic. It
// needs the connection's inbox, and may block.
func (p *Path) HasSubscribers(topic string, wait time.Duration) bool {
	subject, err := p.topicSubject(topic)
	if err != nil {
		return false
	}
	ctx, cancel := context.WithTimeout(context.Background(), wait)
	defer cancel()
	_, err = p.Conn().RequestWithContext(ctx, subject, nil) // subscribers ignore an empty message
	return !errors.Is(err, nats.ErrNoResponders)
}

// Subscribe calls f for each announcement on a topic, until stop is called. It never blocks, and takes
// effect before any later announcement of this node. If the server refuses it as one too many, the node
// ends: whatever waits for those announcements would wait for ever.
func (p *Path) Subscribe(topic string, f func(from link.Peer, data []byte)) (stop func(), err error) {
	return p.subscribeTopic(topic, f, func(refusal error) {
		if refusal != nil {
			p.cfg.Warn("NATS refused a subscription, and this node cannot go on", "error", refusal)
			p.mux.End(link.CutOff, refusal)
		}
	})
}

// SubscribeAndWait is Subscribe, but waits for the server, and returns its refusal.
func (p *Path) SubscribeAndWait(topic string, f func(from link.Peer, data []byte)) (stop func(), err error) {
	outcome := make(chan error, 1)
	if stop, err = p.subscribeTopic(topic, f, func(refusal error) { outcome <- refusal }); err != nil {
		return nil, err
	}
	select {
	case err = <-outcome:
	case <-p.mux.Done():
		err = p.mux.Err()
	}
	if err != nil {
		stop()
		return nil, err
	}
	return stop, nil
}

// subscribeTopic calls confirmed once with the server's refusal, or with nil.
func (p *Path) subscribeTopic(topic string, f func(from link.Peer, data []byte), confirmed func(error)) (stop func(), err error) {
	subject, err := p.topicSubject(topic)
	if err != nil {
		return nil, fmt.Errorf("subscribe: %w", err)
	}
	var stopped atomic.Bool
	hear := func(m *nats.Msg) {
		var fr frame.Frame
		switch {
		case stopped.Load() || p.mux.Err() != nil || !p.decode(&fr, m):
		case !frame.Spoken.Shared(&fr):
			p.mux.Refuse(&fr)
		case fr.Kind == frame.Announce:
			f(link.Peer{Name: fr.Name, ID: fr.Node}, fr.Body)
		}
	}
	sub := &subscription{subject: subject, handler: hear}
	err = p.mux.Do(func() {
		if err := p.subscribe(sub); err != nil {
			p.cfg.Warn("could not subscribe", "subject", subject, "error", err)
			confirmed(nil) // the connection has ended, which is dealt with elsewhere
			return
		}
		nc, made := p.Conn(), sub.nats
		go func() { confirmed(p.confirm(nc, made)) }()
	})
	if err != nil {
		return nil, err
	}
	return func() {
		if !stopped.Swap(true) {
			_ = p.mux.Do(func() { p.unsubscribe(sub) }) // a closed path has dropped all its subscriptions
		}
	}, nil
}
