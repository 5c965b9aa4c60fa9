package natsbus_test

import (
	"bytes"
	"context"
	"errors"
	"flag"
	"runtime"
	"runtime/pprof"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/internal/transport/frame"
	"github.com/troupe/troupe/natsbus"
)

var (
	hasty = natsbus.Config{DeadAfter: 300 * time.Millisecond}
	huge  = flag.Bool("huge", false, "send 1 GiB, and send beside 64 computing goroutines")
)

func TestALossOnOneSideBecomesALossOnTheOther(t *testing.T) {
	t.Parallel()
	s := natstest.Server(t)
	proxy := natstest.NewProxy(t, natstest.Addr(s))
	a, b := start(t, s, natsbus.Config{}), start(t, proxy, natsbus.Config{})
	watcher := start(t, s, hasty)
	old := exchange(t, watcher, b).Link
	l := watcher.Link(b.Self())
	defer l.Watch()()

	proxy.Cut()
	err := next(t, watcher.losses)
	wantLoss(t, err, b.Self(), natsbus.Silent)
	if !errors.Is(l.Err(), err) || !errors.Is(l.Post("box"), err) || !errors.Is(l.Send(t.Context(), "box"), err) {
		t.Errorf("the lost link reports %v", l.Err())
	}
	proxy.Heal()
	exchange(t, a, b)

	// The loss is reported before the fresh link's first message.
	if fresh := exchange(t, watcher, b).Link; fresh == old || len(b.losses) != 1 {
		t.Fatalf("the old link lives on, with %d losses", len(b.losses))
	}
	wantLoss(t, <-b.losses, watcher.Self(), natsbus.Dropped)
}

func TestANodeThatIsCutOffBlamesItself(t *testing.T) {
	t.Parallel()
	s := natstest.Server(t)
	proxy := natstest.NewProxy(t, natstest.Addr(s))
	a, b := start(t, proxy, hasty), start(t, s, natsbus.Config{})
	exchange(t, a, b)
	proxy.Stall()
	check(t, a.Link(b.Self()).Post("lost", make([]byte, 9<<20)))
	wantLoss(t, a.Link(b.Self()).Send(t.Context(), "lost"), b.Self(), natsbus.CutOff)
	wantLoss(t, next(t, a.losses), b.Self(), natsbus.CutOff)
	wantLoss(t, next(t, a.losses), a.Self(), natsbus.CutOff)
	proxy.Heal()
	wantLoss(t, next(t, b.losses), a.Self(), natsbus.Dropped)
	exchange(t, a, b)
}

func TestAClosedConnectionEndsTheBus(t *testing.T) {
	s := natstest.Server(t)
	for _, end := range []func(*nats.Conn){(*nats.Conn).Close, func(nc *nats.Conn) { check(t, nc.Drain()) }} {
		a := start(t, s, natsbus.Config{})
		end(a.Conn())
		err := next(t, a.losses)
		wantLoss(t, err, a.Self(), natsbus.CutOff)
		if !errors.Is(err, natsbus.ErrClosed) || !errors.Is(a.Link(a.Self()).Post("box"), natsbus.ErrClosed) {
			t.Errorf("got %v", err)
		}
		check(t, a.Close(t.Context()))
	}
}

func TestCloseDeliversFirstAndLeavesTheConnectionAsItWas(t *testing.T) {
	s := natstest.Server(t)
	a, b := start(t, s, natsbus.Config{}), start(t, s, natsbus.Config{})
	must(a.Subscribe("topic", func(natsbus.Node, []byte) {}))
	l := a.Link(b.Self())
	check(t, l.Post("box", make([]byte, 10<<20)))
	check(t, a.Close(t.Context()))
	check(t, a.Close(t.Context()))
	wantLoss(t, next(t, b.losses), a.Self(), natsbus.Left)
	if len(b.messages) != 1 {
		t.Error("the message did not arrive before the goodbye")
	}
	_, listenErr := a.Listen("x", a)
	_, subscribeErr := a.Subscribe("x", func(natsbus.Node, []byte) {})
	_, decideErr := a.Decide(t.Context(), "x", nil)
	for i, err := range []error{next(t, a.losses), next(t, a.losses), l.Err(), l.Post("box"), a.Announce("x", nil), listenErr, subscribeErr, decideErr} {
		if !errors.Is(err, natsbus.ErrClosed) {
			t.Errorf("error %d is %v", i, err)
		}
	}
	check(t, a.Conn().Flush())
	if n := a.Conn().NumSubscriptions(); n != 0 {
		t.Errorf("%d subscriptions are left", n)
	}
}

