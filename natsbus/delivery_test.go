package natsbus_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
	"unsafe"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
)

func TestMessagesOfEverySizeArriveWholeAndInOrder(t *testing.T) {
	large := testkit.Size(64<<10, 1<<20)
	noise := make([]byte, 3*large)
	must(rand.NewChaCha8([32]byte{}).Read(noise))
	sizes := []int{0, 1, 254, 255, 256, 1023, 1024, 4031, 4032, 4033, 8192, 8193, 32695, 32696, 32697, 3, large, 3 * large, 0}
	for name, payload := range map[string]int32{"default": 0, "4KiB": 4096, "512B": 512} {
		t.Run(name, func(t *testing.T) {
			s := natstest.Server(t, natstest.MaxPayload(payload))
			a, b := start(t, s, natsbus.Config{}), start(t, s, natsbus.Config{})
			mailboxes := []string{"x.1", "x.1", "x.1", "y"}
			for _, to := range []*node{b, a} {
				for i, n := range sizes {
					check(t, a.Link(to.Self()).Request(mailboxes[i%4], "back", noise[:n/3], nil, noise[n/3:n]))
				}
				for i, n := range sizes {
					m := next(t, to.messages)
					if !bytes.Equal(m.Data, noise[:n]) || m.Mailbox != mailboxes[i%4] || m.Link != to.Link(a.Self()) {
						t.Fatalf("message %d has %d bytes for %q, want %d", i, len(m.Data), m.Mailbox, n)
					}
					if n >= 1024 && uintptr(unsafe.Pointer(&m.Data[0]))%8 != 0 {
						t.Errorf("the message of %d bytes is misaligned", n)
					}
					clear(m.Data[:cap(m.Data)]) // it is ours, and must not reach into the next
				}
			}
			check(t, a.Close(within(t, time.Minute)))
			wantLoss(t, next(t, b.losses), a.Self(), natsbus.Left)
		})
	}
}

// numbered returns a message that starts with i. Now and then it is long enough to need several frames.
func numbered(i int) []byte {
	b := binary.LittleEndian.AppendUint64(nil, uint64(i))
	if i%500 == 0 {
		b = append(b, bytes.Repeat(b, 2500)...)
	}
	return b
}

// count has b check that the messages for the root "count" are numbered(0), numbered(1) and so on.
func count(t *testing.T, b *node) *atomic.Int64 {
	var seen atomic.Int64
	must(b.Listen("count", receiver(func(m natsbus.Message) {
		if i := seen.Add(1) - 1; !bytes.Equal(m.Data, numbered(int(i))) && !t.Failed() {
			t.Errorf("message %d is %x", i, m.Data[:8])
		}
		m.Recycle()
	})))
	return &seen
}

func TestNothingIsLostRepeatedOrReorderedAcrossDisconnects(t *testing.T) {
	const rounds = 20
	each := testkit.Size(2000, 50_000)
	// The nodes keep landing on different servers of a cluster.
	servers := natstest.Cluster(t, 3, natstest.MaxPayload(4096))
	proxies := []*natstest.Proxy{natstest.NewProxy(t, natstest.Addr(servers[0])), natstest.NewProxy(t, natstest.Addr(servers[1]))}
	stay := nats.IgnoreDiscoveredServers()
	a, b := start(t, proxies[0], natsbus.Config{}, stay), start(t, proxies[1], natsbus.Config{}, stay)
	seen, l := count(t, b), a.Link(b.Self())
	for round := range rounds {
		for i := range each {
			check(t, l.Send(t.Context(), "count", numbered(round*each+i)))
		}
		natstest.Eventually(t, "the round to start", func() bool { return seen.Load() > int64(round*each) })
		proxies[round%2].Redirect(natstest.Addr(servers[round%3]))
		proxies[round%2].Drop()
	}
	check(t, a.Close(within(t, time.Minute)))
	natstest.Eventually(t, "the last message", func() bool { return seen.Load() == int64(rounds*each) })
	if n := a.Conn().Stats().Reconnects + b.Conn().Stats().Reconnects; n < rounds/4 {
		t.Errorf("only %d reconnects", n)
	}
}

