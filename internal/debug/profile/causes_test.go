package profile_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/troupe/troupe/collectives"
	"github.com/troupe/troupe/internal/debug/profile"
	"github.com/troupe/troupe/internal/testing/jobtest"
	"github.com/troupe/troupe/topology"
)

const size = 6

// steps is a solver whose ranks compute for so many seconds a step. What they do beside is innocent.
func steps(work func(rank, step int) float64) jobtest.Body {
	return func(ctx context.Context, world *topology.Comm) error {
		rank, halo := world.Rank(), make([]float64, 100)
		for step := range 12 {
			if err := topology.SendRecv(ctx, world, (rank+1)%size, halo, (rank+size-1)%size, halo, 0); err != nil {
				return err
			}
			time.Sleep(time.Duration(work(rank, step) * float64(time.Second)))
			if _, err := collectives.AllReduce(mark(ctx, "sum"), world, 1.0, collectives.Sum); err != nil {
				return err
			}
		}
		return collectives.Barrier(ctx, world)
	}
}

func rankTakes(slow int, seconds float64) func(rank, step int) float64 {
	return func(rank, _ int) float64 {
		if rank == slow {
			return seconds
		}
		return 1
	}
}

// A parcel takes time to encode, as copying does off the fake clock.
type parcel []byte

func (p parcel) MarshalBinary() ([]byte, error) {
	time.Sleep(5*time.Microsecond + time.Duration(len(p))*4)
	return p, nil
}

func (p *parcel) UnmarshalBinary(data []byte) error {
	*p = slices.Clone(data)
	return nil
}

// stream has rank 1 send so many messages to rank 4, which answers the last, between two short steps.
func stream(messages, bytes int) jobtest.Body {
	return func(ctx context.Context, world *topology.Comm) (err error) {
		time.Sleep(2 * time.Millisecond)
		for i := 0; i < messages && err == nil; i++ {
			switch world.Rank() {
			case 1:
				err = topology.Send(mark(ctx, "send"), world, 4, 0, make(parcel, bytes))
			case 4:
				_, _, err = topology.Recv[parcel](mark(ctx, "recv"), world, 1, 0)
			}
		}
		time.Sleep(2 * time.Millisecond)
		return errors.Join(err, collectives.Barrier(ctx, world))
	}
}

// volley has ranks 1 and 4 pass a message back and forth.
func volley(bytes int) jobtest.Body {
	return func(ctx context.Context, world *topology.Comm) (err error) {
		rank, ball := world.Rank(), make([]byte, bytes)
		for i := 0; i < 10 && err == nil; i++ {
			time.Sleep(time.Millisecond)
			if rank == 1 || rank == 4 {
				err = topology.SendRecv(mark(ctx, "volley"), world, 5-rank, ball, 5-rank, ball, 0)
			}
		}
		return errors.Join(err, collectives.Barrier(ctx, world))
	}
}

func TestPlantedCauses(t *testing.T) {
	for _, c := range []struct {
		name  string
		body  jobtest.Body
		last  wire // the last node's, if it is slow
		cause profile.Cause
		lines []string
		ranks []int
		words string
	}{
		{name: "balanced", body: steps(rankTakes(0, 1)), words: "no cause of lost time stands out"},
		{name: "balanced with jitter", body: steps(func(rank, step int) float64 { return 1 + float64((rank*7+step*3)%10)/100 }), words: "no cause"},
		{
			name: "slow rank", body: steps(rankTakes(3, 1.6)), cause: profile.SlowRank, lines: []string{"sum"}, ranks: []int{3},
			words: "for rank 3, which computes 1.6 times as long as the others",
		},
		{
			name: "uneven work", body: steps(func(rank, _ int) float64 { return float64(1 + (rank+3)%size) }),
			cause: profile.UnevenWork, lines: []string{"sum"}, ranks: []int{2}, words: "computes 6.0 times as long as rank 3",
		},
		{
			name: "uneven work in turn", body: steps(func(rank, step int) float64 {
				return rankTakes(step%size, 3)(rank, step) * rankTakes(2, 1.05)(rank, step)
			}),
			cause: profile.UnevenWork, lines: []string{"sum"}, ranks: []int{2}, words: "late in turn",
		},
		{
			name: "tiny messages", body: stream(2000, 6), cause: profile.TinyMessages, lines: []string{"send", "recv"}, ranks: []int{1, 4},
			words: "from rank 1 to rank 4: 2000 messages of 8 bytes",
		},
		{
			name: "huge message", body: stream(1, 8<<20), cause: profile.LargeMessages, lines: []string{"send", "recv"}, ranks: []int{1, 4},
			words: "from rank 1 to rank 4: 1 message of 8 MiB",
		},
		{
			name: "distant link", body: volley(8), last: wire{latency: 10 * time.Millisecond, rate: 1 << 30},
			cause: profile.SlowLink, lines: []string{"volley"}, ranks: []int{1, 4}, words: "a round trip takes",
		},
		{
			name: "narrow link", body: volley(100 << 10), last: wire{latency: 25 * time.Microsecond, rate: 5 << 20},
			cause: profile.SlowLink, lines: []string{"volley"}, ranks: []int{1, 4}, words: "data moves at",
		},
	} {
		for _, nodes := range []int{1, 3} {
			t.Run(fmt.Sprintf("%s on %d", c.name, nodes), func(t *testing.T) {
				read := profiled(t)
				wires := slices.Repeat([]wire{fastWire}, nodes)
				if c.cause == profile.SlowLink {
					wires[nodes-1] = c.last
				}
				// One process has a link only if its ranks talk through NATS.
				synctest.Test(t, func(t *testing.T) { runWired(t, wires, nodes == 1 && c.cause == profile.SlowLink, size, c.body) })

				r := read()
				t.Logf("\n%s", r.Text())
				if !strings.Contains(r.Verdict, c.words) {
					t.Errorf("the verdict lacks %q", c.words)
				}
				for _, name := range c.lines {
					if !strings.Contains(r.Verdict, "("+marked(name)+")") {
						t.Errorf("the verdict lacks the line %s", marked(name))
					}
				}
				if c.cause == "" && len(r.Findings) == 0 {
					return
				}
				if len(r.Findings) != 1 || r.Findings[0].Cause != c.cause || !slices.Equal(slices.Sorted(slices.Values(r.Findings[0].Ranks)), c.ranks) {
					t.Errorf("got %+v, want only %q of ranks %v", r.Findings, c.cause, c.ranks)
				}
			})
		}
	}
}

