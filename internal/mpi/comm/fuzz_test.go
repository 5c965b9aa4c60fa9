package comm_test

import (
	"context"
	"encoding/binary"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/starforest"
	"github.com/troupe/troupe/collectives/window"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/actors/system"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

// A vandal passes every packet on to a node, and before some of them a few damaged copies.
type vandal struct {
	*comm.Node
	random *rand.Rand
	oneIn  int
}

func (v *vandal) Receive(m natsbus.Message) {
	for more := v.random.IntN(v.oneIn) == 0; more; more = v.random.IntN(4) > 0 {
		v.Node.Receive(natsbus.Message{Link: m.Link, Mailbox: m.Mailbox, Data: v.damage(slices.Clone(m.Data))})
	}
	v.Node.Receive(m)
}

func (v *vandal) damage(data []byte) []byte {
	const kinds = 32
	switch at := v.random.IntN(min(len(data), 200)); v.random.IntN(6) {
	case 0:
		data[0] = byte(v.random.IntN(kinds))
	case 1:
		data = data[:at]
	case 2:
		data = slices.Replace(data, at, at+1, binary.AppendUvarint(nil, v.random.Uint64()>>v.random.IntN(64))...)
	case 3:
		data[at] = byte(v.random.Uint32())
	default:
		data[at] += byte(v.random.IntN(5) - 2)
	}
	return data
}

func errorOf[T any](_ T, err error) error { return err }

// calls has something for each kind of packet.
var calls = []func(ctx context.Context, c *topology.Comm) error{
	func(ctx context.Context, c *topology.Comm) error {
		next := (c.Rank() + 1) % c.Size()
		err := errors.Join(topology.Send(ctx, c, next, 0, []int{1, 2, 3, 4}), topology.Send(ctx, c, next, 1, map[string]int{"a": 1}))
		return errors.Join(err, errorOf(topology.RecvInto(ctx, c, topology.AnySource, 0, new(make([]int, 4)))),
			errorOf(topology.RecvInto(ctx, c, topology.AnySource, 1, new(map[string]int))))
	},
	func(ctx context.Context, c *topology.Comm) error {
		return errors.Join(errorOf(collectives.AllReduce(ctx, c, 1, collectives.Sum)), errorOf(collectives.Scan(ctx, c, 1, collectives.Sum)),
			errorOf(collectives.Reduce(ctx, c, 1, "a", collectives.Max)))
	},
	func(ctx context.Context, c *topology.Comm) error {
		large := make([]int, 5000)
		return errors.Join(collectives.AllReduceSlice(ctx, c, large, collectives.Sum), collectives.ExScanSlice(ctx, c, large, collectives.Sum))
	},
	func(ctx context.Context, c *topology.Comm) error {
		return errors.Join(errorOf(collectives.AllToAll(ctx, c, make([]int, c.Size()))), errorOf(collectives.AllGather(ctx, c, 1)),
			errorOf(collectives.Gather(ctx, c, 0, "a")), errorOf(collectives.Broadcast(ctx, c, 0, 1)))
	},
	func(ctx context.Context, c *topology.Comm) error {
		half, err := c.Split(ctx, c.Rank()%2, 0)
		if err != nil {
			return err
		}
		if c.Rank()%2 == 0 {
			return errorOf(half.Admit(ctx, "grow", 1))
		}
		return errorOf(half.Join(ctx, "grow"))
	},
	func(ctx context.Context, c *topology.Comm) error {
		w, err := window.New(ctx, c, make([]int, 4))
		if err != nil {
			return err
		}
		w.Get(make([]int, 2), 0, 1)
		w.Put([]int{1}, 1, 0)
		return errors.Join(w.Fence(ctx), w.Lock(ctx, 0, window.Exclusive), errorOf(window.FetchAndOp(ctx, w, 1, 0, 0, window.Sum)), w.Close(ctx))
	},
	func(ctx context.Context, c *topology.Comm) error {
		f, err := starforest.FromGlobal(ctx, c, 2, []int{0, 3, 3})
		if err != nil {
			return err
		}
		return starforest.Reduce(ctx, f, make([]int, 3), make([]int, 2), collectives.Sum)
	},
	func(ctx context.Context, c *topology.Comm) error { return errorOf(c.Shrink(ctx)) },
}

// A job may fail, or compute nonsense, but it must end, and nothing may panic.
func FuzzDamagedPacketsInARunningJob(f *testing.F) {
	for seed := range 2 * len(calls) {
		f.Add(uint64(seed), uint8(seed), seed >= len(calls))
	}
	f.Fuzz(func(t *testing.T, seed uint64, call uint8, tree bool) {
		t.Parallel()
		const nodes, size = 3, 7
		cluster := troupetest.NewCluster(t, nodes, func(cfg *natsbus.Config) {
			cfg.ViaNATS, cfg.Logger = tree, slog.New(slog.DiscardHandler)
		})
		ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
		defer cancel()
		var wg sync.WaitGroup
		for node := range nodes {
			sys := cluster.System(node)
			n := (*system.System)(sys).Node()
			if err := n.Intercept(&vandal{n, rand.New(rand.NewPCG(seed, uint64(node))), 4 << (seed % 4)}); err != nil {
				t.Fatal(err)
			}
			wg.Go(func() {
				err := topology.Run(ctx, sys, size, func(ctx context.Context, world *topology.Comm) error {
					for range testkit.Size(4, 10) {
						refusePanic(t, calls[int(call)%len(calls)](ctx, world.Dup()))
					}
					return nil
				}, topology.Across("test", nodes))
				refusePanic(t, err)
			})
		}
		wg.Wait()
	})
}

func refusePanic(t *testing.T, err error) {
	if p, ok := errors.AsType[*fault.PanicError](err); ok && strings.Contains(p.Stack, "goroutine") { // else damage has spelt one
		t.Errorf("%v\n%s", err, p.Stack)
	}
}