func TestLinksOutliveARestartWithALowerMaxPayload(t *testing.T) {
	first := natstest.Server(t)
	proxy := natstest.NewProxy(t, natstest.Addr(first))
	a, b := start(t, proxy, natsbus.Config{}), start(t, proxy, natsbus.Config{})
	exchange(t, a, b)
	first.Shutdown()
	natstest.Eventually(t, "the sender to notice", a.Conn().IsReconnecting)
	seen := count(t, b)
	for i := range 2000 {
		check(t, a.Link(b.Self()).Request("count", "back", numbered(i)))
	}
	proxy.Redirect(natstest.Addr(natstest.Server(t, natstest.MaxPayload(4096))))
	natstest.Eventually(t, "the last message", func() bool { return seen.Load() == 2000 })
}

func TestASendersMemoryIsBoundedWhileItsPeerIsStalled(t *testing.T) {
	s := natstest.Server(t)
	proxy := natstest.NewProxy(t, natstest.Addr(s))
	a, b := start(t, s, natsbus.Config{}), start(t, proxy, natsbus.Config{})
	exchange(t, a, b)
	proxy.Stall()
	l, sent, data := a.Link(b.Self()), 0, make([]byte, 1<<20)
	for ; l.Send(within(t, 100*time.Millisecond), "box", data) == nil; sent++ {
		if sent > 8 {
			t.Fatal("Send took more than 8 MiB for a stalled peer")
		}
	}
	if err := l.Send(within(t, time.Millisecond), "box", data); sent == 8 && !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v", err)
	}
	proxy.Heal()
	check(t, l.Send(within(t, time.Minute), "last"))
	for m := next(t, b.messages); m.Mailbox != "last"; m = next(t, b.messages) {
		sent--
	}
	if sent > 0 || sent < -1 {
		t.Errorf("%d messages are missing", sent)
	}
}

func TestNothingWaitsForAStuckSocket(t *testing.T) {
	s := natstest.Server(t)
	proxy := natstest.NewProxy(t, natstest.Addr(s))
	a, b := start(t, proxy, natsbus.Config{}), start(t, s, natsbus.Config{})
	exchange(t, a, b)

	// The connection's owner fills the socket, and then holds the connection's lock.
	proxy.Stall()
	var owner sync.WaitGroup
	owner.Go(func() {
		for data := make([]byte, 1<<20); a.Link(a.Self()).Err() == nil; {
			if a.Conn().Publish("other", data) != nil {
				return
			}
		}
	})
	natstest.Eventually(t, "a write that is stuck", func() bool { return testkit.HasGoroutine("[IO wait", "natsWriter).flush") })

	done := make(chan error)
	go func() {
		l := a.Link(b.Self())
		stop, err := a.Subscribe("topic", func(natsbus.Node, []byte) {})
		stop()
		_, decideErr := a.Decide(within(t, 10*time.Millisecond), "key", nil)
		if err = errors.Join(err, l.Post("box", nil), l.Post("box", make([]byte, 1<<20)), a.Announce("topic", nil)); err != nil {
			t.Error(err)
		}
		if !errors.Is(decideErr, context.DeadlineExceeded) {
			t.Errorf("Decide: %v", decideErr)
		}
		done <- a.Close(within(t, 10*time.Millisecond))
	}()
	if err := next(t, done); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("Close: %v", err)
	}
	proxy.Cut()
	owner.Wait()
}

func TestAHundredNodesFloodOneWithoutASlowConsumer(t *testing.T) {
	senders := testkit.Size(10, 100)
	s := natstest.Server(t)
	proxy := natstest.NewProxy(t, natstest.Addr(s))
	sink := start(t, proxy, natsbus.Config{DeadAfter: time.Minute})
	nodes := make([]*node, senders)
	for i := range nodes {
		nodes[i] = start(t, s, natsbus.Config{DeadAfter: time.Minute})
		exchange(t, nodes[i], sink)
	}

	// Every sender uses all the window it has before the sink reads any of it.
	proxy.Stall()
	data := make([]byte, 1<<20)
	for _, n := range nodes {
		before := n.Conn().Stats().OutBytes
		check(t, n.Link(sink.Self()).Post("box", data))
		natstest.Eventually(t, "a sender's data", func() bool { return n.Conn().Stats().OutBytes > before+4<<10 })
	}
	for _, n := range nodes {
		check(t, n.Conn().FlushWithContext(within(t, time.Minute)))
	}
	proxy.Heal()
	for range senders {
		m := next(t, sink.messages)
		if len(m.Data) != len(data) {
			t.Fatalf("got %d bytes", len(m.Data))
		}
		m.Recycle()
	}
	stats := sink.Conn().Stats()
	if s.NumSlowConsumers() != 0 || sink.Conn().LastError() != nil || stats.Reconnects != 0 || stats.InBytes > uint64(senders+2)<<20 {
		t.Errorf("%d slow consumers, error %v, %+v", s.NumSlowConsumers(), sink.Conn().LastError(), stats)
	}
}

