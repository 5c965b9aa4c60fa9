package topology_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

// A fair runs several jobs at once, which meet under the name "fair".
type fair struct {
	stage
	jobs int
}

// atEachFair has the jobs in one process, with and without ViaNATS, and spread over nodes that differ.
func atEachFair(t *testing.T, test func(t *testing.T, f *fair)) {
	onEachStage(t, func(t *testing.T, s stage) { test(t, &fair{stage: s}) },
		func(cfg *natsbus.Config) { cfg.ViaNATS = cfg.ViaNATS || cfg.Node == "node1" })
}

// start starts a job, and returns a function that waits for its error.
func (f *fair) start(size int, body rankBody) (wait func() error) {
	f.jobs++
	name, first, done := fmt.Sprint("job", f.jobs), f.jobs, make(chan error, 1)
	nodeOf := tabulate(size, func(rank int) int { return (first + rank*2/3) % f.Nodes })
	go func() {
		done <- cmp.Or(f.Run(f.t.Context(), size, body, topology.Across(name, f.Nodes), topology.Place(nodeOf))...)
	}()
	return sync.OnceValue(func() error { return <-done })
}

// startOn starts a job of one node.
func (f *fair) startOn(node, size int, body rankBody) (wait func() error) {
	done := make(chan error, 1)
	go func() {
		done <- topology.Run(f.t.Context(), f.System(node), size, body, topology.FailOnStall(20*time.Second))
	}()
	return sync.OnceValue(func() error { return <-done })
}

// overhear returns a function that waits for the next announcement to those that are in a call.
func (f *fair) overhear(call string) (next func()) {
	nc, err := nats.Connect(f.URL())
	if err != nil {
		f.t.Fatal(err)
	}
	f.t.Cleanup(nc.Close)
	sub, err := nc.SubscribeSync("troupe.all." + call + ".fair")
	if err = errors.Join(err, nc.Flush()); err != nil {
		f.t.Fatal(err)
	}
	return func() {
		if _, err := sub.NextMsg(20 * time.Second); err != nil {
			f.t.Fatal(err)
		}
	}
}

func (f *fair) succeed(jobs ...func() error) {
	f.t.Helper()
	for _, wait := range jobs {
		if err := wait(); err != nil {
			f.t.Error(err)
		}
	}
}

// admitting returns a body that admits n ranks and then does f; joining, one that joins.
func admitting(n int, f func(ctx context.Context, world, all *topology.Comm) error) rankBody {
	return func(ctx context.Context, world *topology.Comm) error {
		all, err := world.Admit(ctx, "fair", n)
		if err != nil {
			return err
		}
		return f(ctx, world, all)
	}
}

func joining(f func(ctx context.Context, world, all *topology.Comm) error) rankBody {
	return func(ctx context.Context, world *topology.Comm) error {
		all, err := world.Join(ctx, "fair")
		if err != nil {
			return err
		}
		return f(ctx, world, all)
	}
}

// answersAs has each rank give its job's letter and its rank there, and compares what all have given.
func answersAs(letter, want string) func(ctx context.Context, world, all *topology.Comm) error {
	return func(ctx context.Context, world, all *topology.Comm) error {
		got, err := collectives.AllGather(ctx, all, fmt.Sprint(letter, world.Rank()))
		return errors.Join(err, conforms("members", strings.Join(got, " "), want),
			conforms("own rank", all.Translate(all.Rank(), world), world.Rank()))
	}
}

func TestAdmitTakesTheEarliestGroupsWhole(t *testing.T) {
	t.Parallel()
	atEachFair(t, func(t *testing.T, f *fair) {
		const first, second = "m0 m1 a0 b0 b1 b2", "m0 m1 c0 c1 d0"
		awaitJoiner := f.overhear("admit")
		var jobs []func() error
		for i, size := range []int{1, 3, 2, 1} {
			jobs = append(jobs, f.start(size, joining(answersAs("abcd"[i:i+1], []string{first, second}[i/2]))))
			awaitJoiner()
		}
		f.succeed(append(jobs, f.start(2, func(ctx context.Context, world *topology.Comm) error {
			return errors.Join(admitting(2, answersAs("m", first))(ctx, world),
				admitting(0, answersAs("m", second))(ctx, world), admitting(0, answersAs("m", "m0 m1"))(ctx, world))
		}))...)
	})
}

