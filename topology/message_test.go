package topology_test

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

// echo sends v round a ring, and checks what arrives.
func echo[T any](ctx context.Context, c *topology.Comm, v T) error {
	if err := topology.Send(ctx, c, (c.Rank()+1)%c.Size(), topology.MaxTag, v); err != nil {
		return err
	}
	got, status, err := topology.Recv[T](ctx, c, topology.AnySource, topology.AnyTag)
	if want := (topology.Status{Source: (c.Rank() + c.Size() - 1) % c.Size(), Tag: topology.MaxTag}); err == nil &&
		(status != want || !testkit.Equal(got, v)) {
		return fmt.Errorf("sent %T, and got something else, with %v", v, status)
	}
	return err
}

func TestValuesArriveAsSent(t *testing.T) {
	type record struct {
		Name   string
		Scores map[string][]float64
	}
	for _, size := range []int{1, 3} {
		troupetest.Run(t, size, func(ctx context.Context, c *topology.Comm) error {
			return errors.Join(
				echo(ctx, c, int8(-3)), echo(ctx, c, [9]complex128{8: 1i}), echo(ctx, c, struct{}{}), echo(ctx, c, "text"),
				echo(ctx, c, []int(nil)), echo(ctx, c, []int{}), echo(ctx, c, []byte{1, 2, 3}),
				echo(ctx, c, slices.Repeat([]float64{1, 2, 3}, testkit.Size(50_000, 100_000))),
				echo(ctx, c, &record{"a", map[string][]float64{"b": {1.5}}}))
		})
	}
}

func TestSendCopiesAndRecvIntoReuses(t *testing.T) {
	troupetest.Run(t, 2, func(ctx context.Context, c *topology.Comm) error {
		buf := make([]int, 1000)
		memory := &buf[0]
		for round := range 200 {
			length := 1 + round*5
			if c.Rank() == round%2 {
				buf = append(buf[:0], slices.Repeat([]int{round}, length)...)
				if err := topology.Send(ctx, c, 1-c.Rank(), 0, buf); err != nil {
					return err
				}
				clear(buf)
			} else if _, err := topology.RecvInto(ctx, c, 1-c.Rank(), 0, &buf); err != nil {
				return err
			} else if &buf[0] != memory || !slices.Equal(buf, slices.Repeat([]int{round}, length)) {
				return fmt.Errorf("round %d: got %d values from %d, reused: %t", round, len(buf), buf[0], &buf[0] == memory)
			}
		}
		return nil
	})
}

func TestFailedRecvTakesNothing(t *testing.T) {
	type celsius float64
	troupetest.Run(t, 2, func(ctx context.Context, c *topology.Comm) error {
		if c.Rank() == 0 {
			return errors.Join(topology.Send(ctx, c, 1, 1, 1.5), topology.Send(ctx, c, 1, 2, 2.5), collectives.Barrier(ctx, c))
		}
		cancelled, cancel := context.WithCancel(ctx)
		cancel()
		brief, stop := context.WithTimeout(ctx, time.Millisecond)
		defer stop()
		err := errors.Join(
			wantFailure(recvErr[int](ctx, c, 0, 2), topology.ErrType, "rank 0 sent float64 with tag 2", "wants int"),
			wantFailure(recvErr[float64](cancelled, c, 0, 1), context.Canceled),
			wantFailure(recvErr[float64](brief, c, 0, 3), context.DeadlineExceeded))
		probed, _ := c.Probe(ctx, topology.AnySource, topology.AnyTag)
		peeked, there := c.Peek(0, 2)
		second, _, _ := topology.Recv[celsius](ctx, c, 0, 2)
		first, _, _ := topology.Recv[float64](ctx, c, 0, topology.AnyTag)
		if _, more := c.Peek(topology.AnySource, topology.AnyTag); more || !there || probed.Tag != 1 || peeked.Tag != 2 || first != 1.5 || second != 2.5 {
			return fmt.Errorf("probed %v, peeked %v, got %v and %v", probed, peeked, first, second)
		}
		return errors.Join(err, collectives.Barrier(ctx, c))
	})
}

