package comm

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// openLane gives c a lane however many cores there are.
func (c *Comm) openLane() { c.lane.Store(new(lane)) }

// lengthOf gives most letters a length that fits a cell, and others the least and the most that
// need a body, and the least that is too much for the lane.
func lengthOf(n int) int {
	lengths := []int{smallLetter/8 + 1, laneLetter / 8, laneLetter/8 + 1}
	if i := n * n % 23; i < len(lengths) {
		return lengths[i]
	}
	return 1
}

func sendNumbered(ctx context.Context, c *Comm, to, count int) (err error) {
	random := rand.New(rand.NewPCG(3, uint64(c.rank)))
	for n := 0; n < count && err == nil; n++ {
		dawdle(random)
		letter := slices.Repeat([]int{n}, lengthOf(n))
		err = Send(ctx, c, to, n%2, &letter)
	}
	return err
}

func TestLaneKeepsEachSendersOrder(t *testing.T) {
	const count = 10 * laneCells
	onEachCoreCount(t, func(t *testing.T, n *Node) {
		for _, size := range []int{2, 4} {
			mustRun(t, n, size, func(ctx context.Context, c *Comm) error {
				if c.rank > 0 {
					return sendNumbered(ctx, c, 0, count)
				}
				c.openLane()
				random, next := rand.New(rand.NewPCG(4, 0)), make([]int, size)
				var letter []int
				for range (size - 1) * count {
					dawdle(random)
					from, tag := random.IntN(size), AnyTag
					if from == 0 || next[from] == count {
						from = AnySource
					} else if random.IntN(2) == 0 {
						tag = next[from] % 2
					}
					switch random.IntN(20) {
					case 0:
						c.Peek(from, tag)
					case 1:
						if _, err := c.Probe(ctx, from, tag); err != nil {
							return err
						}
					case 2:
						if _, err := Recv(ctx, c, from, tag, new(string)); !errors.Is(err, ErrType) {
							return fmt.Errorf("a receive of another type got %w", err)
						}
					}
					status, err := Recv(ctx, c, from, tag, &letter)
					if err != nil {
						return err
					}
					if want := next[status.Source]; !slices.Equal(letter, slices.Repeat([]int{want}, lengthOf(want))) || status.Tag != want%2 {
						return fmt.Errorf("got letter %v with %v, want %d", letter, status, want)
					}
					if next[status.Source]++; cap(letter)*8 > laneLetter {
						letter = nil // with that much room a receiver would not look at the lane
					}
				}
				return nil
			})
		}
	})
}

func TestLaneWakesAReceiverThatIsAboutToPark(t *testing.T) {
	onEachCoreCount(t, func(t *testing.T, h *Node) {
		mustRun(t, h, 2, func(ctx context.Context, c *Comm) (err error) {
			random := rand.New(rand.NewPCG(5, uint64(c.rank)))
			for n := 0; n < 2000 && err == nil; n++ {
				got := n
				if dawdle(random); n%2 == c.rank {
					err = Send(ctx, c, 1-c.rank, 0, &n)
				} else if _, err = Recv(ctx, c, 1-c.rank, 0, &got); err == nil && got != n {
					err = fmt.Errorf("got %d, want %d", got, n)
				}
			}
			if err == nil && c.lane.Load() == nil {
				return errors.New("the mailbox has no lane")
			}
			return err
		})
	})
}

func TestLaneGivesEachLetterToOneOfManyImpatientReceivers(t *testing.T) {
	const count = 10 * laneCells
	onEachCoreCount(t, func(t *testing.T, h *Node) {
		var (
			seen  [count]atomic.Int32
			total atomic.Int32
		)
		mustRun(t, h, 2, func(ctx context.Context, c *Comm) error {
			if c.rank == 1 {
				return sendNumbered(ctx, c, 0, count)
			}
			c.openLane()
			var wg sync.WaitGroup
			for patience := range time.Duration(3) {
				wg.Go(func() {
					for err := error(nil); !errors.Is(err, ErrFinished); {
						var letter []int
						brief, cancel := context.WithTimeout(ctx, spinTime<<(4*patience)/4)
						if _, err = Recv(brief, c, 1, AnyTag, &letter); err == nil {
							seen[letter[0]].Add(1)
							total.Add(1)
						}
						cancel()
					}
				})
			}
			wg.Wait()
			return nil
		})
		for n := range seen {
			if got := seen[n].Load(); got != 1 {
				t.Fatalf("letter %d came %d times, and %d of %d in all", n, got, total.Load(), count)
			}
		}
	})
}

func TestLaneKeepsASenderWithinItsShare(t *testing.T) {
	onEachCoreCount(t, func(t *testing.T, n *Node) {
		const share = 3 * laneCost
		var sent atomic.Int64
		mustRun(t, n, 2, func(ctx context.Context, world *Comm) error {
			c := world.Dup()
			if c.rank == 0 {
				c.openLane()
				c.group.share = share
			}
			if err := world.Agreed(ctx, &Call{Kind: "ready"}); err != nil {
				return err
			}
			for ; c.rank == 1 && sent.Load() < share; sent.Add(letterCost + 8) {
				if err := Send(ctx, c, 0, 0, new(int64)); err != nil {
					return err
				}
			}
			if c.rank == 1 {
				return Send(ctx, c, 0, 0, new(int64))
			}
			for full := false; !full; runtime.Gosched() {
				if c.group.job.local(1).returned.Load() {
					return errors.New("the sender was never held back")
				}
				c.box.mu.Lock()
				full = c.box.flow(1).blocked != nil
				c.box.mu.Unlock()
			}
			if c.Free(); sent.Load() < share {
				return fmt.Errorf("the sender was held back after %d of %d bytes", sent.Load(), share)
			}
			return nil
		})
	})
}
