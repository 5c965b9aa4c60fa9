// Package encodings_test shows natsbus.RegisterEncoding with protobuf and gonum. It is in this
// module so that troupe's own does not require protobuf.
package encodings_test

import (
	"context"
	"fmt"
	"testing"

	"gonum.org/v1/gonum/mat"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/known/emptypb"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

type symmetric struct {
	N    int
	Data []float64
}

func init() {
	natsbus.RegisterEncoding(proto.Marshal, proto.Unmarshal)
	natsbus.RegisterEncoding(
		func(m *mat.SymDense) (symmetric, error) {
			n := m.SymmetricDim()
			if n == 0 {
				return symmetric{}, nil
			}
			whole := mat.NewSymDense(n, nil) // m may be a view of a larger matrix
			whole.CopySym(m)
			return symmetric{n, whole.RawSymmetric().Data}, nil
		},
		func(s symmetric, m *mat.SymDense) error {
			if s.N != 0 {
				*m = *mat.NewSymDense(s.N, s.Data)
			}
			return nil
		})
}

type model struct {
	*structpb.Struct
	Empty, Absent *emptypb.Empty
	Covariances   map[string]*mat.SymDense
	Unset         mat.SymDense
}

type mirror struct{}

func (mirror) Echo(_ context.Context, m model) (model, error) { return m, nil }

func TestProtobufAndGonumArrive(t *testing.T) {
	troupetest.Run(t, 3, func(ctx context.Context, world *topology.Comm) error {
		settings, err := structpb.NewStruct(map[string]any{"rate": 0.1, "tags": []any{"a", nil}})
		if err != nil {
			return err
		}
		alone, err := collectives.Broadcast(ctx, world, 0, settings)
		if err != nil || !proto.Equal(alone, settings) {
			return fmt.Errorf("got %v: %w", alone, err)
		}

		ref, err := actor.Spawn(ctx, actor.SystemOf(ctx), func(context.Context) (mirror, error) { return mirror{}, nil })
		if err != nil {
			return err
		}
		if ref, err = collectives.Broadcast(ctx, world, 0, ref); err != nil {
			return err
		}
		view := mat.NewSymDense(3, []float64{1, 2, 3, 2, 4, 5, 3, 5, 6}).SliceSym(1, 3).(*mat.SymDense)
		got, err := actor.Ask(ctx, ref, mirror.Echo, model{Struct: settings, Empty: &emptypb.Empty{}, Covariances: map[string]*mat.SymDense{"a": view}})
		if err != nil {
			return err
		}
		if !proto.Equal(got.Struct, settings) || got.Empty == nil || got.Absent != nil || !mat.Equal(got.Covariances["a"], view) || !got.Unset.IsEmpty() {
			t.Errorf("got %#v", got)
		}
		return collectives.Barrier(ctx, world)
	})
}