func TestTwoAdmittersShareNoJoiner(t *testing.T) {
	t.Parallel()
	atEachFair(t, func(t *testing.T, f *fair) {
		var jobs []func() error
		count := func(ctx context.Context, _, all *topology.Comm) error {
			n, err := collectives.AllReduce(ctx, all, 1, collectives.Sum)
			return errors.Join(err, conforms("ranks", n, 4))
		}
		for range 3 {
			jobs = append(jobs, f.start(1, admitting(3, count)))
		}
		for range 9 {
			jobs = append(jobs, f.start(1, joining(count)))
		}
		f.succeed(jobs...)
	})
}

func TestGroupsOfASplitWithoutRankZeroMerge(t *testing.T) {
	t.Parallel()
	troupetest.Run(t, 6, func(ctx context.Context, world *topology.Comm) error {
		half, err := world.Partition(ctx, 0, [][]int{{4, 1}, {2, 5, 3}})
		if err != nil || half == nil {
			return err
		}
		link := half.Connect
		if half.Size() == 2 {
			link = half.Accept
		}
		inter, err := link(ctx, "halves")
		for _, high := range []bool{false, true} {
			var tie *topology.Comm
			if err == nil {
				tie, err = inter.Merge(ctx, high)
			}
			if err == nil {
				err = hasMembers(ctx, tie, world, []int{4, 1, 2, 5, 3})
			}
		}
		return err
	})
}

func TestEveryRankCountsAfterEachOfTwentyJoins(t *testing.T) {
	t.Parallel()
	joins := testkit.Size(6, 20)
	atEachFair(t, func(t *testing.T, f *fair) {
		grow := func(ctx context.Context, _, all *topology.Comm) error {
			for {
				n, err := collectives.AllReduce(ctx, all, 1<<all.Rank(), collectives.Sum)
				if err = errors.Join(err, conforms("ranks, as bits", n, 1<<all.Size()-1)); err != nil || all.Size() == 1+joins {
					return err
				}
				if all, err = all.Admit(ctx, "fair", 1); err != nil {
					return err
				}
			}
		}
		jobs := []func() error{f.start(1, admitting(1, grow))}
		for i := range joins {
			jobs = append(jobs, f.startOn(i%f.Nodes, 1, joining(grow)))
		}
		f.succeed(jobs...)
	})
}

// A rank that gives up waits a second for the rest of its group. Parallel tests can keep ranks from the
// process's cores for longer than that, so this test and the next run alone.
func TestOneRankGivingUpWithdrawsItsGroupAndRevokesNothing(t *testing.T) {
	calls := map[string]func(context.Context, *topology.Comm) error{
		"admit":   func(ctx context.Context, c *topology.Comm) error { _, err := c.Admit(ctx, "a", 1); return err },
		"join":    func(ctx context.Context, c *topology.Comm) error { _, err := c.Join(ctx, "b"); return err },
		"accept":  func(ctx context.Context, c *topology.Comm) error { _, err := c.Accept(ctx, "c"); return err },
		"connect": func(ctx context.Context, c *topology.Comm) error { _, err := c.Connect(ctx, "d"); return err },
	}
	troupetest.Run(t, 7, func(ctx context.Context, world *topology.Comm) error {
		for i, name := range []string{"admit", "join", "accept", "connect", "join", "admit", "connect", "accept"} {
			quitter, wait := i%world.Size(), time.Hour
			if world.Rank() == quitter {
				wait = time.Duration(i%3) * 10 * time.Millisecond
			}
			limited, cancel := context.WithTimeout(ctx, wait)
			err := calls[name](limited, world)
			cancel()
			if err := wantFailure(err, context.DeadlineExceeded, name+" on world", fmt.Sprintf("rank %d gave up", quitter)); err != nil {
				return err
			}
			if err := hasMembers(ctx, world, world, upTo(world.Size())); err != nil {
				return err
			}
		}
		nobody, err := world.Admit(ctx, "b", 0)
		return errors.Join(err, conforms("size", nobody.Size(), world.Size()))
	})
}

