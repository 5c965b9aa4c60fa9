package comm

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"testing"
	"time"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/testing/testkit"
)

// onEachCoreCount runs a test with fewer and more cores than ranks, which decides whether they spin.
func onEachCoreCount(t *testing.T, test func(t *testing.T, n *Node)) {
	n := newTestNode(t)
	for _, cores := range []int{2, 4, 16} {
		t.Run(fmt.Sprint(cores, "cores"), func(t *testing.T) {
			defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(cores))
			test(t, n)
		})
	}
}

// mustRun turns a lost wake-up into a failure that says who waits.
func mustRun(t *testing.T, n *Node, size int, body Body) {
	t.Helper()
	if err := n.Run(t.Context(), Spec{Name: "test", Size: size, FailOnStall: 5 * time.Second}, body); err != nil {
		t.Fatalf("%d ranks: %v", size, err)
	}
}

// spinTime is about as long as a rank spins before it parks.
const spinTime = 200 * time.Microsecond

// dawdle now and then lets others get ahead, or far enough ahead to park.
func dawdle(random *rand.Rand) {
	switch n := random.IntN(100); {
	case n == 0:
		time.Sleep(spinTime)
	case n < 10:
		runtime.Gosched()
	}
}

type folder func(acc, in uint64) uint64

func (f folder) Fold(acc, in []byte) ([]byte, error) {
	for i, v := range codec.View[uint64](in) {
		codec.View[uint64](acc)[i] = f(codec.View[uint64](acc)[i], v)
	}
	return acc, nil
}

// foldTree is the reduction tree, said another way. mix is not associative, so it shows the shape.
func foldTree(values []uint64) uint64 {
	if len(values) == 1 {
		return values[0]
	}
	half := 1
	for 2*half < len(values) {
		half *= 2
	}
	return mix(foldTree(values[:half]), foldTree(values[half:]))
}

func TestInlineCallsBetweenRoundsNeverMixCalls(t *testing.T) {
	onEachCoreCount(t, func(t *testing.T, n *Node) {
		for _, size := range []int{1, 2, 3, fewInline, fewInline + 1, 11} {
			mustRun(t, n, size, func(ctx context.Context, c *Comm) error {
				own, values := rand.New(rand.NewPCG(1, uint64(c.rank))), make([]uint64, size)
				for call := range uint64(testkit.Size(100, 300)) {
					if dawdle(own); mix(call, 0)%4 == 0 {
						if err := c.Agreed(ctx, &Call{Kind: "round"}); err != nil {
							return err
						}
					}
					for rank := range values {
						values[rank] = mix(call, uint64(rank))
					}
					data := make([]uint64, 1+call%(InlineBytes/8))
					data[len(data)-1] = values[c.rank]
					done, err := c.CollectInline(ctx, "inlineCall", call, codec.Bytes(data), folder(mix))
					if got, want := data[len(data)-1], foldTree(values); !done || err != nil || got != want {
						return fmt.Errorf("call %d: got %x, %t, %w; want %x", call, got, done, err, want)
					}
				}
				return nil
			})
		}
	})
}

func TestRanksThatDisagreeAllLeaveTheInlineCall(t *testing.T) {
	onEachCoreCount(t, func(t *testing.T, n *Node) {
		for _, size := range []int{2, fewInline, fewInline + 1} {
			mustRun(t, n, size, func(ctx context.Context, world *Comm) error {
				own := rand.New(rand.NewPCG(2, uint64(world.rank)))
				for trial := range 60 {
					c, call, odd := world.Dup(), &Call{Kind: "inlineCall"}, world.rank == trial%size
					if odd {
						call.Root = 1
					}
					if dawdle(own); !odd || trial/size%2 == 0 {
						if done, err := c.CollectInline(ctx, call.Kind, uint64(call.Root), nil, nil); done {
							return fmt.Errorf("trial %d: the inlineCall ended with %w", trial, err)
						}
					}
					if err := c.Agreed(ctx, call); !errors.Is(err, ErrMismatch) {
						return fmt.Errorf("trial %d: got %w", trial, err)
					}
				}
				return nil
			})
		}
	})
}

func TestAnOpThatPanicsOnceRevokesTheInlineCall(t *testing.T) {
	h := newTestNode(t)
	for _, size := range []int{2, fewInline + 1} {
		var panicked atomic.Bool
		op := folder(func(acc, in uint64) uint64 {
			if !panicked.Swap(true) {
				panic("once")
			}
			return acc + in
		})
		mustRun(t, h, size, func(ctx context.Context, c *Comm) (err error) {
			for call := 0; call < 2 && err == nil; call++ {
				var done bool
				if done, err = c.CollectInline(ctx, "inlineCall", 0, codec.Bytes([]uint64{1}), op); !done {
					err = c.Agreed(ctx, &Call{Kind: "inlineCall"})
				}
			}
			if _, ok := errors.AsType[*fault.PanicError](err); !ok {
				return fmt.Errorf("got %w, want the panic", err)
			}
			return nil
		})
	}
}

func TestRevokingSparesACallThatTheRevokerHasCompleted(t *testing.T) {
	onEachCoreCount(t, func(t *testing.T, n *Node) {
		for _, size := range []int{3, fewInline + 2} {
			mustRun(t, n, size, func(ctx context.Context, world *Comm) (err error) {
				for trial := 0; trial < 200 && err == nil; trial++ {
					c := world.Dup()
					if trial%2 == 0 {
						_, err = c.CollectInline(ctx, "inlineCall", 0, nil, nil)
					} else {
						err = c.Agreed(ctx, &Call{Kind: "round"})
					}
					c.Revoke()
				}
				return err
			})
		}
	})
}
