package embedded_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/internal/testing/testkit"
	"github.com/troupe/troupe/natsbus"
	"github.com/troupe/troupe/topology"
)

// These tests put nodes on servers that an operator runs.

func connect(t *testing.T, urls ...string) (nodes []*embedded.Node) {
	for _, url := range urls {
		nodes = append(nodes, start(t, embedded.Config{URL: url, Bus: natsbus.Config{Logger: slog.New(slog.DiscardHandler)}}))
	}
	return nodes
}

// runOn runs a job of one rank a node, and returns each node's error.
func runOn(t *testing.T, nodes []*embedded.Node, body func(context.Context, *topology.Comm) error, opts ...topology.Option) []error {
	errs := make([]error, len(nodes))
	var wg sync.WaitGroup
	for i, n := range nodes {
		opts := append([]topology.Option{topology.Across("job", len(nodes)), topology.AsNode(i)}, opts...)
		wg.Go(func() { errs[i] = topology.Run(t.Context(), n.System(), len(nodes), body, opts...) })
	}
	wg.Wait()
	return errs
}

// passAndAgree passes a message of many frames round the ranks, and then uses the arbiter.
func passAndAgree(ctx context.Context, world *topology.Comm) error {
	sent := strings.Repeat("troupe", 100_000)
	if err := topology.Send(ctx, world, (world.Rank()+1)%world.Size(), 0, sent); err != nil {
		return err
	}
	got, _, err := topology.Recv[string](ctx, world, topology.AnySource, 0)
	if err != nil {
		return err
	}
	if all, err := world.Agree(ctx, got == sent); !all {
		return fmt.Errorf("the ranks did not all get their message: %w", err)
	}
	return nil
}

func wantText(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got %v, want an error with %q", err, text)
	}
}

func TestAJobOutlivesAReloadWithoutItsUser(t *testing.T) {
	t.Parallel()
	const users = `authorization { users: [{user: other, password: x} %s] }`
	s, reload := natstest.Reloadable(t, fmt.Sprintf(users, ", {user: me, password: x}"))
	url := strings.Replace(s.ClientURL(), "//", "//me:x@", 1)
	nodes := connect(t, url, url)
	check(t, errors.Join(runOn(t, nodes, func(ctx context.Context, world *topology.Comm) error {
		if world.Rank() == 0 {
			accepted := func() uint64 {
				v, _ := s.Varz(nil) // cannot fail
				return v.TotalConnections
			}
			before := accepted()
			reload(fmt.Sprintf(users, ""))
			for accepted() < before+8 && !nodes[0].Conn().IsClosed() { // the client's default gives up at the second
				time.Sleep(time.Millisecond)
			}
			reload(fmt.Sprintf(users, ", {user: me, password: x}"))
		}
		return passAndAgree(ctx, world)
	})...))
}

func TestTooFewSubscriptionsAreNamed(t *testing.T) {
	t.Parallel()
	for limit := 1; ; limit++ {
		s := natstest.Server(t, natstest.Config(t, fmt.Sprint("max_subscriptions: ", limit)), natstest.JetStream(t))
		cfg := embedded.Config{URL: s.ClientURL(), Bus: natsbus.Config{DeadAfter: time.Second, Logger: slog.New(slog.DiscardHandler)}}
		if limit == 1 {
			_, err := embedded.Start(t.Context(), cfg)
			wantText(t, err, "max_subscriptions")
			continue
		}
		errs := runOn(t, []*embedded.Node{start(t, cfg), start(t, cfg)}, passAndAgree)
		if errors.Join(errs...) == nil {
			if limit > 5 {
				t.Errorf("a job needs %d subscriptions, which is more than the docs say", limit)
			}
			return
		}
		for _, err := range errs {
			wantText(t, err, "max_subscriptions")
		}
		if t.Failed() {
			t.Fatalf("that was with %d", limit)
		}
	}
}

// An account's limit is not in the greeting that a client gets before it logs in.
func TestAnAccountsSmallerPayloadIsKeptTo(t *testing.T) {
	t.Parallel()
	s := natstest.Server(t, natstest.Config(t, `accounts { A: {jetstream: enabled, limits: {max_payload: 4KB}, users: [{user: me, password: x}]} }`), natstest.JetStream(t))
	url := strings.Replace(s.ClientURL(), "//", "//me:x@", 1)
	check(t, errors.Join(runOn(t, connect(t, url, url), passAndAgree)...))
}

func TestSubscriptionsThatAReloadTakesAwayAreNamed(t *testing.T) {
	t.Parallel()
	const account = `accounts { A: {jetstream: enabled, limits: {max_subscriptions: %d}, users: [{user: me, password: x}]} }`
	s, reload := natstest.Reloadable(t, fmt.Sprintf(account, 100))
	log, logged := testkit.FirstWarning()
	n := start(t, embedded.Config{URL: strings.Replace(s.ClientURL(), "//", "//me:x@", 1), Bus: natsbus.Config{Logger: log}})
	_, err := spawnEchoes(t, n, nil)
	check(t, err)
	reload(fmt.Sprintf(account, 3))
	if line := <-logged; !strings.Contains(line, "maximum subscriptions") {
		t.Errorf("logged %s", line)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Second)
	defer cancel()
	if _, _, err := n.System().Bus().Load(ctx, "key"); err != nil && n.Conn().Stats().Reconnects > 0 { // its inbox may be among the three
		wantText(t, err, "max_subscriptions")
	}
}