func TestCancellingAtTheDecisionLeavesBothSidesAgreed(t *testing.T) {
	troupetest.Run(t, 4, func(ctx context.Context, world *topology.Comm) error {
		half, err := world.Split(ctx, world.Rank()%2, 0)
		for round := 0; round < 8 && err == nil; round++ {
			// The deadlines close in on the moment at which the roll call is over.
			limited, cancel := context.WithTimeout(ctx, time.Duration(33+round+world.Rank()/2*50)*time.Millisecond)
			var all *topology.Comm
			if world.Rank()%2 == 0 {
				all, _ = half.Admit(limited, "close", 1)
			} else {
				all, _ = half.Join(limited, "close")
			}
			cancel()
			var merged int
			if merged, err = collectives.AllReduce(ctx, world, all.Size(), collectives.Sum); err == nil && merged > 0 {
				err = errors.Join(conforms("sum of the sizes", merged, 16), hasMembers(ctx, all, world, []int{0, 2, 1, 3}))
			}
		}
		return cmp.Or(err, collectives.Barrier(ctx, half))
	})
}

func TestACancelledAdmitNamesTheRanksThatNeverCame(t *testing.T) {
	t.Parallel()
	newStage(t, 2).mustRun(2, func(ctx context.Context, world *topology.Comm) error {
		if world.Rank() == 1 {
			return wantFailure(recvErr[int](ctx, world, 0, 0), topology.ErrRevoked)
		}
		_, err := world.Admit(testkit.Briefly(ctx, time.Millisecond), "x", 1)
		return wantFailure(err, context.DeadlineExceeded, "waiting for rank 1")
	})
}

func TestBadMergesFailOnEveryRank(t *testing.T) {
	troupetest.Run(t, 3, func(ctx context.Context, world *topology.Comm) error {
		odd := world.Rank() % 2
		_, empty := world.Dup().Join(ctx, []string{"x", ""}[odd])
		_, long := world.Dup().Accept(ctx, strings.Repeat("x", 257))
		_, negative := world.Dup().Admit(ctx, "x", -odd)
		_, names := world.Dup().Connect(ctx, []string{"x", "y"}[odd])
		_, counts := world.Dup().Admit(ctx, "x", 1+odd)
		_, none := (*topology.Comm)(nil).Join(ctx, "x")
		_, noInter := (*topology.Inter)(nil).Merge(ctx, true)
		freed := world.Dup()
		freed.Free()
		_, late := freed.Admit(ctx, "x", 0)
		return errors.Join(wantFailure(empty, nil, "rank 1", "name is empty"), wantFailure(long, nil, "257 bytes"),
			wantFailure(negative, nil, "rank 1", "n is -1"), wantFailure(names, topology.ErrMismatch, `"x"`, `"y"`),
			wantFailure(counts, topology.ErrMismatch, "n 1", "n 2"), wantFailure(none, nil, "nil communicator"),
			wantFailure(noInter, nil, "nil Inter"), wantFailure(late, topology.ErrFreed))
	})
}

func TestARankIsNeverAdmittedTwice(t *testing.T) {
	t.Parallel()
	troupetest.Run(t, 3, func(ctx context.Context, world *topology.Comm) error {
		const name = "any text: *.> at all"
		admitters, err1 := world.Create(ctx, []int{0, 1})
		overlapping, err2 := world.Create(ctx, []int{2, 1})
		alone, err3 := world.Create(ctx, []int{2})
		if err := errors.Join(err1, err2, err3); err != nil {
			return err
		}
		refused := make(chan error, 1)
		go func() {
			if overlapping == nil {
				refused <- nil
				return
			}
			_, err := overlapping.Join(ctx, name)
			refused <- errors.Join(wantFailure(err, nil, "rank 1 would be in the communicator twice"), collectives.Barrier(ctx, overlapping))
		}()
		if alone == nil {
			all, err := admitters.Admit(ctx, name, 1)
			return errors.Join(err, <-refused, hasMembers(ctx, all, world, upTo(3)))
		}
		refusal := <-refused
		all, err := alone.Join(ctx, name)
		return errors.Join(refusal, err, hasMembers(ctx, all, world, upTo(3)))
	})
}

