package troupetest_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/goleak"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded/troupetest"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestLayouts(t *testing.T) {
	var seen []string
	troupetest.Run(t, 6, func(ctx context.Context, world *topology.Comm) error {
		if world.Rank() == 0 {
			layout := fmt.Sprint(actor.SystemOf(ctx).Bus().Config().ViaNATS, " ")
			for rank := range world.Size() {
				layout += strings.TrimPrefix(world.Node(rank), "node")
			}
			for _, path := range actor.SystemOf(ctx).Bus().Stats().Paths {
				if path.Direct {
					layout += " direct"
				}
			}
			seen = append(seen, layout)
		}
		return nil
	})
	if want := []string{"false 000000", "true 000000", "false 011201", "false 011201 direct direct"}; !slices.Equal(seen, want) {
		t.Errorf("got %q, want %q", seen, want)
	}
}

// A failing test can only be watched from outside, so this one runs itself in another process.
func TestErrorsAndStallsFailEveryLayout(t *testing.T) {
	if os.Getenv("MEANT_TO_FAIL") != "" {
		troupetest.Run(t, 3, func(_ context.Context, world *topology.Comm) error {
			return []error{nil, nil, errors.New("no luck")}[world.Rank()]
		})
		troupetest.Run(t, 2, func(ctx context.Context, world *topology.Comm) error {
			_, _, err := topology.Recv[int](ctx, world, 1-world.Rank(), 0)
			return err
		}, topology.FailOnStall(50*time.Millisecond))
		return
	}
	t.Parallel()
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+t.Name()+"$", "-test.timeout=40s")
	cmd.Env = append(os.Environ(), "MEANT_TO_FAIL=1")
	out, _ := cmd.CombinedOutput()
	for want, n := range map[string]int{"    --- FAIL": 6, "no luck": 3, topology.ErrStalled.Error(): 3} {
		if strings.Count(string(out), want) < n {
			t.Errorf("want %d of %q in:\n%s", n, want, out)
		}
	}
}

func TestCutDropsTrafficBothWaysUntilHealed(t *testing.T) {
	c := troupetest.NewCluster(t, 1)
	node := c.System(0).Bus().Conn()
	other, err := nats.Connect(c.URL())
	if err != nil {
		t.Fatal(err)
	}
	defer other.Close()
	atOther, errOther := other.SubscribeSync("from.node")
	atNode, errNode := node.SubscribeSync("from.other")
	exchange := func(text string) error {
		return errors.Join(node.Publish("from.node", []byte(text)), other.Publish("from.other", []byte(text)), other.Flush())
	}
	if err := errors.Join(errOther, errNode, other.Flush(), node.Flush()); err != nil {
		t.Fatal(err)
	}

	healFirst, healSecond := c.Cut(0), c.Cut(0)
	healFirst()
	healFirst()
	if err := exchange("lost"); err != nil {
		t.Fatal(err)
	}
	if err := node.FlushTimeout(20 * time.Millisecond); !errors.Is(err, nats.ErrTimeout) {
		t.Fatalf("a round trip through the cut gave %v", err)
	}
	back := node.StatusChanged(nats.CONNECTED)
	healSecond()
	<-back
	if err := errors.Join(node.Flush(), exchange("kept")); err != nil {
		t.Fatal(err)
	}
	for _, sub := range []*nats.Subscription{atOther, atNode} {
		if m, err := sub.NextMsg(time.Minute); err != nil || string(m.Data) != "kept" {
			t.Errorf("%s: got %v, %v", sub.Subject, m, err)
		}
	}
}

func TestCrashCancelsTheNodeAndIsNoticed(t *testing.T) {
	t.Parallel()
	c := troupetest.NewCluster(t, 2)
	var running, cancelled, returned sync.WaitGroup
	running.Add(2)
	cancelled.Add(2)
	stuck := make(chan struct{})
	errs := make([]error, 2)
	for node := range errs {
		returned.Go(func() {
			errs[node] = topology.Run(t.Context(), c.System(node), 2, func(ctx context.Context, _ *topology.Comm) error {
				running.Done()
				<-ctx.Done()
				cancelled.Done()
				<-stuck
				return ctx.Err()
			}, topology.Across("job", 2), topology.AsNode(node))
		})
	}
	running.Wait()
	c.Crash(1)
	c.Crash(1)
	cancelled.Wait()
	close(stuck)
	returned.Wait()
	if lost, ok := errors.AsType[*natsbus.LostError](errs[0]); !ok || lost.Node.Name != "node1" || lost.Reason != natsbus.Silent || errs[1] == nil {
		t.Errorf("the survivor got %v, and the victim %v", errs[0], errs[1])
	}
}

func TestClusterClosesThoughAMessageIsNeverAcknowledged(t *testing.T) {
	t.Parallel()
	c := troupetest.NewCluster(t, 2, func(cfg *natsbus.Config) { cfg.DeadAfter = time.Hour })
	gone := c.System(1).Bus().Self()
	if err := errors.Join(c.System(1).Shutdown(t.Context()), c.System(0).Bus().Link(gone).Post("nobody")); err != nil {
		t.Fatal(err)
	}
}
