package natsbus

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"unsafe"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/transport/frame"
	"github.com/troupe/troupe/internal/transport/link"
	"github.com/troupe/troupe/internal/transport/natspath"
)

// Any method of a nats.Conn may block: its one lock is held while a socket is full and while a server
// is dialled. So one goroutine, the writer, makes all such calls, and never with mu held. That also
// keeps frames in order, which is how a probe can tell a lost frame from a late one.

// writer is the state that only the writer uses.
type writer struct {
	packet  link.Packet
	subject []byte
	subs    map[*nats.Subscription]struct{}
	refusal error // the last permission error that was dealt with
}

// assign has the writer run a chore.
func (b *Bus) assign(chore func()) error {
	b.mu.Lock()
	defer b.unlock()
	if b.ended == nil {
		b.chores = append(b.chores, chore)
	}
	return b.ended
}

func (b *Bus) write() {
	defer b.detach()
	p := &b.writer.packet
	for {
		b.mu.Lock()
		p.Release()
		for len(b.chores) == 0 && !b.endpoint.Ready() {
			if b.ended != nil {
				b.mu.Unlock()
				return
			}
			b.work.Wait()
		}
		chores := b.chores
		b.chores = nil
		ok := b.endpoint.Next(p, int(min(b.maxPayload.Load(), link.MaxFrame)))
		var to *Link
		if ok {
			if state := b.endpoint.Find(p.To.ID); state != nil {
				to = b.linkOf(state)
			}
		}
		b.mu.Unlock()

		for _, chore := range chores {
			chore()
		}
		if ok {
			b.transmit(p, to)
		}
	}
}

// transmit publishes p. The link to its receiver, if there is one, has the subject's prefix ready.
func (b *Bus) transmit(p *link.Packet, to *Link) {
	s := b.writer.subject[:0]
	if to != nil {
		s = append(s, to.prefix...)
	} else {
		s = append(s, b.prefix(Node(p.To))...)
	}
	if p.Kind == frame.Data {
		s = append(s, p.Mailbox...)
	} else {
		s = append(s, linkMailbox...)
	}
	n := len(s)
	if p.ReplyTo != "" {
		s = append(append(s, b.inbox...), p.ReplyTo...)
	}
	b.writer.subject = s

	// The connection copies the subjects and keeps neither, so they need no allocation.
	both := unsafe.String(unsafe.SliceData(s), len(s))
	b.publish(both[:n], both[n:], p.Frame)
	if p.Kind == frame.Echo {
		b.checkPermissions()
	}
}

// publish treats failure as one more way for the network to lose a frame.
func (b *Bus) publish(subject, reply string, data []byte) {
	if len(data) > minPayload && !b.nc.IsConnected() {
		// The connection would keep the frame for its next server, and one with a lower max_payload
		// would close the connection for good.
		return
	}
	var err error
	if reply == "" {
		err = b.nc.Publish(subject, data)
	} else {
		err = b.nc.PublishRequest(subject, reply, data)
	}
	if errors.Is(err, nats.ErrMaxPayload) {
		// The connection has moved to a stricter server. The frame will be resent in smaller pieces.
		b.maxPayload.Store(max(b.nc.MaxPayload(), minPayload))
	}
}

func (b *Bus) subscribe(subject string, f nats.MsgHandler) (*nats.Subscription, error) {
	sub, err := b.nc.Subscribe(subject, f)
	if err == nil {
		b.writer.subs[sub] = struct{}{}
	}
	return sub, err
}

func (b *Bus) unsubscribe(sub *nats.Subscription) {
	if sub != nil {
		delete(b.writer.subs, sub)
		_ = sub.Unsubscribe() // fails only if the subscription has ended already
	}
}

// detach ends the writer's work, and sees the goodbyes to the server if it can.
func (b *Bus) detach() {
	for sub := range b.writer.subs {
		b.unsubscribe(sub)
	}
	if b.nc.IsConnected() {
		// FlushTimeout would take its timer from a global pool, which is fatal under testing/synctest.
		ctx, cancel := context.WithTimeout(context.Background(), farewell)
		_ = b.nc.FlushWithContext(ctx) // a peer that misses its goodbye notices the silence
		cancel()
	}
}

// checkPermissions reports a refusal of one of the namespace's subjects, and ends the link that
// needs the subject, which could never get past it.
func (b *Bus) checkPermissions() {
	subject, err := natspath.Refusal(b.nc, b.writer.refusal)
	if err == nil || !strings.HasPrefix(subject, b.namespace+".") {
		return
	}
	b.writer.refusal = err
	err = b.needsPermission(err)
	b.complain("NATS refused a subject", "error", err)

	node, ok := strings.CutPrefix(subject, b.namespace+".node.")
	_, hex, _ := strings.Cut(rootOf(node), "~")
	id, bad := strconv.ParseUint(hex, 16, 64)
	if !ok || bad != nil {
		return
	}
	b.mu.Lock()
	defer b.unlock()
	if state := b.endpoint.Find(id); state != nil {
		b.endpoint.Lose(state, link.Blocked)
		b.collectLosses(err)
	}
}
