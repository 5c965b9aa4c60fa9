package collectives_test

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

func TestMain(m *testing.M) {
	testkit.Parallel(4)
	goleak.VerifyTestMain(m)
}

// A checker collects one rank's findings, so that the rank goes on to the calls that others wait in.
type checker struct{ errs []error }

func (k *checker) errorf(format string, args ...any) {
	if len(k.errs) < 5 {
		k.errs = append(k.errs, fmt.Errorf("%.600s", fmt.Sprintf(format, args...)))
	}
}

// want returns a function that checks the results of a call.
func (k *checker) want(call string, want any) func(got any, err error) {
	return func(got any, err error) {
		if err != nil {
			k.errorf("%s: %v", call, err)
		} else if !testkit.Equal(got, want) {
			k.errorf("%s: got %.250s, want %.250s", call, fmt.Sprintf("%#v", got), fmt.Sprintf("%#v", want))
		}
	}
}

// fails checks that err matches target, unless that is nil, and has all the words.
func (k *checker) fails(call string, err, target error, words ...string) {
	if wrong := testkit.WantError(err, target, words...); wrong != nil {
		k.errorf("%s: %v", call, wrong)
	}
}

type body func(ctx context.Context, c *topology.Comm, k *checker)

func (b body) rank(ctx context.Context, world *topology.Comm) error {
	var k checker
	b(ctx, world.Dup(), &k)
	// A rank that returned at once would cancel the others before they had their own results.
	return errors.Join(append(k.errs, collectives.Barrier(ctx, world))...)
}

// run runs b in every layout.
func run(t *testing.T, size int, b body) {
	t.Helper()
	troupetest.Run(t, size, b.rank, topology.FailOnStall(20*time.Second))
}

// runPlaced runs b with rank r on node nodeOf[r].
func runPlaced(t *testing.T, nodeOf []int, b body, configure ...func(*natsbus.Config)) {
	t.Helper()
	jobtest.MustRun(t, nodeOf, b.rank, configure...)
}

func errorOf[T any](_ T, err error) error { return err }

// table returns f(0) to f(n-1).
func table[T any](n int, f func(int) T) []T {
	all := make([]T, n)
	for i := range all {
		all[i] = f(i)
	}
	return all
}

// only returns v if cond holds, and otherwise the zero value.
func only[T any](cond bool, v T) (zero T) {
	if cond {
		return v
	}
	return zero
}

// A matrix has two rows of two, and a product that does not commute.
type matrix = [4]int64

func multiply(x, y matrix) matrix {
	const modulus = 1009
	return matrix{
		(x[0]*y[0] + x[1]*y[2]) % modulus, (x[0]*y[1] + x[1]*y[3]) % modulus,
		(x[2]*y[0] + x[3]*y[2]) % modulus, (x[2]*y[1] + x[3]*y[3]) % modulus,
	}
}

// invertible returns a matrix of determinant 1, so that no product of them forgets a factor.
func invertible(seed int) matrix {
	return multiply(matrix{1, int64(seed%1000 + 1), 0, 1}, matrix{1, 0, int64(seed%997 + 2), 1})
}