func TestCancelledReceivesLoseNoMessage(t *testing.T) {
	const each = 300
	troupetest.Run(t, 3, func(ctx context.Context, c *topology.Comm) error {
		if c.Rank() > 0 {
			for i := range each {
				if err := topology.Send(ctx, c, 0, 0, slices.Repeat([]int{i}, 10)); err != nil {
					return err
				}
			}
			return collectives.Barrier(ctx, c)
		}
		var count, sum atomic.Int64
		var wg sync.WaitGroup
		for range 4 {
			wg.Go(func() {
				var buf []int
				for count.Load() < 2*each && ctx.Err() == nil {
					brief, cancel := context.WithTimeout(ctx, 20*time.Microsecond)
					if _, err := topology.RecvInto(brief, c, topology.AnySource, 0, &buf); err == nil {
						sum.Add(int64(buf[9]))
						count.Add(1)
					}
					cancel()
				}
			})
		}
		wg.Wait()
		if sum.Load() != each*(each-1) {
			return fmt.Errorf("the messages add up to %d", sum.Load())
		}
		return collectives.Barrier(ctx, c)
	})
}

func TestBadMessagesAreRefusedInEveryLayout(t *testing.T) {
	type secretive struct {
		Name   string
		hidden int
	}
	onEachStage(t, func(_ *testing.T, s stage) {
		s.mustRun(2, func(ctx context.Context, c *topology.Comm) error {
			freed := c.Dup()
			freed.Free()
			_, intoNil := topology.RecvInto[int](ctx, c, 0, 0, nil)
			return errors.Join(
				wantFailure(topology.Send(ctx, c, 2, 0, 1), nil, "send on world", "rank 2 is out of range"),
				wantFailure(topology.Send(ctx, c, 0, -1, 1), nil, "tag -1"),
				wantFailure(topology.Send(ctx, c, 0, 0, make([]byte, 1001)), natsbus.ErrTooLarge),
				wantFailure(topology.Send(ctx, c, 0, 0, secretive{hidden: 1}), nil, "hidden"),
				wantFailure(topology.Send(ctx, nil, 0, 0, 1), nil, "nil communicator"),
				wantFailure(topology.Send(ctx, freed, 0, 0, 1), topology.ErrFreed, "world/dup1"),
				wantFailure(recvErr[int](ctx, c, -3, 0), nil, "rank -3"),
				wantFailure(recvErr[int](ctx, c, 0, -2), nil, "tag -2"),
				wantFailure(recvErr[chan int](ctx, c, 0, 0), nil, "chan"),
				wantFailure(intoNil, nil, "destination is nil"),
				topology.Send(ctx, c, topology.NoRank, 0, 1),
				recvErr[int](ctx, c, topology.NoRank, 0))
		})
	}, func(cfg *natsbus.Config) { cfg.MaxMessage = 1000 })
}

func TestSenderIsHeldBackWithinTheMailboxLimit(t *testing.T) {
	const mailbox = 4 << 20
	type kibibyte [128]int
	total := testkit.Size(6000, 1_000_000) // more than the mailbox holds
	onEachStage(t, func(_ *testing.T, s stage) {
		var sent atomic.Int64
		full := make(chan struct{})
		s.mustRun(2, func(ctx context.Context, c *topology.Comm) error {
			if c.Rank() == 1 {
				<-full
				for i := range total {
					if ahead := sent.Load() - int64(i); ahead*1024 > mailbox {
						return fmt.Errorf("the sender is %d messages ahead", ahead)
					}
					if got, _, err := topology.Recv[kibibyte](ctx, c, 0, 0); err != nil || got[127] != i {
						return fmt.Errorf("message %d is %d: %w", i, got[127], err)
					}
				}
				return nil
			}
			// Until the receiver wakes, only a deadline can end a send that waits.
			for asleep := true; sent.Load() < int64(total); {
				limited := ctx
				if asleep {
					limited = testkit.Briefly(ctx, 50*time.Millisecond)
				}
				err := topology.Send(limited, c, 1, 0, kibibyte{127: int(sent.Load())})
				switch {
				case err == nil:
					sent.Add(1)
				case asleep && errors.Is(err, context.DeadlineExceeded):
					asleep = false
					close(full)
				default:
					return err
				}
			}
			return nil
		})
	}, func(cfg *natsbus.Config) { cfg.MailboxBytes = mailbox })
}

