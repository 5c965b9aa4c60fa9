package comm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"unsafe"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/report/tap"
)

// A Status says where a message came from.
type Status struct{ Source, Tag int }

var fromNobody = Status{NoRank, AnyTag}

func (s Status) matches(from, tag int) bool {
	return (from == AnySource || from == s.Source) && (tag == s.Tag || tag == AnyTag && s.Tag >= 0)
}

func (c *Comm) show(s Status) Status { return Status{c.group.shown(s.Source), s.Tag} }

// Recv takes the oldest matching message into *dst, whose memory it reuses.
func Recv[T any](ctx context.Context, c *Comm, from, tag int, dst *T) (Status, error) {
	status, err := fromNobody, c.checkRecv(ctx, from, tag)
	if err == nil && from != NoRank {
		status, err = recv(ctx, c, c.member(from), tag, dst)
		c.self.waiter.LetSend()
	}
	if err != nil {
		return status, c.Fail("recv", c.unmatched(err, from, tag))
	}
	return status, nil
}

// unmatched adds to the error of a wait in vain what was wanted and what has come instead, which
// is how a wrong tag, source or communicator shows.
func (c *Comm) unmatched(err error, from, tag int) error {
	if from == NoRank || !errors.Is(err, ErrFinished) && !errors.Is(err, context.DeadlineExceeded) {
		return err
	}
	wanted := describeMatch(from, tag)
	if held := c.withStray(c.receiving(c.member(from), tag, false)).Note; held != "" {
		wanted += ", and " + held
	}
	return fmt.Errorf("%w; it wants a message %s", err, wanted)
}

func (c *Comm) checkRecv(ctx context.Context, from, tag int) error {
	switch {
	case c == nil:
		return errNil
	case tag < AnyTag || tag > MaxTag:
		return fmt.Errorf("tag %d is out of range: a tag is from 0 to MaxTag, %d, or AnyTag", tag, MaxTag)
	case from != NoRank && from != AnySource && uint(from) >= uint(c.Size()):
		return c.CheckRank("rank", from)
	default:
		return c.Ready(ctx)
	}
}

func recv[T any](ctx context.Context, c *Comm, from, tag int, dst *T) (Status, error) {
	kind := codec.Of[T]()
	if kind.Err != nil {
		return fromNobody, kind.Err
	}
	var room []byte
	if kind.Form == codec.PlainSlice {
		header := *(*[]byte)(unsafe.Pointer(dst))
		room = unsafe.Slice(unsafe.SliceData(header), cap(header)*kind.Size)
	}
	// Raw data is decoded under the lock, straight from the lane. Other forms may run users' code.
	raw := kind.Form == codec.Plain || kind.Form == codec.PlainSlice
	if l := c.lane.Load(); l != nil && raw && len(room) <= laneLetter && !c.heard(tap.Recv) {
		var err error
		c.box.mu.Lock()
		status, ok := c.takeFromLane(l, from, tag, kind, c.isNear(from), func(data []byte) { err = codec.Decode(kind, data, dst) })
		if c.box.mu.Unlock(); ok {
			return c.show(status), err
		}
	}
	r, err := c.match(ctx, from, tag, kind, room)
	if err != nil {
		return fromNobody, err
	}
	got := &r.got
	switch {
	case got.kind.ID != kind.ID:
		err = fmt.Errorf("%w: rank %d sent %s with tag %d, and this call wants %s", ErrType, c.group.shown(got.source), got.kind.Name, got.tag, kind.Name)
	case got.owned && len(got.data) > len(room):
		err = codec.Adopt(kind, got.data, dst)
	default:
		if err = codec.Decode(kind, got.data, dst); got.large != nil {
			got.large.Recycle()
		}
	}
	return c.show(c.box.release(r)), err
}

// Probe waits for a matching message, and leaves it.
func (c *Comm) Probe(ctx context.Context, from, tag int) (Status, error) {
	err := c.checkRecv(ctx, from, tag)
	if err == nil && from != NoRank {
		var r *receiver
		if r, err = c.match(ctx, c.member(from), tag, nil, nil); err == nil {
			return c.show(c.box.release(r)), nil
		}
	}
	if err != nil {
		err = c.Fail("probe", c.unmatched(err, from, tag))
	}
	return fromNobody, err
}