func TestASmallRoundTripAllocatesNoMoreThanNATS(t *testing.T) {
	if testkit.Race {
		t.Skip("the race detector makes pools forget")
	}
	s, data := natstest.Server(t), make([]byte, 8)
	bus := overBus(t, natstest.Connect(t, s), natstest.Connect(t, s), 1, false)
	bare := overNATS(t, natstest.Connect(t, s), natstest.Connect(t, s), 1)
	ours, theirs := testing.AllocsPerRun(1000, func() { bus(data) }), testing.AllocsPerRun(1000, func() { bare(data) })
	if ours > theirs {
		t.Errorf("%v allocations, and %v with bare nats.go", ours, theirs)
	}
}

func TestSubjectsShowMailboxesAndNothingElse(t *testing.T) {
	s := natstest.Server(t)
	cfg := natsbus.Config{Namespace: "my space.*", Node: strings.Repeat("é>", 85)}
	a, b, spy := start(t, s, cfg), start(t, s, cfg), natstest.Connect(t, s)
	sub := must(spy.SubscribeSync(a.Subject("job.>")))
	check(t, spy.Flush())
	check(t, a.Link(b.Self()).Request("job.1", "job.0", []byte("hello")))
	m := must(sub.NextMsgWithContext(within(t, time.Minute)))
	if !strings.HasPrefix(m.Subject, "my%20space%2E%2A.node.%C3%A9%3E") || !strings.HasSuffix(m.Subject, ".job.1") ||
		!strings.HasSuffix(m.Reply, ".job.0") || !bytes.HasSuffix(m.Data, []byte("hello")) {
		t.Errorf("saw %q on %s, reply to %s", m.Data, m.Subject, m.Reply)
	}
}

func TestHandlersTakeTheirRoots(t *testing.T) {
	a := start(t, natstest.Server(t), natsbus.Config{})
	mine := make(chan natsbus.Message, 1)
	stop := must(a.Listen("@x", receiver(func(m natsbus.Message) { mine <- m })))
	_, err := a.Listen("@x", a)
	wantText(t, err, "already")
	self := a.Link(a.Self())
	check(t, errors.Join(self.Post("@xy"), self.Post("@x.1")))
	got := []string{next(t, a.messages).Mailbox, next(t, mine).Mailbox}
	stop()
	check(t, self.Post("@x.2"))
	if got = append(got, next(t, a.messages).Mailbox); !slices.Equal(got, []string{"@xy", "@x.1", "@x.2"}) {
		t.Errorf("got %q", got)
	}
}

func TestAnnouncementsReachSubscribersOfTheirNamespace(t *testing.T) {
	s := natstest.Server(t, natstest.MaxPayload(4096))
	a, b, stranger := start(t, s, natsbus.Config{}), start(t, s, natsbus.Config{}), start(t, s, natsbus.Config{Namespace: "other"})
	hear := func(n *node) (chan string, func()) {
		c := make(chan string, 10)
		stop := must(n.Subscribe("job.x", func(from natsbus.Node, data []byte) { c <- from.Name + " " + string(data) }))
		check(t, n.Announce("job.x", []byte("here")))
		if got := next(t, c); got != n.Self().Name+" here" {
			t.Fatalf("%v heard %q first", n.Self(), got)
		}
		return c, stop
	}
	heard, stop := hear(a)
	hear(stranger)
	hear(b)
	if got := next(t, heard); got != b.Self().Name+" here" {
		t.Errorf("heard %q", got)
	}
	stop()
	natstest.Eventually(t, "the subscription to end", func() bool { return a.Conn().NumSubscriptions() == 1 })
	if err := a.Announce("job.x", make([]byte, 4096)); !errors.Is(err, natsbus.ErrTooLarge) {
		t.Errorf("got %v", err)
	}
}