func TestAMergeStartsOneSubjectForAllJobs(t *testing.T) {
	t.Parallel()
	atEachFair(t, func(t *testing.T, f *fair) {
		compare := func(ctx context.Context, world, all *topology.Comm) error {
			child, err := all.Split(ctx, 0, -all.Rank())
			if err != nil {
				return err
			}
			own := []string{all.Subject(), child.Subject()}
			first, err := collectives.Broadcast(ctx, all, 0, own)
			under := func(a, b *topology.Comm) bool {
				return strings.HasPrefix(a.Subject(), strings.TrimSuffix(b.Subject(), ">"))
			}
			return errors.Join(err, conforms("subjects", own, first),
				conforms("under the world, and over the child", []bool{under(all, world), under(child, all)}, []bool{false, true}))
		}
		f.succeed(f.start(2, admitting(1, compare)), f.start(3, joining(compare)))
	})
}

func TestRevokingEitherSourceRevokesTheMergeEverywhere(t *testing.T) {
	t.Parallel()
	atEachFair(t, func(t *testing.T, f *fair) {
		for _, revoker := range []int{1, 3} {
			body := func(ctx context.Context, world, all *topology.Comm) error {
				again, err := all.Dup().Admit(ctx, "nobody", 0)
				if err != nil {
					return err
				}
				// The others wait for themselves, which nothing but the revocation can end.
				if _, err = collectives.Gather(ctx, again, revoker, 0); err == nil && all.Rank() == revoker {
					world.Revoke()
					return wantFailure(topology.Send(ctx, again, 0, 0, 0), topology.ErrRevoked)
				}
				err = cmp.Or(err, recvErr[int](ctx, again, again.Rank(), 0))
				if ownSide := all.Translate(revoker, world) != topology.NoRank; !ownSide {
					if err := collectives.Barrier(ctx, world); err != nil {
						return err
					}
				}
				return wantFailure(err, topology.ErrRevoked, "world", "by rank 1")
			}
			f.succeed(f.start(2, admitting(1, body)), f.start(3, joining(body)))
		}
	})
}

func wantFailed(err error, ranks ...int) error {
	failed, ok := errors.AsType[*topology.FailedError](err)
	if !ok {
		return wantFailure(err, errors.New("a FailedError"))
	}
	return conforms("failed ranks", failed.Ranks, ranks)
}

func TestAnotherJobsEndIsReportedAndThisOneGoesOn(t *testing.T) {
	t.Parallel()
	errBoom := errors.New("boom")
	atEachFair(t, func(t *testing.T, f *fair) {
		for _, end := range []error{nil, errBoom} {
			worker := f.start(1, joining(func(ctx context.Context, _, all *topology.Comm) error {
				return cmp.Or(topology.Send(ctx, all, 0, 0, "last words"), end)
			}))
			f.succeed(f.start(3, admitting(1, func(ctx context.Context, world, all *topology.Comm) error {
				err := recvErr[string](ctx, all, 3, 1)
				if end == nil {
					err = wantFailure(err, topology.ErrFinished, "rank 3")
				} else {
					err = errors.Join(wantFailed(err, 3), wantFailure(err, nil, "boom"))
				}
				if world.Rank() == 0 {
					err = errors.Join(err, recvErr[string](ctx, all, 3, 0))
				}
				return errors.Join(err, collectives.Barrier(ctx, world))
			})))
			if err := worker(); !errors.Is(err, end) {
				t.Errorf("the worker's job: got %v, want %v", err, end)
			}
		}
	})
}

