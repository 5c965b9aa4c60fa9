package collectives

import (
	"context"
	"fmt"

	"github.com/troupe/troupe/internal/encoding/codec"
	"github.com/troupe/troupe/internal/encoding/fault"
	"github.com/troupe/troupe/internal/mpi/comm"
	"github.com/troupe/troupe/topology"
)

// A call is one rank's collective call, while its arguments are checked.
type call struct {
	comm.Call
	c *comm.Comm
}

func newCall[T any](c *topology.Comm, kind string, length int) call {
	t := codec.Of[T]()
	k := call{comm.Call{Kind: kind, Type: t, Length: length, Problem: t.Err}, (*comm.Comm)(c)}
	k.object(k.c.Whole())
	return k
}

// object records the first thing that is wrong with the arguments.
func (k *call) object(problem error) {
	if k.Problem == nil {
		k.Problem = problem
	}
}

func (k *call) setRoot(root int) {
	k.Root = root
	k.object(k.c.CheckRank("root", root))
}

func (k *call) isRoot() bool { return k.c.Rank() == k.Root }

func (k *call) isPlain() bool { return k.Type.Form == codec.Plain }

func (k *call) needOneEach(values int) {
	if values != k.c.Size() {
		k.object(fmt.Errorf("%s for %s: pass one for each rank", fault.Count(values, "value"), fault.Count(k.c.Size(), "rank")))
	}
}

// refuse fails the call on every rank. It must have a problem.
func (k *call) refuse(ctx context.Context) error { return k.c.Agreed(ctx, &k.Call) }

// scratch returns a slice of just v, which is plain, without allocating.
func scratch[T any](k *call, v T) []T {
	buf := codec.View[T](k.c.Scratch(k.Type.Size))
	buf[0] = v
	return buf
}

// Barrier returns once every rank has called it.
func Barrier(ctx context.Context, c *topology.Comm) error {
	const kind = "barrier"
	if done, err := (*comm.Comm)(c).CollectInline(ctx, kind, 0, nil, nil); done {
		return err
	}
	return (*comm.Comm)(c).Agreed(ctx, &comm.Call{Kind: kind})
}