func TestANodeThatLeftIsForgotten(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		leave func(*node)
		busy  bool
		why   natsbus.Reason
	}{
		"closed":           {func(n *node) { check(t, n.Close(t.Context())) }, false, natsbus.Left},
		"killed when busy": {func(n *node) { n.Conn().Close() }, true, natsbus.Silent},
		"killed when idle": {func(n *node) { n.Conn().Close() }, false, natsbus.Silent},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := natstest.Server(t)
			a, b := start(t, s, hasty), start(t, s, natsbus.Config{Node: "worker"})
			exchange(t, a, b)
			exchange(t, b, a)
			link := weak.Make(a.Link(b.Self()))
			c.leave(b)
			if c.busy {
				// Each of these draws a "no responders" from the server.
				check(t, a.Link(b.Self()).Request("box", "back", make([]byte, 4<<20)))
			}
			wantLoss(t, next(t, a.losses), b.Self(), c.why)
			natstest.Eventually(t, "the link to be freed", func() bool {
				runtime.GC()
				return link.Value() == nil
			})
			natstest.Eventually(t, "the retries to end", func() bool {
				before := a.Conn().Stats().OutMsgs
				time.Sleep(hasty.DeadAfter / 2)
				return a.Conn().Stats().OutMsgs == before
			})
			if len(a.messages) != 0 || a.logged("WARN") {
				t.Error("the server's answers were taken for messages")
			}
			exchange(t, a, start(t, s, natsbus.Config{Node: "worker"}))
		})
	}
}

func TestNodesOfOneNameKeepApart(t *testing.T) {
	s := natstest.Server(t)
	twin := natsbus.Config{Node: "twin"}
	a, b, c, d := start(t, s, twin), start(t, s, twin), start(t, s, natsbus.Config{}), start(t, s, natsbus.Config{})
	for _, pair := range [][2]*node{{a, c}, {b, c}, {c, a}, {c, b}, {a, b}, {b, a}} {
		exchange(t, pair[0], pair[1])
	}
	check(t, a.Close(t.Context()))
	wantLoss(t, next(t, c.losses), a.Self(), natsbus.Left)
	exchange(t, c, b)
	if len(a.messages)+len(b.messages)+len(c.losses) != 0 || c.Self().Name == d.Self().Name {
		t.Error("the nodes were confused")
	}
}

func TestBusyNodesAreNotTakenForLost(t *testing.T) {
	if !*huge {
		sendWhileComputing(t, testkit.Size(4<<20, 32<<20), 4, 2*time.Second)
		return
	}
	t.Run("1GiB", func(t *testing.T) { sendWhileComputing(t, 1<<30, 0, time.Second) })
	t.Run("64 goroutines", func(t *testing.T) { sendWhileComputing(t, 16<<20, 64, 10*time.Second) })
}

func sendWhileComputing(t *testing.T, size, workers int, deadAfter time.Duration) {
	cfg := natsbus.Config{DeadAfter: deadAfter}
	s := natstest.Server(t)
	a, b := start(t, s, cfg), start(t, s, cfg)
	defer a.Link(b.Self()).Watch()()
	defer b.Link(a.Self()).Watch()()

	var stop atomic.Bool
	var computing sync.WaitGroup
	for range workers {
		computing.Go(func() {
			for !stop.Load() {
				continue
			}
		})
	}
	defer computing.Wait()
	defer stop.Store(true)

	data := bytes.Repeat([]byte("01234567"), size/8)
	check(t, a.Link(b.Self()).Send(t.Context(), "box", data))
	select {
	case m := <-b.messages:
		if !bytes.Equal(m.Data, data) {
			t.Error("the message is damaged")
		}
	case err := <-a.losses:
		t.Error(err)
	case err := <-b.losses:
		t.Error(err)
	}
}

func TestAnotherVersionIsReported(t *testing.T) {
	s := natstest.Server(t)
	a, future := start(t, s, natsbus.Config{}), natstest.Connect(t, s)
	heard := make(chan struct{}, 1)
	must(a.Subscribe("job", func(natsbus.Node, []byte) { heard <- struct{}{} }))
	check(t, a.Announce("job", nil))
	next(t, heard)

	answers := must(future.SubscribeSync("troupe.node.future~0000000000000007.>"))
	hello := frame.Append(nil, &frame.Header{Kind: frame.Announce, Node: 7}, "future")
	hello[0]++
	check(t, future.Publish("troupe.all.job", []byte("not a frame")))
	check(t, future.Publish("troupe.all.job", hello))
	wantLoss(t, next(t, a.losses), natsbus.Node{Name: "future", ID: 7}, natsbus.Incompatible)
	var answer frame.Frame
	check(t, answer.Decode(must(answers.NextMsgWithContext(within(t, time.Minute))).Data))
	if answer.Kind != frame.Refuse || !a.logged("incompatible version") || !a.logged("not troupe's") || len(heard) != 0 {
		t.Errorf("answered %+v", answer)
	}
}

func TestTheBusKeepsNoLabelOfItsCaller(t *testing.T) {
	nc := natstest.Connect(t, natstest.Server(t, natstest.JetStream(t)))
	pprof.Do(t.Context(), pprof.Labels("caller", "a rank"), func(ctx context.Context) {
		b := open(t, nc, natsbus.Config{})
		must(b.Subscribe("topic", func(natsbus.Node, []byte) {}))
		must(b.Decide(ctx, "key", nil))
	})
	var profile strings.Builder
	check(t, pprof.Lookup("goroutine").WriteTo(&profile, 1))
	if strings.Contains(profile.String(), "a rank") {
		t.Error(profile.String())
	}
}
