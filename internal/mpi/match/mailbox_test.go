package match

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/rt/park"
)

var (
	bytesType  = codec.Of[[]byte]()
	stringType = codec.Of[string]()
	errWaits   = errors.New("it would wait")
)

type repayFunc func(sender int, sum int64)

func (f repayFunc) Repay(sender int, sum int64) { f(sender, sum) }

func newMailbox(share int64, repay repayFunc) *Mailbox {
	b, cores, waiter := new(Mailbox), new(park.Cores), new(park.Waiter)
	cores.Refresh()
	waiter.Init(cores)
	b.Init(Limits{share, share}, waiter, repay)
	return b
}

func noWait(*park.Signal) error { return errWaits }

func (b *Mailbox) until(ctx context.Context) WaitFunc {
	return func(s *park.Signal) error {
		return b.waiter.Park(s, false, ctx.Done(), func(*park.Parker) error { return ctx.Err() })
	}
}

// recv receives as a communicator does.
func (b *Mailbox) recv(from, tag int, dst *[]byte, wait WaitFunc) (Envelope, error) {
	if b.CanTakeFast(cap(*dst)) {
		if e, ok := b.TakeFast(from, tag, bytesType, true, func(data []byte) { *dst = append((*dst)[:0], data...) }); ok {
			return e, nil
		}
	}
	r, err := b.Match(from, tag, bytesType, (*dst)[:cap(*dst)], wait)
	if err != nil {
		return Envelope{}, err
	}
	defer b.Release(r)
	return r.Envelope(), Decode(r, dst)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAReceiveThatGivesUpTakesAClaimedMessageAndNoOther(t *testing.T) {
	b, sent := newMailbox(1<<20, nil), slices.Repeat([]byte{7}, 100)
	room := make([]byte, 0, len(sent))
	got := room
	_, err := b.recv(1, 0, &got, func(*park.Signal) error {
		must(t, b.Put(Envelope{Source: 1, Tag: 0, Type: bytesType}, sent, false, noWait))
		return errWaits
	})
	if err != nil || !slices.Equal(got, sent) || !slices.Equal(room[:len(sent)], sent) {
		t.Fatalf("got %v, %v; want the message, in the receive's own room", got, err)
	}
	if _, err := b.recv(1, 0, &got, noWait); !errors.Is(err, errWaits) {
		t.Fatalf("from an empty mailbox, got %v", err)
	}
	must(t, b.Put(Envelope{Source: 1, Tag: 0, Type: bytesType}, sent, false, noWait))
	if _, ok := b.Peek(1, 0); !ok {
		t.Error("a receive that had given up took a later message")
	}
}

func TestProbesAndReceivesOfAnotherTypeSeeAMessageAndLeaveIt(t *testing.T) {
	for _, want := range []*codec.Type{nil, stringType} {
		b, e := newMailbox(1<<20, nil), Envelope{Source: 2, Tag: 5, Type: bytesType}
		arrives := func(s *park.Signal) error {
			if must(t, b.Put(e, nil, false, noWait)); !s.Take() {
				t.Error("the message woke nobody")
			}
			return nil
		}
		for _, wait := range []WaitFunc{arrives, noWait} {
			r, err := b.Match(AnySource, AnyTag, want, nil, wait)
			if must(t, err); r.Envelope() != e {
				t.Errorf("saw %v, want %v", r.Envelope(), e)
			}
			b.Release(r)
		}
		if got := b.Summarize(1); got != (Summary{Count: 1, Example: e, Oldest: true}) {
			t.Errorf("the mailbox holds %+v", got)
		}
	}
}

func TestCreditGoesRoundBetweenProcesses(t *testing.T) {
	const fits = 4
	data, recycled := make([]byte, 100), 0
	share := fits * Cost(len(data))
	sender := newMailbox(share, nil)
	receiver := newMailbox(share, func(_ int, sum int64) { sender.Repaid(1, sum) })
	sendAll := func() (sent int) {
		for ; sent < 3*fits && sender.Reserve(1, 0, len(data), false, noWait) == nil; sent++ {
			receiver.Arrive(&Remote{TypeID: bytesType.ID, Share: share, Data: data, Recycle: func(bool) { recycled++ }})
		}
		return sent
	}
	if sent := sendAll(); sent != fits {
		t.Fatalf("sent %d messages, want %d", sent, fits)
	}
	_, err := receiver.recv(0, 0, new(make([]byte, len(data))), noWait)
	must(t, err)
	if sent := sendAll(); sent != 1 || recycled != 1 {
		t.Fatalf("after one receive, sent %d more and recycled %d", sent, recycled)
	}
	if err := sender.Reserve(1, AnyTag-1, 0, false, noWait); err != nil {
		t.Errorf("a message of troupe's own: %v", err)
	}
	receiver.Close()
	if sent := sendAll(); sent != 3*fits {
		t.Errorf("a closed mailbox held its sender back after %d messages", sent)
	}
	var arrived uint64
	if waiting := receiver.Inspect(func(_ int, messages, _ uint64) { arrived += messages }); waiting != 0 || arrived != 4*fits+1 {
		t.Errorf("%d messages wait, and %d have arrived", waiting, arrived)
	}
}
