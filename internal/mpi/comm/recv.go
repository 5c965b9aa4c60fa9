package comm

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"unsafe"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/mpi/match"
	"github.com/troupe/troupe/internal/report/tap"
	"github.com/troupe/troupe/internal/rt/park"
)

// A Status says where a message came from.
type Status struct{ Source, Tag int }

var fromNobody = Status{NoRank, AnyTag}

func (c *Comm) show(e match.Envelope) Status { return Status{c.group.shown(e.Source), e.Tag} }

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
		return WithLine(fmt.Errorf("tag %d is out of range: a tag is from 0 to MaxTag, %d, or AnyTag", tag, MaxTag))
	case from != NoRank && from != AnySource && uint(from) >= uint(c.Size()):
		return WithLine(c.CheckRank("rank", from))
	default:
		return c.Ready(ctx)
	}
}

func recv[T any](ctx context.Context, c *Comm, from, tag int, dst *T) (Status, error) {
	kind := codec.Of[T]()
	if kind.Err != nil {
		return fromNobody, kind.Err
	}
	began := c.Begin()
	var room []byte
	if kind.Form == codec.PlainSlice {
		header := *(*[]byte)(unsafe.Pointer(dst))
		room = unsafe.Slice(unsafe.SliceData(header), cap(header)*kind.Size)
	}
	// Raw data is decoded under the lock, straight from the fast ring. Other forms may run users' code.
	raw := kind.Form == codec.Plain || kind.Form == codec.PlainSlice
	if raw && c.box.CanTakeFast(len(room)) && !c.heard(tap.Recv) {
		var (
			length int
			err    error
		)
		take := func(data []byte) { length, err = len(data), codec.Decode(kind, data, dst) }
		if got, ok := c.box.TakeFast(from, tag, kind, c.isNear(from), take); ok {
			c.received(began, got, length)
			return c.show(got), err
		}
	}
	r, err := c.match(ctx, from, tag, kind, room)
	if err != nil {
		c.receivedNothing(began, from)
		return fromNobody, err
	}
	got := r.Envelope()
	if got.Type.ID == kind.ID {
		err = match.Decode(r, dst)
	} else {
		err = c.wrongType(got, kind)
	}
	c.received(began, got, r.Len())
	c.box.Release(r)
	return c.show(got), err
}

// Probe waits for a matching message, and leaves it.
func (c *Comm) Probe(ctx context.Context, from, tag int) (Status, error) {
	err := c.checkRecv(ctx, from, tag)
	if err == nil && from != NoRank {
		var r *match.Receive
		began := c.Begin()
		if r, err = c.match(ctx, c.member(from), tag, nil, nil); err == nil {
			defer c.box.Release(r)
			c.received(began, r.Envelope(), 0)
			return c.show(r.Envelope()), nil
		}
		c.receivedNothing(began, c.member(from))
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
	if e, ok := c.box.Peek(c.member(from), tag); ok {
		return c.show(e), true
	}
	return fromNobody, false
}

// match waits for the oldest matching message, and takes it if it is of that kind. The caller
// releases the Receive.
func (c *Comm) match(ctx context.Context, from, tag int, kind *codec.Type, room []byte) (*match.Receive, error) {
	if c.heard(tap.Recv) {
		defer c.recordRecv(tap.Now(), from, tag, kind == nil)
	}
	return c.box.Match(from, tag, kind, room, func(s *park.Signal) error { return c.awaitMessage(ctx, s, from, tag, kind == nil) })
}

func (c *Comm) awaitMessage(ctx context.Context, s *park.Signal, from, tag int, probing bool) error {
	near := c.isNear(from)
	switch {
	case near:
	case from == AnySource:
		c.group.followAll()
	default:
		if c.Follow(from); c.box.CanPlace(s) {
			if l := c.expect(from); l != nil {
				defer c.retract(l)
			}
		}
	}
	return c.Await(ctx, s, Waiting{
		Near:     near,
		From:     c.OriginOf(from),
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
