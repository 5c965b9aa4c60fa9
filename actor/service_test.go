package actor_test

import (
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/micro"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/deploy/natsserver"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
)

func plainClient(s *stage, url string) *nats.Conn {
	conn, err := nats.Connect(url, nats.Timeout(20*time.Second))
	s.ok(err)
	s.Cleanup(conn.Close)
	return conn
}

func (s *tenant) Length(_ context.Context, data []byte) (int, error) { return len(data), nil }

// The calls are in MessagePack, since so much JSON takes twenty seconds under the race detector.
func TestABlockedRankShutsOutNoOther(t *testing.T) {
	for name, c := range map[string]struct {
		hosts, calls, size, taken int
		length                    string // the size, in MessagePack
	}{
		"calls":              {1, 10_100, 1, 10_000, "\x01"},
		"bytes":              {1, 80, 500_000, 67, "\xce\x00\x07\xa1\x20"},
		"bytes through both": {2, 80, 500_000, 67, "\xce\x00\x07\xa1\x20"},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFleet(t, c.hosts, 2)
			f.ok(actor.Tell(f.ctx, f.joinAll(c.hosts)[0].Rank(0), (*tenant).Hold, 0))
			<-f.entered
			conn, request := plainClient(f.stage, f.cluster.URL()), f.outsider()
			replies, err := conn.SubscribeSync("replies")
			f.ok(err)
			call := &nats.Msg{Subject: "troupe.to.tenants.0.Length", Reply: "replies", Header: nats.Header{"Content-Type": {"application/msgpack"}}}
			call.Data = append(binary.BigEndian.AppendUint32([]byte{0xc6}, uint32(c.size)), make([]byte, c.size)...)
			for range c.calls {
				f.ok(conn.PublishMsg(call))
			}
			expect := func(count int, code string) {
				for range count {
					m, err := replies.NextMsgWithContext(f.ctx)
					f.ok(err)
					equal(f.stage, []string{m.Header.Get(micro.ErrorCodeHeader)}, code)
				}
			}
			expect(c.calls-c.taken, "503")
			for _, rank := range []string{"1", "any", "any", "any"} {
				equal(f.stage, []string{request("tenants."+rank+".Double", "2", "")}, "4")
			}
			f.gate <- struct{}{}
			expect(c.taken, "")
			length := request("tenants.0.Length", string(call.Data), "application/msgpack")
			equal(f.stage, []string{length}, c.length)
		})
	}
}

// A stalled connection is to the server what a stopped process is.
func TestAStoppedHostLeavesTheQueueGroup(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	f := fleetOf(t, 4)
	server, err := natsserver.Start(natsserver.Config{Listen: "127.0.0.1:0", Logger: slog.New(slog.DiscardHandler)})
	f.ok(err)
	t.Cleanup(func() { f.ok(server.Close()) })
	proxy := natstest.NewProxy(t, strings.TrimPrefix(server.URL(), "nats://"))
	var pool *actor.Pool[*tenant]
	for i, url := range []string{proxy.ClientURL(), server.URL()} {
		cfg := natsbus.Config{Node: fmt.Sprint("node", i), DeadAfter: 5 * time.Second, Logger: slog.New(slog.DiscardHandler)}
		sys, err := actor.Start(f.ctx, plainClient(f.stage, url), cfg)
		f.ok(err)
		t.Cleanup(func() { _ = sys.Shutdown(t.Context()) }) // which has ended, so it waits for no lost host
		pool, err = actor.SpawnPool(f.ctx, sys, f.size, f.create, actor.Name("tenants"))
		f.ok(err)
	}
	f.ok(pool.WaitHosts(f.ctx, 2))
	conn := plainClient(f.stage, server.URL())
	proxy.Stall()
	defer proxy.Cut()

	// Short of the three pings of 10 s that a route gets.
	window, cancel := context.WithTimeout(f.ctx, 28*time.Second)
	defer cancel()
	for answered := 0; answered < 30; answered++ {
		call, cancel := context.WithTimeout(window, time.Second)
		reply, err := conn.RequestWithContext(call, "troupe.to.tenants.any.Double", []byte("2"))
		cancel()
		f.ok(window.Err())
		if err != nil || string(reply.Data) != "4" {
			answered = -1
		}
	}
}

type doubler interface {
	Double(context.Context, int) (int, error)
}