type echo struct{ heard chan int }

func (*echo) Size(_ context.Context, data []byte) (int, error) { return len(data), nil }

func (e *echo) Hear(_ context.Context, n int) error {
	select {
	case e.heard <- n:
	default:
	}
	return nil
}

func (*echo) Sleep(_ context.Context, d time.Duration) (bool, error) {
	time.Sleep(d)
	return true, nil
}

func spawnEchoes(t *testing.T, n *embedded.Node, heard chan int) (*actor.Pool[*echo], error) {
	return actor.SpawnPool(t.Context(), n.System(), 2, func(context.Context) (*echo, error) { return &echo{heard}, nil }, actor.Name("echoes"))
}

func TestAPoolOutlivesALoweredPayload(t *testing.T) {
	t.Parallel()
	s, reload := natstest.Reloadable(t, "")
	nodes, heard := connect(t, s.ClientURL(), s.ClientURL()), make(chan int, 1)
	pool, err := spawnEchoes(t, nodes[0], heard)
	check(t, err)
	_, err = actor.Subscribe(t.Context(), actor.NewTopic[int](nodes[0].System(), "news"), pool.Rank(0), (*echo).Hear)
	check(t, err)
	first := nodes[0].Conn()
	reload("max_payload: 16KB")
	check(t, errors.Join(runOn(t, nodes, passAndAgree)...))
	if nodes[0].Conn() == first {
		t.Error("the server has not closed the connection, so this tests nothing")
	}

	client := natstest.Connect(t, s)
	natstest.Eventually(t, "the pool's subscriptions", func() bool {
		_, call := client.Request("troupe.to.echoes.0.Size", nil, time.Second)
		_, ping := client.Request("$SRV.PING.echoes", nil, time.Second)
		return errors.Join(call, ping, client.Publish("troupe.topic.news", []byte("1"))) == nil && len(heard) > 0
	})
	check(t, pool.Stop(t.Context()))
}

func TestAPoolSaysWhenItLacksSubscriptions(t *testing.T) {
	t.Parallel()
	s := natstest.Server(t, natstest.Config(t, "max_subscriptions: 8"), natstest.JetStream(t))
	node := connect(t, s.ClientURL())[0]
	for range 2 { // the server's second refusal looks just like the first
		_, err := spawnEchoes(t, node, nil)
		wantText(t, err, "max_subscriptions")
	}
}

func TestEachSubscriptionPastTheLimitIsRefusedUntilThereIsRoom(t *testing.T) {
	t.Parallel()
	const limit = 5 + 6 // as the docs count for a node with a pool
	s := natstest.Server(t, natstest.Config(t, fmt.Sprint("max_subscriptions: ", limit)), natstest.JetStream(t))
	node, heard := connect(t, s.ClientURL())[0], make(chan int, 1)
	pool, err := spawnEchoes(t, node, heard)
	check(t, err)
	subscribe := func(name string) (stop func(), err error) {
		return actor.Subscribe(t.Context(), actor.NewTopic[int](node.System(), name), pool.Rank(0), (*echo).Hear)
	}
	stop, err := subscribe("first")
	for i := 0; i < limit && err == nil; i++ {
		_, err = subscribe("more")
	}
	wantText(t, err, "max_subscriptions")
	_, err = subscribe("last")
	wantText(t, err, "max_subscriptions")

	stop()
	natstest.Eventually(t, "room", func() bool { _, err := subscribe("last"); return err == nil })
	check(t, actor.Publish(t.Context(), actor.NewTopic[int](node.System(), "last"), 1))
	natstest.Eventually(t, "the message", func() bool { return len(heard) > 0 })
}

func TestRepliesLastAsLongAsAllowResponsesSays(t *testing.T) {
	t.Parallel()
	for expires, answered := range map[string]bool{"10ms": false, "1h": true} {
		s := natstest.Server(t, natstest.Config(t, fmt.Sprintf(`authorization { users: [{user: client, password: x}, {user: host, password: x, permissions: {
			publish: ["troupe.>", "$JS.API.>", "$KV.>"], allow_responses: {max: 1, expires: %q}}}] }`, expires)), natstest.JetStream(t))
		host := connect(t, strings.Replace(s.ClientURL(), "//", "//host:x@", 1))[0]
		_, err := spawnEchoes(t, host, nil)
		check(t, err)
		client := natstest.Connect(t, s, nats.UserInfo("client", "x"))
		replies, err := client.SubscribeSync("_INBOX.test")
		check(t, errors.Join(err, client.PublishRequest("troupe.to.echoes.0.Sleep", "_INBOX.test", []byte("50000000"))))
		natstest.Eventually(t, "the outcome for "+expires, func() bool {
			n, _, _ := replies.Pending() // fails only once the connection is closed
			return answered && n == 1 || !answered && errors.Is(host.Conn().LastError(), nats.ErrPermissionViolation)
		})
	}
}

