package actor_test

import (
	"context"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/natsbus"
)

func TestDurableSetsNeedOnlyTheDocumentedPermissions(t *testing.T) {
	publish := []string{"troupe.>", "$KV.troupe-troupe.>", "$JS.API.INFO"}
	for stream, verbs := range map[string][]string{"KV_troupe-troupe": {"PURGE"}, "troupe-troupe_wallets": {"MSG.DELETE"}} {
		for _, verb := range append(verbs, "INFO", "CREATE", "MSG.GET") {
			publish = append(publish, "$JS.API.STREAM."+verb+"."+stream)
		}
	}
	server := natstest.Server(t, natstest.JetStream(t), natstest.MaxPayload(8<<10), func(o *natsserver.Options) {
		o.Users = []*natsserver.User{{Username: "node", Permissions: &natsserver.Permissions{
			Publish:   &natsserver.SubjectPermission{Allow: publish},
			Subscribe: &natsserver.SubjectPermission{Allow: []string{"troupe.>", "_INBOX.>", "$SRV.>"}},
		}}}
	})
	b, nc := &bank{fleet: fleetOf(t, 1)}, natstest.Connect(t, server, nats.UserInfo("node", ""))
	var cfg natsbus.Config
	quiet(&cfg)
	sys, err := actor.Start(b.ctx, nc, cfg)
	b.ok(err)
	defer func() { b.ok(sys.Shutdown(context.WithoutCancel(b.ctx))) }()
	set, err := actor.SpawnKeyed(b.ctx, sys, 2, b.create, actor.Name("wallets"), actor.Durable())
	b.ok(err)
	b.ok(b.do(set.Key("ann"), "befriend:bob post:1 remind:0"))
	natstest.Eventually(t, "the post", func() bool { return b.balance(set.Key("bob")) == 1 })
	b.ok(b.do(set.Key("ann"), "pad:5000"))
	for i := range 100 { // the ids of a small record give way to its state
		_, err := actor.Ask(actor.Once(b.ctx, time.Duration(i).String()), set.Key("ann"), (*wallet).Add, 1)
		b.ok(err)
	}
	b.wants(set.Key("reader"), 0)
	b.ok(set.Stop(b.ctx))
	equal(b.stage, keysOf(b.stage, set), "ann", "bob")
	b.ok(nc.LastError())
}

func TestPostsBetweenSets(t *testing.T) {
	inBank(t, 2, func(b *bank) {
		spawn := func(name string, shards int, opts ...actor.Option) *actor.Keyed[*wallet] {
			set, err := actor.SpawnKeyed(b.ctx, b.cluster.System(1), shards, b.create, append(opts, actor.Name(name))...)
			b.ok(err)
			return set
		}
		ann, savings := b.open(0, 2).Key("ann"), spawn("savings", 3, actor.Durable())
		b.ok(actor.Do(b.ctx, ann, (*wallet).Pay, transfer{savings.Key("ann"), 1}))
		b.fails(actor.Do(b.ctx, ann, (*wallet).Pay, transfer{spawn("fleeting", 1).Key("ann"), 0}), "not durable")
		b.fails(actor.Do(b.ctx, ann, (*wallet).Pay, transfer{}), "Ref is zero")
		b.ok(savings.Stop(b.ctx))
		b.ok(actor.Do(b.ctx, ann, (*wallet).Pay, transfer{savings.Key("ann"), 10}))
		pass(time.Minute)
		savings = spawn("savings", 5, actor.Durable())
		pass(time.Minute)
		b.wants(savings.Key("ann"), 11)
	})
}

func TestAPostToTheOwnSetNeedsItsTypeOrAViewOfIt(t *testing.T) {
	inBank(t, 2, func(b *bank) {
		set := b.open(0, 2)
		b.fails(b.do(set.Key("ann"), "post-to-jar:bob"), actor.ErrNotMethod, "is a *actor_test.wallet, and the Ref is for a *actor_test.jar")
		b.ok(b.do(set.Key("ann"), "post-to-receiver:bob"))
		pass(time.Minute)
		b.wants(set.Key("bob"), 1)
	})
}

// A safe has the methods of a Coins, which knows nothing of safes.
type (
	safe  struct{ Coins }
	Coins struct{ N int }
)

func (c *Coins) Count(context.Context, int) (int, error) { return c.N, nil }

// Pass adds a coin here, and one at each of the keys that follow.
func (c *Coins) Pass(ctx context.Context, keys []string) error {
	if c.N++; len(keys) == 0 {
		return nil
	}
	return actor.Post(ctx, actor.KeyedOf[*Coins](ctx).Key(keys[0]), (*Coins).Pass, keys[1:])
}

// Melt posts to a method that a safe hides with one of another message.
func (c *Coins) Melt(ctx context.Context, key string) error {
	return actor.Post(ctx, actor.KeyedOf[*Coins](ctx).Key(key), (*Coins).Lock, true)
}

func (*Coins) Lock(context.Context, bool) error  { return nil }
func (*safe) Lock(context.Context, string) error { return nil }

func TestAnEmbeddedTypePostsToTheOwnSet(t *testing.T) {
	inBank(t, 1, func(b *bank) {
		create := func(context.Context, string) (*safe, error) { return new(safe), nil }
		set, err := actor.SpawnKeyed(b.ctx, b.cluster.System(0), 2, create, actor.Name("safes"), actor.Durable())
		b.ok(err)
		b.fails(actor.Do(b.ctx, set.Key("ann"), (*safe).Melt, "bob"), actor.ErrNotMethod)
		b.ok(actor.Do(b.ctx, set.Key("ann"), (*safe).Pass, []string{"bob"}))
		pass(time.Minute)
		if n, err := actor.Ask(b.ctx, set.Key("bob"), (*safe).Count, 0); n != 1 || err != nil {
			b.Errorf("bob has %d coins, %v; want 1", n, err)
		}
	})
}

func TestNatsCommandBacksUpAndRestoresASet(t *testing.T) {
	program, err := exec.LookPath("nats")
	if err != nil {
		t.Skip("the nats command is not installed: go install github.com/nats-io/natscli/nats")
	}
	b, backup := newBank(t, 1), filepath.Join(t.TempDir(), "backup")
	run := func(args ...string) {
		cmd := exec.CommandContext(b.ctx, program, append([]string{"--no-context", "--server", b.cluster.URL()}, args...)...)
		cmd.Env = []string{"HOME=" + t.TempDir()}
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("nats %q: %v\n%s", args, err, out)
		}
	}
	set := b.open(0, 2)
	b.allergic.Store(true)
	b.ok(b.do(set.Key("ann"), "befriend:bob post:13"))
	run("request", "troupe.to.wallets.key.ann.Add", "5", "-H", "Nats-Msg-Id:1")
	b.ok(set.Stop(b.ctx))
	run("stream", "backup", "troupe-troupe_wallets", backup)
	js, err := jetstream.New(b.cluster.System(0).Bus().Conn())
	b.ok(err)
	b.ok(js.DeleteStream(b.ctx, "troupe-troupe_wallets"))
	run("stream", "restore", backup)

	b.allergic.Store(false)
	set = b.open(0, 3)
	natstest.Eventually(t, "the post", func() bool { return b.balance(set.Key("bob")) == 13 })
	run("request", "troupe.to.wallets.key.ann.Add", "5", "-H", "Nats-Msg-Id:1")
	b.wants(set.Key("ann"), 5)
}