func near(got, want float64) bool { return math.Abs(got-want) <= 0.02*want+0.001 }

// Over slow links a late rank and the way from it both take time, and each is given its own. Six nodes
// make a tree, in which most hear of the late rank at second hand.
func TestWaitingIsToldFromMoving(t *testing.T) {
	for _, nodes := range []int{2, 3, 6} {
		t.Run(fmt.Sprint(nodes), func(t *testing.T) {
			read := profiled(t)
			wires := slices.Repeat([]wire{{latency: 50 * time.Millisecond, rate: 1 << 30}}, nodes)
			synctest.Test(t, func(t *testing.T) {
				runWired(t, wires, false, size, func(ctx context.Context, world *topology.Comm) error {
					for range 3 { // the links are made, and their clocks compared
						if err := errors.Join(topology.SendRecv(ctx, world, 5-world.Rank(), []int{0}, 5-world.Rank(), []int{0}, 0), collectives.Barrier(ctx, world)); err != nil {
							return err
						}
					}
					sleepUntil := func(seconds int) {
						time.Sleep(time.Until(time.Now().Truncate(time.Minute).Add(time.Duration(seconds) * time.Second)))
					}
					var err error
					switch sleepUntil(20); world.Rank() {
					case 0:
						_, _, err = topology.Recv[int](mark(ctx, "recv"), world, topology.AnySource, 1)
					case 5:
						sleepUntil(21)
						err = topology.Send(ctx, world, 0, 1, 7)
					}
					if sleepUntil(30); world.Rank() == 5 {
						sleepUntil(32)
					}
					return errors.Join(err, collectives.Barrier(mark(ctx, "barrier"), world))
				})
			})
			r := read()
			if l := lineAt(t, r, "recv"); !near(l.Waiting, 1) || !near(l.Moving, 0.1) || l.Late[0].Rank != 5 {
				t.Errorf("got %+v, want 1s of waiting for rank 5, and 0.1s of moving", l)
			}
			if l := lineAt(t, r, "barrier"); !near(l.Waiting, 10) || l.Moving < 0.3 || l.Late[0].Rank != 5 || !near(l.Late[0].Seconds, 10) {
				t.Errorf("got %+v, want 10s of waiting for rank 5, and moving", l)
			}
		})
	}
}

// In a ring each rank waits for the one before it, and only one of them is to blame.
func TestLatenessThatIsPassedOnIsTracedBack(t *testing.T) {
	read := profiled(t)
	synctest.Test(t, func(t *testing.T) {
		runWired(t, []wire{fastWire, fastWire}, false, size, func(ctx context.Context, world *topology.Comm) (err error) {
			rank := world.Rank()
			for step := 0; step < 40 && err == nil; step++ {
				time.Sleep(time.Duration(rankTakes(4, 2)(rank, step)) * time.Second)
				err = topology.SendRecv(mark(ctx, "ring"), world, (rank+1)%size, []int{0}, (rank+size-1)%size, []int{0}, 0)
			}
			return err
		})
	})
	if r := read(); !strings.Contains(r.Verdict, "mostly in sendrecv ("+marked("ring")+"), for rank 4, which computes 2.0 times") {
		t.Errorf("got %s", r.Text())
	}
}

// A token on slow links spends a sixth of its time on the way to each rank.
func TestACauseThatRanksShareInTurnIsFound(t *testing.T) {
	read := profiled(t)
	synctest.Test(t, func(t *testing.T) {
		wires := slices.Repeat([]wire{{latency: 5 * time.Millisecond, rate: 1 << 30}}, size)
		runWired(t, wires, false, size, func(ctx context.Context, world *topology.Comm) (err error) {
			rank := world.Rank()
			for hop := 0; hop < 20*size && err == nil; hop++ {
				if hop%size == rank {
					err = topology.Send(ctx, world, (rank+1)%size, 0, hop)
				} else if (hop+1)%size == rank {
					_, _, err = topology.Recv[int](ctx, world, hop%size, 0)
				}
			}
			return err
		})
	})
	if r := read(); len(r.Findings) != 1 || r.Findings[0].Cause != profile.SlowLink {
		t.Errorf("got %s", r.Text())
	}
}

func TestRanksThatReturnEarlyWaitForTheLast(t *testing.T) {
	read := profiled(t)
	synctest.Test(t, func(t *testing.T) {
		runWired(t, []wire{fastWire}, false, 4, func(_ context.Context, world *topology.Comm) error {
			time.Sleep(time.Duration(rankTakes(2, 3)(world.Rank(), 0)) * time.Second)
			return nil
		})
	})
	const want = "50% of the time is waiting, mostly at the end of the job, for rank 2, which computes 3.0 times as long as the others"
	if r := read(); r.Verdict != want {
		t.Errorf("got %s", r.Text())
	}
}
