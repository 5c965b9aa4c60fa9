package match

import (
	"context"
	"math/rand/v2"
	"sync"
	"testing"
	"time"
)

// Senders of odd rank are in other processes.
func TestSendersWaitOnlyWithTheirShareInAFullMailbox(t *testing.T) {
	const senders, longest = 6, 500
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		share := 1 + random.Int64N(2000)
		var (
			others [senders]*Mailbox
			held   [senders]int64
			total  int64
		)
		b := newMailbox(share, func(sender int, sum int64) { others[sender].Repaid(senders, sum) })
		b.Capacity = senders * share
		for i := range others {
			others[i] = newMailbox(share, nil)
		}
		send := func(from int, data []byte) bool {
			if from%2 == 0 {
				return b.Put(Envelope{Source: from, Tag: 0, Type: bytesType}, data, false, noWait) == nil
			}
			if others[from].Reserve(senders, 0, len(data), false, noWait) != nil {
				return false
			}
			b.Arrive(&Remote{Source: from, TypeID: bytesType.ID, Share: share, Data: data})
			return true
		}
		for step := range 500 {
			rank, data := min(random.IntN(senders), random.IntN(senders)), make([]byte, random.IntN(longest))
			var cost int64
			if random.IntN(5) >= 3 {
				if held[rank] > 0 {
					_, err := b.recv(rank, 0, &data, noWait)
					must(t, err)
					cost = -Cost(len(data))
				}
			} else if send(rank, data) {
				cost = Cost(len(data))
			} else if held[rank] < share || total < b.Capacity {
				t.Fatalf("seed %d, step %d: rank %d waits with %d of %d, in a mailbox with %d", seed, step, rank, held[rank], share, total)
			}
			held[rank] += cost
			if total += cost; total >= 2*b.Capacity+(senders+1)*Cost(longest) {
				t.Fatalf("seed %d, step %d: a mailbox of %d holds %d", seed, step, b.Capacity, total)
			}
		}
	}
}

func TestSendersThatWaitAllGetThroughThoughSomeGiveUp(t *testing.T) {
	const senders, goroutines = 4, 50
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	b := newMailbox(1, nil)
	b.Capacity = 3 * Cost(0)
	var wg sync.WaitGroup
	defer wg.Wait()
	for i := range senders * goroutines {
		wg.Go(func() {
			brief, cancel := context.WithTimeout(ctx, time.Duration(i)*10*time.Microsecond)
			defer cancel()
			e := Envelope{Source: i % senders, Tag: 0, Type: bytesType}
			if b.Put(e, nil, false, b.until(brief)) != nil && b.Put(e, nil, false, b.until(ctx)) != nil {
				t.Error("a sender was never woken")
			}
		})
	}
	for range senders * goroutines {
		_, err := b.recv(AnySource, 0, new([]byte), b.until(ctx))
		must(t, err)
	}
}

func TestOverdrawingGoesOnBesideALoan(t *testing.T) {
	data := make([]byte, 100)
	sender := newMailbox(Cost(len(data)), nil)
	b := newMailbox(sender.Share, func(_ int, sum int64) { sender.Repaid(1, sum) })
	b.Capacity = 8 * b.Share
	send := func(tag int, overdraw bool) error {
		err := sender.Reserve(1, tag, len(data), overdraw, noWait)
		if err == nil {
			b.Arrive(&Remote{Tag: tag, TypeID: bytesType.ID, Share: sender.Share, Data: data})
		}
		return err
	}
	for range 8 {
		must(t, send(0, false))
	}
	for range 20 {
		must(t, send(1, true))
		_, err := b.recv(0, 1, new([]byte), noWait)
		must(t, err)
	}
}