func newFragileFair(t *testing.T, nodes int) *fair {
	return &fair{stage: newStage(t, nodes, jobtest.Impatient)}
}

func TestAJoinerThatDiesAfterApplyingIsPassedOver(t *testing.T) {
	t.Parallel()
	f := newFragileFair(t, 3)
	awaitJoiner := f.overhear("admit")
	victim := f.startOn(1, 1, joining(answersAs("v", "nothing")))
	awaitJoiner()
	call := f.overhear("join")
	master := f.startOn(0, 1, admitting(2, answersAs("m", "m0 w0 w1")))
	for range 6 {
		call()
	}
	f.Crash(1)
	f.succeed(master, f.startOn(2, 2, joining(answersAs("w", "m0 w0 w1"))))
	if victim() == nil {
		t.Error("the job of the crashed node succeeded")
	}
}

func TestAJobThatWasCutOffCanJoinAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFragileFair(t, 2)
		met, lost := make(chan struct{}), make(chan struct{})
		master := f.startOn(0, 1, admitting(1, func(ctx context.Context, world, all *topology.Comm) error {
			err := recvErr[int](ctx, all, 1, 0)
			close(met)
			err = cmp.Or(err, wantFailed(recvErr[int](ctx, all, 1, 0), 1))
			close(lost)
			return cmp.Or(err, admitting(1, answersAs("m", "m0 w0"))(ctx, world))
		}))
		worker := f.startOn(1, 1, joining(func(ctx context.Context, world, all *topology.Comm) error {
			return cmp.Or(topology.Send(ctx, all, 0, 0, 0), wantFailed(recvErr[int](ctx, all, 0, 0), 0),
				joining(answersAs("w", "m0 w0"))(ctx, world))
		}))
		<-met
		heal := f.Cut(1)
		<-lost
		heal()
		f.succeed(master, worker)
	})
}

func TestRanksThatMissedTheDecisionCountAsFailed(t *testing.T) {
	t.Parallel()
	f := &fair{stage: newStage(t, 3, func(cfg *natsbus.Config) { cfg.DeadAfter = 2 * time.Second })}
	call, joined, shrunk := f.overhear("join"), make(chan struct{}), make(chan struct{})
	masters := make([]chan error, 2)
	for node := range masters {
		masters[node] = make(chan error, 1)
		go func() {
			masters[node] <- topology.Run(t.Context(), f.System(node), 2, func(ctx context.Context, world *topology.Comm) error {
				_, err := world.Admit(ctx, "fair", 1)
				select {
				case <-shrunk:
				case <-ctx.Done():
				}
				return wantFailed(err, 0)
			}, topology.Across("masters", 2), topology.AsNode(node), topology.Survive())
		}()
	}
	call()
	heal := f.Cut(1) // rank 1 is in the call, and will never hear what rank 0 decides
	worker := f.startOn(2, 1, func(ctx context.Context, world *topology.Comm) error {
		defer close(shrunk)
		all, err := world.Join(ctx, "fair")
		if close(joined); err != nil {
			return err
		}
		_, failed := errors.AsType[*topology.FailedError](recvErr[int](ctx, all, 1, 0))
		left, err := all.Shrink(ctx)
		return errors.Join(err, conforms("rank 1 has failed, and ranks left", []any{failed, left.Size()}, []any{true, 1}))
	})
	<-joined
	f.Crash(0)
	heal()
	f.succeed(worker, func() error { return <-masters[1] })
	<-masters[0]
}

func TestAStalledAdmitSaysWhoIsMissing(t *testing.T) {
	t.Parallel()
	onEachStage(t, func(t *testing.T, s stage) {
		errs := s.Run(t.Context(), 3, admitting(2, answersAs("m", "nothing")), topology.FailOnStall(200*time.Millisecond))
		if err := wantFailure(errs[0], topology.ErrStalled, `0 of 2 ranks have come to join "fair"`); err != nil {
			t.Error(err)
		}
	})
}