func TestExposeLimitsPlainClients(t *testing.T) {
	inFleets(t, 2, 2, func(f *fleet) {
		pools := f.joinAll(2, actor.Expose(doubler.Double), actor.Expose((*tenant).Where, (*tenant).Double))
		_, err := actor.SpawnPool(f.ctx, f.cluster.System(0), 1, f.create, actor.Name("private"), actor.Expose())
		f.ok(err)
		request := f.outsider()
		for subject, want := range map[string]string{
			"tenants.0.Double": "0", "tenants.1.Where": `"Rank":1`, "private.0.Double": "404 ",
			"tenants.0.Note": `exposes no method "Note"`, "tenants.1.Note": "404 ",
		} {
			if got := request(subject, "", ""); !strings.Contains(got, want) || want == "0" && got != want {
				f.Errorf("%s: got %q, want %q", subject, got, want)
			}
		}
		equal(f.stage, f.ranOn(0))
		f.ok(actor.Do(f.ctx, pools[0].Rank(1), (*tenant).Note, 1))
	})
}

func TestExposeTakesOnlyTheActorsMethods(t *testing.T) {
	f := newFleet(t, 1, 1)
	var unset func(*tenant, context.Context, int) error
	for _, wrong := range []any{
		nil, "Double", func() {}, unset, new(tenant).Double, (*probe).Note, (*tenant).MarshalBinary,
		func(*tenant, context.Context, int) error { return nil },
	} {
		_, err := actor.SpawnPool(f.ctx, f.cluster.System(0), 1, f.create, actor.Name("tenants"), actor.Expose(wrong))
		f.fails(err, actor.ErrNotMethod, "expose")
	}
}

type shortfall struct{ Missing int }

func (e *shortfall) Error() string { return fmt.Sprint(e.Missing, " short") }

type frozen string

func (e frozen) Error() string { return "frozen" }

func init() {
	actor.RegisterError[*shortfall]("test.shortfall")
	actor.RegisterError[frozen]("test.frozen")
}

// A till fails with the code that it is sent, or panics at 0.
type till struct{}

func newTill(context.Context) (till, error) { return till{}, nil }

func (till) Pay(_ context.Context, code int) error {
	if code == 0 {
		panic("no code")
	}
	return fmt.Errorf("pay: %w", actor.WithCode(errors.Join(&shortfall{code}, frozen("by court"), &shortfall{-1}), code))
}

func (till) Forward(ctx context.Context, to actor.Ref[till]) error {
	return fmt.Errorf("forward: %w", actor.Do(ctx, to, till.Pay, 402))
}

func TestRepliesHaveAMethodsCodeAndSayWhetherItRan(t *testing.T) {
	inFleets(t, 2, 2, func(f *fleet) {
		for node := range 2 {
			pool, err := actor.SpawnPool(f.ctx, f.cluster.System(node), 2, newTill, actor.Name("tills"))
			f.ok(err)
			f.ok(pool.WaitHosts(f.ctx, node+1))
		}
		conn := plainClient(f.stage, f.cluster.URL())
		for body, want := range map[string]string{"402": "402 yes", "503": "503 yes", "0": "500 maybe", "x": "400 no"} {
			for rank := range 2 {
				reply, err := conn.RequestWithContext(f.ctx, fmt.Sprintf("troupe.to.tills.%d.Pay", rank), []byte(body))
				f.ok(err)
				equal(f.stage, []string{reply.Header.Get(micro.ErrorCodeHeader) + " " + reply.Header.Get("Troupe-Ran")}, want)
			}
		}
		f.ok(actor.WithCode(nil, 402))
	})
}

func TestRegisteredErrorsKeepTheirType(t *testing.T) {
	inLayouts(t, func(s *stage) {
		near, err := actor.Spawn(s.ctx, s.caller, newTill)
		s.ok(err)
		far, err := actor.Spawn(s.ctx, s.host, newTill)
		s.ok(err)
		err = actor.Do(s.ctx, seenFrom(s, s.caller, far), till.Forward, near) // there and back
		s.fails(err, "forward: pay: 402 short")
		short, _ := errors.AsType[*shortfall](err)
		why, _ := errors.AsType[frozen](err)
		if _, other := errors.AsType[*os.PathError](err); short == nil || short.Missing != 402 || why != "by court" || other {
			s.Errorf("found %v and %q", short, string(why))
		}
	})
}