// Peek reports whether a receive would find a message at once.
func (c *Comm) Peek(from, tag int) (Status, bool) {
	if from == NoRank || c.checkRecv(context.Background(), from, tag) != nil {
		return fromNobody, false
	}
	c.box.mu.Lock()
	defer c.box.mu.Unlock()
	c.drain()
	if l := c.box.find(c.member(from), tag); l != nil {
		return c.show(Status{l.source, l.tag}), true
	}
	return fromNobody, false
}

// match waits for the oldest matching message, and takes it if it is of that kind. The caller
// releases the receiver.
func (c *Comm) match(ctx context.Context, from, tag int, kind *codec.Type, room []byte) (*receiver, error) {
	if c.heard(tap.Recv) {
		defer c.recordRecv(tap.Now(), from, tag, kind == nil)
	}
	box := &c.box
	r := &box.first
	if box.firstTaken.Swap(true) {
		r = new(receiver)
	}

	r.from, r.tag, r.kind, r.room = from, tag, kind, room

	box.mu.Lock()
	l := box.find(from, tag)
	if l == nil {
		c.shutLane() // before the last look, so that a sender who comes later takes the lock
		c.drain()
		l = box.find(from, tag)
	}
	if l != nil {
		r.got.address(&l.envelope)
		if kind != nil && kind.ID == l.kind.ID {
			if l.owned {
				r.got.fill(l.data, l.data)
			} else {
				r.got.fill(l.data, nil)
			}
			c.consumed(l.flow, l.cost())
			box.remove(l)
		}
		box.mu.Unlock()
		return r, nil
	}
	box.receivers = append(box.receivers, r)
	box.mu.Unlock()

	if err := c.awaitMessage(ctx, r, from, tag, kind == nil); err != nil {
		box.mu.Lock()
		before := len(box.receivers)
		box.receivers = deleteFirst(box.receivers, r)
		withdrawn := len(box.receivers) < before
		box.mu.Unlock()
		if withdrawn {
			box.release(r)
			return nil, err
		}
		c.self.waiter.Await(&r.signal, 0) // a sender has claimed it, and is copying
	}
	return r, nil
}

func (b *mailbox) release(r *receiver) Status {
	status := Status{r.got.source, r.got.tag}
	r.got.data, r.got.large, r.room = nil, nil, nil
	if r == &b.first {
		b.firstTaken.Store(false)
	}
	return status
}

func (c *Comm) awaitMessage(ctx context.Context, r *receiver, from, tag int, probing bool) error {
	near := c.isNear(from)
	switch {
	case near:
	case from == AnySource:
		c.group.followAll()
	default:
		c.Follow(from)
	}
	return c.Await(ctx, &r.signal, Waiting{
		Near:     near,
		Doomed:   func() error { return c.Doomed(from) },
		Describe: func() Wait { return c.receiving(from, tag, probing) },
	})
}

// isNear reports whether a message from that rank, or from any, can come only from this process.
func (c *Comm) isNear(from int) bool {
	return len(c.group.procs) == 1 || from != AnySource && c.group.procOf(from) == c.local.proc
}

func (g *group) followAll() {
	g.followOnce.Do(func() {
		for p := range g.peers {
			p.follow()
		}
	})
}

// Doomed returns why waiting for a rank, or for any, is in vain.
func (c *Comm) Doomed(rank int) error {
	var gone error // first, so that a revocation that made ranks finish is found
	switch {
	case rank != AnySource:
		gone = c.Lacks(rank)
	case c.Whole() != nil:
		gone = c.doomedAcross()
	default:
		gone = c.lacksAll()
	}
	return cmp.Or(c.Err(), gone)
}

// lacksAll returns why waiting for any rank is in vain.
func (c *Comm) lacksAll() error {
	if err := c.group.check().failed; err != nil {
		return err
	}
	if others := c.Size() - 1; others > 0 && c.group.finished().count >= others {
		return errAllFinished
	}
	return nil
}

func describeRecv(from, tag int, probing bool) string {
	switch tag {
	case tagCreate, tagCreated:
		return kindCreate
	}
	if probing {
		return "probe " + describeMatch(from, tag)
	}
	return "recv " + describeMatch(from, tag)
}

func describeMatch(from, tag int) string {
	source, label := "any rank", "any tag"
	if from != AnySource {
		source = "rank " + strconv.Itoa(from)
	}
	if tag != AnyTag {
		label = "tag " + strconv.Itoa(tag)
	}
	return "from " + source + ", " + label
}
