//go:build unix

package main

import (
	"context"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/troupe/troupe/actor"
	"github.com/troupe/troupe/embedded"
	"github.com/troupe/troupe/internal/testing/testkit"
)

func init() {
	// keeper hosts a pool for ever, having decided the keys that follow its name.
	programs["keeper"] = func(args []string) error {
		ctx := context.Background()
		node := must(embedded.Start(ctx, must(embedded.FromEnv())))
		for _, key := range args[1:] {
			must(node.System().Bus().Decide(ctx, key, []byte("value")))
		}
		pool := must(actor.SpawnPool(ctx, node.System(), 2, func(context.Context) (*struct{}, error) { return &struct{}{}, nil }, actor.Name(args[0])))
		fmt.Println("hosting")
		return pool.Wait(ctx)
	}
}

func TestStoreListsAndRemovesWhatNobodyUses(t *testing.T) {
	testkit.Slow(t)
	t.Parallel()
	env, long := []string{serverURL(t)}, strings.Repeat("é", 100)
	store := func(args ...string) *process {
		return command(t, env, append([]string{"troupe", "store"}, args...)...)
	}
	expect := func(p *process, rows ...string) {
		t.Helper()
		out := p.expect(0)
		if !regexp.MustCompile(`^KIND.*\n` + strings.ReplaceAll(strings.Join(rows, `.*\n`), " ", " +") + `.*\n$`).MatchString(out) {
			t.Errorf("got\n%swant %q", out, rows)
		}
	}
	if out := store().expect(0); !strings.Contains(out, "stores nothing") {
		t.Errorf("got %s", out)
	}
	living := command(t, env, "keeper", "living").start()
	for _, args := range [][]string{{long}, {"crashed\x1b", "agreed/1/1", "lease/0/0", "evictions", "mine"}} {
		p := command(t, append(env, "TROUPE_DEAD_AFTER=2s"), append([]string{"keeper"}, args...)...).start()
		p.await(1, "(hosting)")
		p.signal(os.Kill)
	}
	living.await(1, "(hosting)")

	expect(store("-clean", long), `pool é+ 2 \d+ removed 2 ranks on`)
	expect(store("-clean"), `pool "crashed\\x1b" 2 \d+ removed`, `pool living 2 \d+ in use`,
		`decision agreed/1/1 1 5 removed`, `evictions evictions 1 5 kept`, `lease lease/0/0 1 5 removed`, `key mine 1 5 kept`)
	expect(store(), `pool living 2 \d+ in use`, `evictions`, `key mine`)
	store("crashed").expect(1, `stores nothing named "crashed"`)

	// Its lease outlasts a listing.
	living.signal(os.Kill)
	expect(store("living"), `pool living 2 \d+ silent`)
}

func TestStoreLeavesAPoolThatAFullStoreHasPaused(t *testing.T) {
	t.Parallel()
	url := existingServer(t, &server.Options{JetStream: true})
	env := []string{url, "TROUPE_DEAD_AFTER=2s"}
	command(t, env, "keeper", "paused").start().await(1, "(hosting)")
	nc := must(nats.Connect(strings.TrimPrefix(url, "NATS_URL=")))
	defer nc.Close()
	js := must(jetstream.New(nc))
	config := must(js.Stream(t.Context(), "KV_troupe-troupe")).CachedInfo().Config
	config.MaxMsgSize = 1 // no lease can be renewed
	must(js.UpdateStream(t.Context(), config))
	if out := command(t, env, "troupe", "store", "-clean").expect(0); !strings.Contains(out, "in use") {
		t.Errorf("got %s", out)
	}
}

func TestNodesStartTLSFirstAndKeepToAnInboxPrefix(t *testing.T) {
	t.Parallel()
	c := newCertificate(t)
	url := existingServer(t, &server.Options{
		JetStream:         true,
		JetStreamDomain:   "hub",
		NoAuthUser:        "me",
		Users:             []*server.User{{Username: "me", Permissions: &server.Permissions{Subscribe: &server.SubjectPermission{Allow: []string{"troupe.>", "_MINE.>"}}}}},
		TLSConfig:         must(server.GenTLSConfig(&server.TLSConfigOpts{CertFile: c.cert, KeyFile: c.key})),
		TLSHandshakeFirst: true,
	})
	good := []string{url, "NATS_CA=" + c.cert, "NATS_TLSFIRST=1", "NATS_INBOX_PREFIX=_MINE", "NATS_JS_DOMAIN=hub", "TROUPE_RANKS=3"}
	expectSums(t, byHand(t, "decide", good, "", ""), "001")
	command(t, good, "troupe", "store").expect(0)
	var wrong []*process
	mistakes := []string{"NATS_TLSFIRST=", "NATS_TLSFIRST=maybe", "NATS_INBOX_PREFIX=", "NATS_INBOX_PREFIX=_MINE.>", "NATS_JS_DOMAIN=hob", "NATS_JS_DOMAIN=a.b"}
	for _, mistake := range mistakes {
		wrong = append(wrong, command(t, append(slices.Clone(good), mistake), "decide").start())
	}
	for i, p := range wrong {
		name, _, _ := strings.Cut(mistakes[i], "=")
		p.expect(1, name)
	}
}