func TestRegisterErrorRefusesWhatCannotWork(t *testing.T) {
	actor.RegisterError[frozen]("test.frozen")
	for want, register := range map[string]func(){
		`registered as "test.frozen"`:    func() { actor.RegisterError[frozen]("other") },
		`registered as "test.shortfall"`: func() { actor.RegisterError[overdrawn]("test.shortfall") },
		"interface":                      func() { actor.RegisterError[error]("any") },
		"empty":                          func() { actor.RegisterError[frozen]("") },
		"secret":                         func() { actor.RegisterError[opaque]("opaque") },
	} {
		func() {
			defer func() {
				if got := fmt.Sprint(recover()); !strings.Contains(got, want) {
					t.Errorf("got %q, want %q in it", got, want)
				}
			}()
			register()
		}()
	}
}

type opaque struct{ secret string }

func (e opaque) Error() string { return e.secret }

type overdrawn struct{}

func (overdrawn) Error() string { return "overdrawn" }

func TestAPoolAnswersDiscovery(t *testing.T) {
	f := newFleet(t, 1, 2)
	pool, err := actor.SpawnPool(f.ctx, f.cluster.System(0), 2, f.create, actor.Name("eu.tenants"), actor.Expose((*tenant).Where, (*tenant).Double))
	f.ok(err)
	conn, request := plainClient(f.stage, f.cluster.URL()), f.outsider()
	discover := func(subject string, answer any) {
		reply, err := conn.RequestWithContext(f.ctx, "$SRV."+subject, nil)
		f.ok(err)
		f.ok(json.Unmarshal(reply.Data, answer))
	}
	for _, body := range []string{"1", "2", "-1"} {
		request("eu%2Etenants.any.Double", body, "")
	}
	var ping micro.Ping
	var info micro.Info
	var stats micro.Stats
	discover("PING", &ping)
	discover("INFO.eu_tenants", &info)
	discover("STATS.eu_tenants."+ping.ID, &stats)
	equal(f.stage, []string{ping.Type, info.Type, stats.Type}, micro.PingResponseType, micro.InfoResponseType, micro.StatsResponseType)
	equal(f.stage, []string{ping.Metadata["troupe.node"], ping.Metadata["troupe.size"]}, "node0", "2")
	equal(f.stage, []int{len(info.Endpoints), stats.Endpoints[0].NumRequests, stats.Endpoints[0].NumErrors, stats.Endpoints[1].NumRequests}, 2, 3, 1, 0)
	equal(f.stage, []string{info.Endpoints[0].Subject, stats.Endpoints[0].LastError}, "troupe.to.eu%2Etenants.any.Double", "code 500")

	f.ok(pool.Stop(f.ctx))
	natstest.Eventually(t, "the service to go", func() bool {
		_, err := conn.Request("$SRV.PING", nil, time.Second)
		return errors.Is(err, nats.ErrNoResponders)
	})
}

func TestTheNATSCommandListsCallsAndReads(t *testing.T) {
	program, err := exec.LookPath("nats")
	if err != nil {
		t.Skip("the nats command is not installed: go install github.com/nats-io/natscli/nats")
	}
	f, home := newFleet(t, 2, 4), t.TempDir()
	f.joinAll(2)
	run := func(want string, args ...string) {
		cmd := exec.CommandContext(f.ctx, program, append([]string{"--no-context", "--server", f.cluster.URL()}, args...)...)
		cmd.Env = []string{"HOME=" + home}
		out, err := cmd.CombinedOutput()
		if t.Logf("nats %s\n%s", strings.Join(args, " "), out); err != nil || !strings.Contains(string(out), want) {
			t.Errorf("got the error %v, and want %q in the output", err, want)
		}
	}
	run("42", "request", "--raw", "troupe.to.tenants.any.Double", "21")
	run("tenants", "micro", "ls")
	run("troupe.to.tenants.any.Double", "micro", "info", "tenants")
	run("Double", "micro", "stats", "tenants")

	read := make(chan struct{})
	go func() {
		defer close(read)
		run(`{"Missing":7}`, "subscribe", "--raw", "--count", "1", "troupe.topic.news")
	}()
	for news := actor.NewTopic[shortfall](f.cluster.System(0), "news"); ; {
		if err := actor.Publish(f.ctx, news, shortfall{7}); err != nil {
			<-read
			t.Fatal(err)
		}
		select {
		case <-read:
			return
		case <-time.After(20 * time.Millisecond): // it may not have subscribed yet
		}
	}
}
