package window_test

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"testing"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/collectives/window"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/topology"
)

func TestMain(m *testing.M) {
	testkit.Parallel(4)
	goleak.VerifyTestMain(m)
}

// A rank is what a test's body works with. Its checks panic, which ends the job with the line.
type rank[T any] struct {
	*window.Window[T]
	ctx   context.Context
	world *topology.Comm
	id    int
	local []T
}

type body = jobtest.Body

// with returns a job whose ranks each expose n elements, and run f.
func with[T any](n int, f func(r rank[T])) body {
	return func(ctx context.Context, world *topology.Comm) error {
		local := make([]T, n)
		w, err := window.New(ctx, world, local)
		if err == nil {
			f(rank[T]{w, ctx, world, world.Rank(), local})
		}
		return err
	}
}

// run runs f in every layout, and closes the window.
func run[T any](t *testing.T, size, n int, f func(r rank[T])) {
	t.Helper()
	troupetest.Run(t, size, with(n, func(r rank[T]) {
		f(r)
		must(r.Close(r.ctx))
	}))
}

func (r rank[T]) fence()    { must(r.Fence(r.ctx)) }
func (r rank[T]) barrier()  { must(collectives.Barrier(r.ctx, r.world)) }
func (r rank[T]) next() int { return (r.id + 1) % r.world.Size() }

func (r rank[T]) tell(to int)   { must(topology.Send(r.ctx, r.world, to, 0, true)) }
func (r rank[T]) hear(from int) { _, _, err := topology.Recv[bool](r.ctx, r.world, from, 0); must(err) }

func must(err error) {
	if err != nil {
		panic(err)
	}
}

func value[T any](v T, err error) T {
	must(err)
	return v
}

func errorOf[T any](_ T, err error) error { return err }

func equal[T any](got, want T) {
	if !reflect.DeepEqual(got, want) {
		panic(fmt.Sprintf("got %v, want %v", got, want))
	}
}

// fails checks that err matches is, unless that is nil, and has all the words.
func fails(err, is error, words ...string) { must(testkit.WantError(err, is, words...)) }

// layouts gives the node of each of three ranks.
var layouts = map[string][]int{"memory": {0, 0, 0}, "nats": {0, 0, 0}, "nodes": {0, 1, 1}, "direct": {0, 1, 1}}

// runFailing runs a job of three ranks in each layout, and checks the errors of its nodes.
func runFailing(t *testing.T, job body, check func(t *testing.T, err error), opts ...topology.Option) {
	for name, nodeOf := range layouts {
		t.Run(name, func(t *testing.T) {
			c := jobtest.NewCluster(t, nodeOf[2]+1, jobtest.InLayout(name))
			check(t, errors.Join(c.RunPlaced(t.Context(), nodeOf, job, opts...)...))
		})
	}
}