func TestALeafWithItsOwnJetStreamIsRefused(t *testing.T) {
	t.Parallel()
	hubAndLeaf := func() []*embedded.Node {
		link := natstest.NewHub(t)
		hub := natstest.Server(t, natstest.JetStream(t), link.Option)
		return connect(t, hub.ClientURL(), link.Leaf(natstest.JetStream(t)).ClientURL())
	}
	const cause = "different JetStreams"
	nodes := hubAndLeaf()
	check(t, errors.Join(runOn(t, nodes, func(context.Context, *topology.Comm) error { return nil })...)) // it needs no arbiter
	wantText(t, errors.Join(runOn(t, nodes, func(ctx context.Context, world *topology.Comm) error {
		for { // on a busy machine the nodes may compare late
			if all, err := world.Agree(ctx, true); !all {
				return err
			}
			if _, _, err := actor.SystemOf(ctx).Bus().Load(ctx, "key"); err != nil {
				return err
			}
		}
	}, topology.Survive())...), cause)

	nodes = hubAndLeaf()
	first, err := spawnEchoes(t, nodes[0], nil)
	check(t, err)
	second, err := spawnEchoes(t, nodes[1], nil)
	if err == nil {
		err = second.Wait(t.Context())
	}
	wantText(t, err, cause)
	_, err = actor.Ask(t.Context(), first.Rank(0), (*echo).Size, nil)
	check(t, err)
}

// TestTheOldestServer runs what needs JetStream on a cluster of the oldest NATS that the docs name.
func TestTheOldestServer(t *testing.T) {
	t.Parallel()
	program := os.Getenv("TROUPE_TEST_OLD_SERVER")
	if program == "" {
		t.Skip("TROUPE_TEST_OLD_SERVER does not name a nats-server; .ci/run builds one")
	}
	var urls, routes []string
	for range 3 {
		urls, routes = append(urls, testkit.FreeAddress(t)), append(routes, testkit.FreeAddress(t))
	}
	var servers []*exec.Cmd
	for i := range urls {
		dir := t.TempDir()
		config := filepath.Join(dir, "nats.conf")
		check(t, os.WriteFile(config, fmt.Appendf(nil, "server_name: s%d\nlisten: %q\njetstream { store_dir: %q }\ncluster { name: old, listen: %q, routes: [\"nats://%s\"] }\n",
			i, urls[i], dir, routes[i], strings.Join(routes, `", "nats://`)), 0o600))
		cmd := exec.CommandContext(t.Context(), program, "-c", config)
		check(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test's context has killed it
		servers = append(servers, cmd)
		natstest.Eventually(t, "the server", func() bool {
			nc, err := nats.Connect(urls[i])
			nc.Close()
			return err == nil
		})
	}
	nodes := connect(t, urls[0], urls[1])
	docs, err := os.ReadFile("../docs/servers.md")
	if version := nodes[0].Conn().ConnectedServerVersion(); !strings.Contains(string(docs), "NATS "+version+" or later") {
		t.Errorf("the docs do not name %s as the oldest: %v", version, err)
	}
	check(t, errors.Join(runOn(t, nodes, passAndAgree, topology.Survive())...))
	for i, n := range nodes { // the first stores a reminder, and the second gets it
		set, err := actor.SpawnKeyed(t.Context(), n.System(), 1, func(context.Context, string) (*alarm, error) { return new(alarm), nil },
			actor.Name("alarms"), actor.Durable())
		check(t, err)
		if i == 0 {
			check(t, actor.Do(t.Context(), set.Key("ann"), (*alarm).Set, time.Now().Add(200*time.Millisecond)))
		} else {
			natstest.Eventually(t, "the reminder", func() bool {
				rung, err := actor.Ask(t.Context(), set.Key("ann"), (*alarm).When, 0)
				check(t, err)
				return !rung.IsZero()
			})
		}
		check(t, set.Stop(t.Context()))
	}
	var pools []*actor.Pool[*echo]
	for _, n := range nodes {
		pool, err := spawnEchoes(t, n, nil)
		check(t, err)
		check(t, pool.WaitHosts(t.Context(), len(pools)+1))
		pools = append(pools, pool)
	}
	decide(t, nodes[0], "key", "first", "first")
	check(t, servers[2].Process.Kill())
	decide(t, nodes[1], "key", "second", "first")
	check(t, pools[0].Stop(t.Context()))
	if sizes, err := actor.AskAll(t.Context(), pools[1], (*echo).Size, make([]byte, 3)); fmt.Sprint(sizes) != "[3 3]" {
		t.Errorf("got %v, %v", sizes, err)
	}
	check(t, errors.Join(pools[1].Stop(t.Context()), nodes[0].System().Bus().Forget(t.Context(), "key")))
	if keys, err := nodes[0].System().Bus().Keys(t.Context(), ""); err != nil || len(keys) > 0 {
		t.Errorf("the bucket still has %q: %v", keys, err)
	}
}
