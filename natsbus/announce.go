package natsbus

import (
	"errors"

	"github.com/troupe/troupe/internal/transport/link"
)

// Announce sends a copy of data to the present subscribers of a topic, this node's among them. It never
// blocks. An announcement arrives at most once, so callers repeat it; and it must fit one NATS message.
// A topic is a list of tokens between dots.
func (b *Bus) Announce(topic string, data []byte) error {
	return b.path.Announce(topic, data)
}

// Subscribe calls f, which must not block, for each announcement on a topic, one at a time. It never
// blocks, and takes effect before any later announcement of this node. Stop does not wait for a call
// of f that is under way.
func (b *Bus) Subscribe(topic string, f func(from Node, data []byte)) (stop func(), err error) {
	if f == nil {
		return nil, errors.New("subscribe: the function is nil")
	}
	return b.path.Subscribe(topic, func(from link.Peer, data []byte) { f(Node(from), data) })
}