func TestFullMailboxDelaysNothingElse(t *testing.T) {
	onEachStage(t, func(_ *testing.T, s stage) {
		s.mustRun(3, func(ctx context.Context, c *topology.Comm) error {
			next, previous, dropped := (c.Rank()+1)%3, (c.Rank()+2)%3, c.Dup()
			large := make([]byte, 10_000)
			brief, cancel := context.WithTimeout(ctx, 20*time.Millisecond)
			defer cancel()
			err := errors.Join(
				topology.Send(ctx, c, next, 0, large), // one message always fits
				wantFailure(topology.Send(brief, c, next, 0, 1), context.DeadlineExceeded),
				topology.Send(ctx, c, previous, 0, 1),
				echo(ctx, c.Dup(), large),
				collectives.Barrier(ctx, c),
				recvErr[[]byte](ctx, c, previous, 0),
				topology.Send(ctx, c, next, 1, 2))
			switch c.Rank() {
			case 0:
				dropped.Free()
				err = errors.Join(err, recvErr[bool](ctx, c, 2, 2))
			case 2:
				for range 5 { // a freed mailbox never fills
					err = errors.Join(err, topology.Send(ctx, dropped, 0, 0, large))
				}
				err = errors.Join(err, topology.Send(ctx, dropped, 1, 0, large),
					wantFailure(topology.Send(ctx, dropped, 1, 0, 1), topology.ErrFinished, "rank 1"),
					topology.Send(ctx, c, 0, 2, true))
			}
			return err
		})
	}, func(cfg *natsbus.Config) { cfg.MailboxBytes = 3000 })
}

func TestPingPongDoesNotAllocate(t *testing.T) {
	if testkit.Race {
		t.Skip("the race detector allocates")
	}
	const runs = 1000
	newStage(t, 1).mustRun(2, func(ctx context.Context, c *topology.Comm) (err error) {
		buf := make([]float64, 100)
		step := func() {
			if c.Rank() == 0 {
				err = topology.Send(ctx, c, 1, 0, 1.5)
				_, _ = topology.RecvInto(ctx, c, 1, 0, &buf)
			} else {
				_, _, err = topology.Recv[float64](ctx, c, 0, 0)
				_ = topology.Send(ctx, c, 0, 0, buf[:2])
			}
		}
		if c.Rank() == 1 {
			for range runs + 1 {
				step()
			}
		} else if allocs := testing.AllocsPerRun(runs, step); allocs > 0 {
			return fmt.Errorf("%v allocations a round trip", allocs)
		}
		return err
	})
}

func TestAReceiveInVainShowsTheWrongTag(t *testing.T) {
	troupetest.Run(t, 2, func(ctx context.Context, c *topology.Comm) error {
		const mistake = "; it wants a message from rank 0, tag 2, and its mailbox holds 1 message from rank 0, with tag 1$"
		if c.Rank() == 0 {
			return errors.Join(topology.Send(ctx, c, 1, 1, 5), collectives.Barrier(ctx, c))
		}
		if _, err := c.Probe(ctx, 0, 1); err != nil {
			return err
		}
		brief, cancel := context.WithTimeout(ctx, time.Millisecond)
		defer cancel()
		_, late := c.Probe(brief, 0, 2)
		if err := collectives.Barrier(ctx, c); err != nil {
			return err
		}
		_, _, finished := topology.Recv[int](ctx, c, 0, 2)
		_, _, mistyped := topology.Recv[string](ctx, c, 0, 1)
		for want, err := range map[string]error{
			`^probe on world \(message_test.go:\d+\): context deadline exceeded` + mistake:            late,
			`^recv on world \(message_test.go:\d+\): waiting for rank 0: rank has finished` + mistake: finished,
			`^recv on world \(message_test.go:\d+\): message has another type`:                        mistyped,
		} {
			if !regexp.MustCompile(want).MatchString(fmt.Sprint(err)) {
				t.Errorf("got %q, want %s", err, want)
			}
		}
		return nil
	})
}

func TestADeepMailboxKeepsOrderWhenReadInReverse(t *testing.T) {
	const tags = 300
	troupetest.Run(t, 3, func(ctx context.Context, c *topology.Comm) error {
		for n := 0; n < 2*tags && c.Rank() > 0; n++ {
			if err := topology.Send(ctx, c, 0, n%tags, n); err != nil {
				return err
			}
		}
		if err := collectives.Barrier(ctx, c); err != nil || c.Rank() > 0 {
			return err
		}
		for tag := tags - 1; tag >= 0; tag-- {
			var taken [3]int
			for _, from := range []int{2, 1, topology.AnySource, topology.AnySource} {
				n, status, err := topology.Recv[int](ctx, c, from, tag)
				if err != nil {
					return err
				}
				if want := tag + tags*taken[status.Source]; n != want || from >= 0 && status.Source != from {
					return fmt.Errorf("from %d: got %d with %+v, want %d", from, n, status, want)
				}
				taken[status.Source]++
			}
		}
		return nil
	})
}
