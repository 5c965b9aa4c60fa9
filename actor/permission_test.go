package actor_test

import (
	"bytes"
	"context"
	"log/slog"
	"sync/atomic"
	"testing"
	"time"

	natsserver "github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/internal/testing/natstest"
	"github.com/troupe/troupe/natsbus"
)

func TestNamedPoolsNeedOnlyTheDocumentedPermissions(t *testing.T) {
	t.Run("with discovery", func(t *testing.T) { testPermissions(t, true) })
	t.Run("without", func(t *testing.T) { testPermissions(t, false) })
}

// A warningCount counts the lines of a log that are about discovery.
type warningCount struct{ atomic.Int32 }

func (w *warningCount) Write(line []byte) (int, error) {
	if bytes.Contains(line, []byte("$SRV")) {
		w.Add(1)
	}
	return len(line), nil
}

func testPermissions(t *testing.T, discovery bool) {
	subscribe, wantWarnings := []string{"troupe.>", "_INBOX.>"}, int32(2) // one for each node
	if discovery {
		subscribe, wantWarnings = append(subscribe, "$SRV.>"), 0
	}
	var warnings warningCount
	allow := func(subjects ...string) *natsserver.SubjectPermission {
		return &natsserver.SubjectPermission{Allow: subjects}
	}
	server := natstest.Server(t, natstest.JetStream(t), func(o *natsserver.Options) {
		o.Users = []*natsserver.User{{Username: "node", Permissions: &natsserver.Permissions{
			Publish: allow(
				"troupe.>", "$KV.troupe-troupe.>", "$JS.API.INFO",
				"$JS.API.STREAM.INFO.KV_troupe-troupe", "$JS.API.STREAM.CREATE.KV_troupe-troupe",
				"$JS.API.STREAM.MSG.GET.KV_troupe-troupe", "$JS.API.STREAM.PURGE.KV_troupe-troupe",
			),
			Subscribe: allow(subscribe...),
			Response:  &natsserver.ResponsePermission{MaxMsgs: 1, Expires: time.Minute},
		}}, {Username: "client", Permissions: &natsserver.Permissions{
			Publish: allow("troupe.to.tenants.>"), Subscribe: allow("_INBOX.>"),
		}}}
	})
	f := fleetOf(t, 4)
	var systems []*actor.System
	var pools []*actor.Pool[*tenant]
	for range 2 {
		var cfg natsbus.Config
		quiet(&cfg)
		cfg.Logger = slog.New(slog.NewTextHandler(&warnings, nil))
		sys, err := actor.Start(f.ctx, natstest.Connect(t, server, nats.UserInfo("node", "")), cfg)
		f.ok(err)
		t.Cleanup(func() { f.ok(sys.Shutdown(context.WithoutCancel(f.ctx))) })
		pool, err := actor.SpawnPool(f.ctx, sys, f.size, f.create, actor.Name("tenants"))
		f.ok(err)
		f.ok(actor.TellAll(f.ctx, pool, (*tenant).Note, len(pools)))
		systems, pools = append(systems, sys), append(pools, pool)
	}
	f.ok(pools[0].WaitHosts(f.ctx, 2))
	sums, err := actor.AskTogether(f.ctx, pools[1], (*tenant).Sum, 1)
	f.ok(err)
	equal(f.stage, sums, 4, 4, 4, 4)

	reply, err := natstest.Connect(t, server, nats.UserInfo("client", "")).RequestWithContext(f.ctx, "troupe.to.tenants.3.Double", []byte("21"))
	f.ok(err)
	equal(f.stage, []string{string(reply.Data)}, "42")

	f.ok(pools[0].Stop(f.ctx))
	equal(f.stage, []int{len(f.survey(pools[0])[0].Log)}, 2)
	f.ok(pools[1].Stop(f.ctx))
	for _, sys := range systems {
		again, err := actor.SpawnPool(f.ctx, sys, 1, f.create, actor.Name("more"))
		f.ok(err)
		f.ok(again.Stop(f.ctx))
		keys, err := sys.Bus().Keys(f.ctx, "")
		f.ok(err)
		equal(f.stage, keys)
		if err := sys.Bus().Conn().LastError(); err != nil {
			f.fails(err, `Subscription to "$SRV.*"`)
		}
	}
	equal(f.stage, []int32{warnings.Load()}, wantWarnings)
}
