package window

import (
	"context"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/encoding/wire"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

func TestGarbledMessagesStayWithinTheWindow(t *testing.T) {
	troupetest.Run(t, 3, func(ctx context.Context, world *topology.Comm) error {
		if err := garble(ctx, t, world, int32(-1)); err != nil {
			return err
		}
		return garble(ctx, t, world, "guard")
	})
}

// garble hands the process of rank 1 requests with bytes changed or cut off.
func garble[T comparable](ctx context.Context, t *testing.T, world *topology.Comm, guard T) error {
	memory := slices.Repeat([]T{guard}, 6)
	w, err := New(ctx, world, memory[1:5])
	if err != nil {
		return err
	}
	random, refused := rand.New(rand.NewPCG(1, 2)), 0
	for i := 0; world.Rank() == 1 && i < testkit.Size(1000, 3000); i++ {
		kind, at := requestKind(i%6), span{1, 2, 2}
		writes, _ := w.proc.values.append(append(at.append(nil), byte(Replace)), make([]T, 2))
		var wishes getList
		wishes.add(at.rank, at.count, []int{at.offset, at.offset})
		reads := wishes.data
		if kind == askFetch || kind == askSwap {
			reads = span{1, 2, 1}.append(nil)
			writes, _ = w.proc.values.append(nil, make([]T, 2))
		}
		message := append(wire.AppendBytes([]byte{byte(kind), 0, 1, 0, 0, byte(Replace)}, reads), writes...)
		for range random.IntN(3) {
			message[random.IntN(len(message))] = byte(random.IntN(256) >> random.IntN(8))
		}
		if random.IntN(4) == 0 {
			message = message[:random.IntN(len(message))]
		}
		if w.proc.Receive(0, message) != nil {
			refused++
		}
	}
	err = w.Close(ctx)
	if memory[0] != guard || memory[5] != guard || world.Rank() == 1 && (refused == 0 || memory[3] == guard) {
		t.Errorf("rank %d: memory is %v after %d refusals", world.Rank(), memory, refused)
	}
	return err
}
