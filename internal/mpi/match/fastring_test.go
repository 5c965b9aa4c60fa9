package match

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/rt/park"
)

const (
	perSender = 10 * ringSlots
	spinTime  = 200 * time.Microsecond // about as long as a receive spins
)

// withRing runs a test on a mailbox that has a ring, with and without cores to spin on.
func withRing(t *testing.T, test func(ctx context.Context, b *Mailbox)) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(0))
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	for _, cores := range []int{1, 2, 16} {
		runtime.GOMAXPROCS(cores)
		b := newMailbox(3*ringCost, nil)
		b.ring.Store(new(fastRing))
		test(ctx, b)
	}
}

// dawdle now and then lets others get ahead, or far enough ahead to park.
func dawdle(random *rand.Rand) {
	switch n := random.IntN(100); {
	case n == 0:
		time.Sleep(spinTime)
	case n < 10:
		runtime.Gosched()
	}
}

// numbered gives most messages a length that fits a slot, and others the least and the most that
// need a body, and the least that is too much for the ring.
func numbered(n int) []byte {
	length, others := 2, []int{smallBytes + 1, ringBytes, ringBytes + 1}
	if i := n * n % 23; i < len(others) {
		length = others[i]
	}
	return slices.Repeat(binary.BigEndian.AppendUint16(nil, uint16(n)), length)[:length]
}

func sendNumbered(ctx context.Context, t *testing.T, b *Mailbox, source int) {
	random := rand.New(rand.NewPCG(3, uint64(source)))
	for n := range perSender {
		dawdle(random)
		if err := b.Put(Envelope{Source: source, Tag: n % 2, Type: bytesType}, numbered(n), false, b.until(ctx)); err != nil {
			t.Error(err)
			return
		}
	}
}

func TestARingKeepsEachSendersOrder(t *testing.T) {
	for _, senders := range []int{1, 3} {
		withRing(t, func(ctx context.Context, b *Mailbox) {
			var wg sync.WaitGroup
			defer wg.Wait()
			for source := range senders {
				wg.Go(func() { sendNumbered(ctx, t, b, source) })
			}
			random, next := rand.New(rand.NewPCG(4, 0)), make([]int, senders)
			var got []byte
			for range senders * perSender {
				dawdle(random)
				from, tag := random.IntN(senders+1)-1, AnyTag
				if from == AnySource || next[from] == perSender {
					from = AnySource
				} else if random.IntN(2) == 0 {
					tag = next[from] % 2
				}
				switch n := random.IntN(20); n {
				case 0, 1:
					r, err := b.Match(from, tag, []*codec.Type{nil, stringType}[n], nil, b.until(ctx))
					must(t, err)
					b.Release(r)
				case 2:
					b.Peek(from, tag)
				}
				e, err := b.recv(from, tag, &got, b.until(ctx))
				must(t, err)
				if want := next[e.Source]; !slices.Equal(got, numbered(want)) || e.Tag != want%2 {
					t.Fatalf("got %v in %v, want message %d", got, e, want)
				}
				if next[e.Source]++; cap(got) > ringBytes {
					got = nil // with that much room a receive would not look at the ring
				}
			}
		})
	}
}

func TestARingGivesEachMessageToOneOfManyImpatientReceives(t *testing.T) {
	withRing(t, func(ctx context.Context, b *Mailbox) {
		var (
			seen  [perSender]atomic.Int32
			total atomic.Int32
			wg    sync.WaitGroup
		)
		for patience := range time.Duration(3) {
			wg.Go(func() {
				for total.Load() < perSender && ctx.Err() == nil {
					var got []byte
					brief, cancel := context.WithTimeout(ctx, spinTime<<(4*patience)/4)
					if _, err := b.recv(0, AnyTag, &got, b.until(brief)); err == nil {
						seen[binary.BigEndian.Uint16(got)].Add(1)
						total.Add(1)
					}
					cancel()
				}
			})
		}
		sendNumbered(ctx, t, b, 0)
		wg.Wait()
		for n := range seen {
			if got := seen[n].Load(); got != 1 {
				t.Fatalf("message %d came %d times, and %d of %d in all", n, got, total.Load(), perSender)
			}
		}
	})
}

func TestARingKeepsASenderWithinItsShare(t *testing.T) {
	withRing(t, func(_ context.Context, b *Mailbox) {
		e, data := Envelope{Source: 1, Tag: 0, Type: bytesType}, make([]byte, 8)
		var sent int64
		for sent < 2*b.Share && b.Put(e, data, false, noWait) == nil {
			sent += Cost(len(data))
		}
		if sent < b.Share || sent >= b.Share+Cost(len(data)) {
			t.Fatalf("the sender was held back after %d of %d bytes", sent, b.Share)
		}
		must(t, b.Put(e, data, false, func(s *park.Signal) error {
			if b.Close(); !s.Take() {
				return errWaits
			}
			return nil
		}))
	})
}

func TestAReceiveWithMuchRoomWatchesTheRingWhileMessagesAreSmall(t *testing.T) {
	withRing(t, func(_ context.Context, b *Mailbox) {
		room := make([]byte, 4*ringBytes)
		pass := func(length int) {
			must(t, b.Put(Envelope{Source: 1, Tag: 0, Type: bytesType}, make([]byte, length), false, noWait))
			_, err := b.recv(1, 0, &room, noWait)
			must(t, err)
		}
		for range trustAfter {
			pass(8)
		}
		if !b.CanTakeFast(cap(room)) {
			t.Error("it does not after small messages")
		}
		if pass(2 * ringBytes); b.CanTakeFast(cap(room)) {
			t.Error("it still does after a large one")
		}
	})
}
